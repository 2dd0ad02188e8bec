"""Scores the jobs that leave the lanes: by replayed passes or in the lane where it can, or else under a Trainer."""

import time
from collections import deque
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from lightning_ga.core.model_info import Replaying
from lightning_ga.core.records import Weights, genes_of
from lightning_ga.core.work import Job, Outcome, Score
from lightning_ga.worker.replay import cuda
from lightning_ga.worker.replay.direct_pass import score_in_lane
from lightning_ga.worker.replay.fine_tune import LaneFit
from lightning_ga.worker.replay.lane import Lane
from lightning_ga.worker.replay.scoring_pass import Pending, ReplayedPass

if TYPE_CHECKING:
    from lightning_ga.worker.worker import Worker


class LaneScorer:
    """Each replayed pass has a stream of its own, from `first_stream` on."""

    def __init__(self, worker: Worker, first_stream: int) -> None:
        self._worker, self._first_stream = worker, first_stream
        self._passes: dict[int, ReplayedPass] = {}
        self._refused: set[int] = set()
        self._seconds = 0.0
        self._pending: deque[tuple[int, Pending, dict[int, Score]]] = deque()
        self._jobs: list[tuple[Job, Outcome, dict[int, Score]]] = []

    def start(self, fit: LaneFit, outcome: Outcome, replaying: Replaying, most: int) -> None:
        """Queue the passes that may be replayed, and run those that the job's lane can.

        At most `most` jobs' weights are held on the GPU for that.
        """
        job, scores, started = fit.job, dict[int, Score](), time.perf_counter()
        self._jobs.append((job, outcome, scores))
        is_as_recorded = not genes_of("model", job.variation)  # A recording has the model's arguments built in.
        for index in job.passes(self._worker.info):
            is_replayed = is_as_recorded and replaying.passes[index] and index not in self._refused
            if is_replayed and (pending := self._queued(index, outcome, fit.on_gpu)):
                self._pending.append((index, pending, scores))
            elif replaying.direct[index]:
                scores |= self._in_lane(fit.lane, index)
        self._read(leaving=most * sum(replaying.passes))
        self._seconds += time.perf_counter() - started

    def finish(self) -> dict[int, Outcome]:
        """The jobs since the last call, by their ids. Passes under a Trainer wait until now: they hold up the host."""
        started, (jobs, self._jobs) = time.perf_counter(), (self._jobs, [])
        self._read(leaving=0)
        scorer = self._worker.scorer
        for job, outcome, scores in jobs:
            with self._worker.factory.varied(job.variation):
                scores |= {
                    each: scorer.score(outcome.weights, each, outcome.for_scoring)
                    for each in job.passes(self._worker.info)
                    if each not in scores
                }
        seconds, self._seconds = (self._seconds + time.perf_counter() - started) / max(1, len(jobs)), 0.0
        return {
            job.id: replace(
                outcome, score=replace(Score.combined([scores[n] for n in sorted(scores)]), seconds=seconds)
            )
            for job, outcome, scores in jobs
        }

    def release(self) -> None:
        while self._passes:
            self._passes.popitem()[1].close()
        self._pending.clear()
        self._jobs.clear()

    def _in_lane(self, lane: Lane, index: int) -> dict[int, Score]:
        scorer, plan = self._worker.scorer, self._worker.scorer.passes[index]
        # The trial saw two batches. If a fault is the module's, its Trainer will raise it again.
        with suppress(Exception), lane.stream:
            logged, count = score_in_lane(self._worker, lane, plan, scorer.feeds(plan))
            return {index: scorer.to_score(plan, logged, count.error(), 0.0)}
        return {}

    def _queued(self, index: int, outcome: Outcome, on_gpu: Weights) -> Pending | None:
        worker, plan = self._worker, self._worker.scorer.passes[index]
        try:
            if index not in self._passes:
                stream = cuda.Stream(worker.factory.device, self._first_stream + index)
                self._passes[index] = ReplayedPass(worker, plan, outcome.weights, worker.scorer.feeds(plan), stream)
            return self._passes[index].start(on_gpu)
        except Exception as error:
            if cuda.is_out_of_memory(error):
                raise
            # The trial saw two batches. If the fault is the module's, its Trainer will raise it again.
            self._refused.add(index)
            if refused := self._passes.pop(index, None):
                refused.close()
            return None

    def _read(self, leaving: int) -> None:
        scorer = self._worker.scorer
        while len(self._pending) > leaving:
            index, pending, scores = self._pending.popleft()
            logged, count = pending()
            scores[index] = scorer.to_score(scorer.passes[index], logged, count.error(), 0.0)
