"""A stack of jobs, from weights to outcomes."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from lightning_ga.core.work import Job, Score, Stacking, Trained
from lightning_ga.stacking.fit import StackedFit
from lightning_ga.stacking.gradients import Recordings
from lightning_ga.stacking.score import score_stack
from lightning_ga.training.kit import Kit


class StackRunner:
    def __init__(self, stacking: Stacking) -> None:
        self._stacking, self._recordings = stacking, Recordings()

    def run(self, kit: Kit, jobs: Sequence[Job], report: Callable[[int], None]) -> list[tuple[Trained, Score]]:
        """Train and score jobs together. Each is charged an equal share of the time."""
        started = time.perf_counter()
        trained = self._train(kit, jobs, report)
        halfway, scorer = time.perf_counter(), kit.scorer
        alive = {slot: each.weights for slot, each in enumerate(trained) if each.weights}
        scores: list[list[Score]] = [[] for _ in jobs]
        for plan, stackable in zip(scorer.passes, self._stacking.passes, strict=True):
            feeds = scorer.feeds(plan)
            if stackable and alive:
                results = score_stack(scorer, plan, list(alive.values()), feeds)
            else:
                results = [scorer.run(plan, each, feeds) for each in alive.values()]
            for slot, (logged, count) in zip(alive, results, strict=True):
                scores[slot].append(scorer.to_score(plan, logged, count.error(), 0.0))
        training, scoring = (halfway - started) / len(jobs), (time.perf_counter() - halfway) / len(jobs)
        return [
            (replace(each, seconds=training), replace(Score.combined(passes), seconds=scoring))
            for each, passes in zip(trained, scores, strict=True)
        ]

    def _train(self, kit: Kit, jobs: Sequence[Job], report: Callable[[int], None]) -> list[Trained]:
        # One optimizer serves a whole stack, and cannot take over each slot's state. Nor are averages kept.
        tuning = jobs[0].tuning
        if not jobs[0].phi or tuning.inherit != "weights" or tuning.average or tuning.only:
            return [kit.train(job) for job in jobs]
        # A recording has the model's arguments built in.
        fit = StackedFit(kit, jobs, Recordings() if kit.workshop.model_genes else self._recordings, report)
        results = zip(jobs, fit.weights, fit.steps, strict=True)
        return [kit.finished(job, fit.module, weights, steps, time.perf_counter()) for job, weights, steps in results]
