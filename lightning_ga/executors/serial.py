"""Runs every job in this process, where a debugger can follow it."""

import functools
from collections.abc import Iterator, Sequence

from lightning_ga.core.records import Weights
from lightning_ga.core.work import Job, Outcome, Problem, Score, Survey
from lightning_ga.executors.base import StepReport, TimeLeft
from lightning_ga.training.session import Session


class SerialExecutor:
    workers = 1

    def __init__(self, device: int) -> None:
        self._device = device
        self._session = Session()

    def open(self, problem: Problem) -> Survey:
        survey = self._session.open(problem, self._device, None)
        self._passes = range(survey.passes)
        return survey

    def fresh(self, seed: int) -> Weights:
        return self._session.fresh(seed)

    def run(self, jobs: Sequence[Job], time_left: TimeLeft, report: StepReport) -> Iterator[Outcome]:
        for job in jobs:
            trained = self._session.train(job, functools.partial(report, job.id))
            scores = [self._session.score(trained.weights, each) for each in self._passes if trained.weights]
            yield Outcome(job, trained, Score.combined(scores or [Score()]))
            if time_left() <= 0:
                return

    def close(self) -> None:
        self._session.close()
