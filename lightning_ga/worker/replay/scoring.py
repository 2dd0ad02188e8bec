"""Scores the jobs that leave the lanes: by replayed passes where it can, and under a Trainer otherwise."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from lightning_ga.core.records import Weights, genes_of
from lightning_ga.core.work import Job, Outcome, Score
from lightning_ga.worker.replay import cuda
from lightning_ga.worker.replay.scoring_pass import Pending, ReplayedPass

if TYPE_CHECKING:
    from lightning_ga.worker.worker import Worker


class LaneScorer:
    """Each replayed pass has a stream of its own, from `first_stream` on."""

    def __init__(self, worker: Worker, first_stream: int) -> None:
        self._worker, self._first_stream = worker, first_stream
        self._passes: dict[int, ReplayedPass] = {}
        self._refused: set[int] = set()
        self._pending: deque[tuple[int, Pending, dict[int, Score]]] = deque()
        self._jobs: list[tuple[Job, Outcome, dict[int, Score]]] = []

    def start(self, job: Job, outcome: Outcome, on_gpu: Weights, passes: Sequence[bool], most: int) -> None:
        """Queue the `passes` that may be replayed. At most `most` jobs' weights are held on the GPU for that."""
        scores: dict[int, Score] = {}
        self._jobs.append((job, outcome, scores))
        if genes_of("model", job.variation):  # A recording has the model's arguments built in.
            return
        for index, is_replayed in enumerate(passes):
            if is_replayed and index not in self._refused and (pending := self._queued(index, outcome, on_gpu)):
                self._pending.append((index, pending, scores))
        self._read(leaving=most * sum(passes))

    def finish(self) -> dict[int, Outcome]:
        """The jobs since the last call, by their ids. Passes under a Trainer wait until now: they hold up the host."""
        started, (jobs, self._jobs) = time.perf_counter(), (self._jobs, [])
        self._read(leaving=0)
        scorer, indices = self._worker.scorer, range(len(self._worker.scorer.passes))
        for job, outcome, scores in jobs:
            with self._worker.factory.varied(job.variation):
                scores |= {
                    each: scorer.score(outcome.weights, each, outcome.for_scoring)
                    for each in indices
                    if each not in scores
                }
        seconds = (time.perf_counter() - started) / max(1, len(jobs))
        return {
            job.id: replace(outcome, score=replace(Score.combined([scores[n] for n in indices]), seconds=seconds))
            for job, outcome, scores in jobs
        }

    def release(self) -> None:
        while self._passes:
            self._passes.popitem()[1].close()
        self._pending.clear()
        self._jobs.clear()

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
