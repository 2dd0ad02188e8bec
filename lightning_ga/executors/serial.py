"""Runs every job in this process, where a debugger can follow it."""

from collections.abc import Collection, Iterator, Sequence

from lightning_ga.core.records import Weights
from lightning_ga.core.work import Job, Outcome, Problem, Survey
from lightning_ga.executors.base import StepReport, TimeLeft
from lightning_ga.executors.schedule import plan
from lightning_ga.session import Session


class SerialExecutor:
    workers = 1

    def __init__(self, device: int) -> None:
        self._device = device
        self._session = Session()

    def open(self, problem: Problem) -> Survey:
        self._problem, self._survey = problem, self._session.open(problem, self._device, None)
        return self._survey

    def fresh(self, seed: int) -> Weights:
        return self._session.fresh(seed)

    def run(
        self, jobs: Sequence[Job], wanted: Collection[int], time_left: TimeLeft, report: StepReport
    ) -> Iterator[Outcome]:
        schedule = plan(jobs, wanted, self._problem, self._survey, self.workers, report)
        while task := schedule.take(time_left()):
            arguments = (*task.args, task.progress) if task.progress else task.args
            yield from schedule.finish(task, getattr(self._session, task.method)(*arguments))

    def close(self) -> None:
        self._session.close()
