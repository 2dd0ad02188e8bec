"""A stack of jobs, from weights to outcomes."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from lightning_ga.core.work import Job, Outcome, Progress, Score
from lightning_ga.worker import one_by_one
from lightning_ga.worker.stacking.fit import StackedFit
from lightning_ga.worker.stacking.gradients import Recordings
from lightning_ga.worker.stacking.score import score_stack

if TYPE_CHECKING:
    from lightning_ga.worker.worker import Worker


class StackEvaluator:
    """Trains and scores jobs that share their `stack_key` together. Each is charged an equal share of the time."""

    def __init__(self, worker: Worker) -> None:
        self._worker, self.recordings = worker, Recordings()

    def evaluate(self, jobs: Sequence[Job], wanted: Collection[int], report: Progress) -> dict[int, Outcome]:
        def report_all(steps: int) -> None:
            report({job.id: min(steps, job.phi) for job in jobs if job.id in wanted})

        with self._worker.varied(jobs[0].variation) as worker:
            started = time.perf_counter()
            outcomes = self._train(worker, list(map(worker.ready, jobs)), report_all)
            halfway = time.perf_counter()
            scores = self._score(outcomes)
        training, scoring = (halfway - started) / len(jobs), (time.perf_counter() - halfway) / len(jobs)
        return {
            each.id: replace(each, seconds=training, score=replace(score, seconds=scoring))
            for each, score in zip(outcomes, scores, strict=True)
        }

    def release(self) -> None:
        self.recordings = Recordings()

    def _train(self, worker: Worker, jobs: Sequence[Job], report: Callable[[int], None]) -> list[Outcome]:
        # One optimizer serves a whole stack, and cannot take over each slot's state. Nor are averages kept.
        tuning = jobs[0].tuning
        if not jobs[0].phi or tuning.inherit != "weights" or tuning.average or tuning.only:
            return [one_by_one.train(worker, job) for job in jobs]
        # A recording has the model's arguments built in.
        fit = StackedFit(worker, jobs, Recordings() if worker.factory.model_genes else self.recordings, report)
        return [
            one_by_one.finished(worker, job, fit.module, weights, steps, time.perf_counter())
            for job, weights, steps in zip(jobs, fit.weights, fit.steps, strict=True)
        ]

    def _score(self, outcomes: Sequence[Outcome]) -> list[Score]:
        scorer, stacking = self._worker.scorer, self._worker.info.stacking
        assert stacking
        alive = {slot: each.weights for slot, each in enumerate(outcomes) if each.weights}
        scores: list[list[Score]] = [[] for _ in outcomes]
        carries = [outcomes[slot].for_scoring for slot in alive]
        for plan, stackable in zip(scorer.passes, stacking.passes, strict=True):
            feeds = scorer.feeds(plan)
            if stackable and alive and not any(each.get("attributes") for each in carries):
                results = score_stack(scorer, plan, list(alive.values()), feeds)
            else:
                results = [
                    scorer.run(plan, each, feeds, carry) for each, carry in zip(alive.values(), carries, strict=True)
                ]
            for slot, (logged, count) in zip(alive, results, strict=True):
                scores[slot].append(scorer.to_score(plan, logged, count.error(), 0.0))
        return list(map(Score.combined, scores))
