"""Gives a worker's jobs to its lanes, takes turns among them, and scores each job that ends."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import replace

from lightning_ga.core.work import Job, Progress, Score, Trained
from lightning_ga.replay import cuda
from lightning_ga.replay.batches import ReadAhead
from lightning_ga.replay.fine_tune import LaneFit, Turns
from lightning_ga.replay.lane import Lane, resident_data
from lightning_ga.replay.scoring import LaneScorer
from lightning_ga.training.export import to_checkpoint
from lightning_ga.training.fine_tune import throttled
from lightning_ga.training.kit import Kit

# Fewer lanes fill a GPU if each is large, and each takes time to set up.
_MOST_LANES, _MOST_LARGE_LANES = 16, 8
_LARGE_BYTES = 16 * 2**20


class LaneRunner:
    """Keeps its lanes, with their recordings, from one generation to the next."""

    def __init__(self, kit: Kit, weight_bytes: int, ready: Callable[[Job], Job]) -> None:
        """`ready` gives a job its weights."""
        self._kit, self._ready = kit, ready
        self.most_lanes = _MOST_LARGE_LANES if weight_bytes > _LARGE_BYTES else _MOST_LANES
        self._lanes: dict[int, Lane] = {}
        self._scorer = LaneScorer(kit, first_stream=_MOST_LANES)
        self._done: dict[int, tuple[Trained, Score] | Exception] = {}

    def run(
        self, jobs: Sequence[Job], passes: Sequence[bool] | None, report: Progress
    ) -> dict[int, tuple[Trained, Score] | Exception]:
        """By id, each job's result or why it could not be replayed. A job that needs a Trainer is left out.

        `passes` says which scoring passes to replay. With None, nothing is scored.
        """
        started, results = time.perf_counter(), dict[int, tuple[Trained, Score] | Exception]()
        self._done, self._passes, self._report = results, passes, throttled(report)
        by_data = defaultdict(list)
        for job in jobs:
            if not (job.tuning.only or job.tuning.with_validation):
                by_data[repr(self._kit.data_genes(job.variation))].append(job)
        for group in by_data.values():
            self._run_within_memory(group)
        self._done = {}
        # Lanes overlap, so each job is charged its share of the time.
        steps = {id: each[0].steps + 1 for id, each in results.items() if isinstance(each, tuple)}
        scoring = sum(each[1].seconds for each in results.values() if isinstance(each, tuple))
        pace = (time.perf_counter() - started - scoring) / max(1, sum(steps.values()))
        return {
            id: (replace(each[0], seconds=pace * steps[id]), each[1]) if isinstance(each, tuple) else each
            for id, each in results.items()
        }

    def release(self) -> None:
        """Give up all that is held on the GPU."""
        self._close_lanes()
        self._scorer.release()

    def _run_within_memory(self, jobs: Sequence[Job]) -> None:
        """When memory runs out, the unfinished jobs start again in half as many lanes."""
        while self.most_lanes and (left := [job for job in jobs if job.id not in self._done]):
            try:
                self._run_group(left)
                return
            except RuntimeError as error:
                if not cuda.is_out_of_memory(error):
                    raise
                self.most_lanes = min(self.most_lanes, len(self._lanes) + 1) // 2
            self.release()
            cuda.free_memory()

    def _run_group(self, jobs: Sequence[Job]) -> None:
        with self._kit.varied(self._kit.data_genes(jobs[0].variation)) as kit:
            if kit is not self._kit:  # A recording knows where its data is.
                self._close_lanes()
            self._take_turns(kit, deque(jobs))
            if kit is not self._kit:
                self._close_lanes()
        for id, (trained, score) in self._scorer.finish().items():
            self._done[id] = trained, score

    def _take_turns(self, kit: Kit, waiting: deque[Job]) -> None:
        indexed = kit.data.indexed_source().indexed if kit.data.is_one_indexed_loader else None
        has_workers = indexed and indexed.loader.num_workers and not resident_data(kit)
        reader = ReadAhead(indexed) if indexed and has_workers else None
        places = range(self.most_lanes if indexed else 1)  # Jobs read a stream one after another.
        running: dict[int, tuple[LaneFit, Turns]] = {}
        while waiting or running:
            # One at a time, so that the GPU works while the next is set up.
            if waiting and (place := next((each for each in places if each not in running), None)) is not None:
                job = waiting.popleft()
                try:
                    fit = self._start(kit, job, place, reader)
                    running[place] = fit, fit.turns()
                except Exception as error:
                    self._give_up(job, place, error)
            for place, (fit, turns) in list(running.items()):
                try:
                    with fit.lane.stream:
                        next(turns)
                    continue
                except StopIteration:
                    pass
                except Exception as error:
                    self._give_up(running.pop(place)[0].job, place, error)
                    continue
                del running[place]
                self._finish(fit)
            self._report({fit.job.id: fit.steps for fit, _ in running.values()})

    def _start(self, kit: Kit, job: Job, place: int, reader: ReadAhead | None) -> LaneFit:
        workshop = kit.workshop
        with workshop.varied(job.variation):
            job = self._ready(job)
            if place not in self._lanes or repr(self._lanes[place].model_genes) != repr(workshop.model_genes):
                self._close_lane(place)
                stream = cuda.Stream(workshop.device, place)
                with stream:
                    self._lanes[place] = Lane(kit, job.weights or {}, kit.feeds(job, max(1, job.phi)), stream)
        return LaneFit(kit, self._lanes[place], job, reader)

    def _finish(self, fit: LaneFit) -> None:
        job, workshop = fit.job, self._kit.workshop
        with workshop.varied(job.variation):
            checkpoint = to_checkpoint(workshop, fit.lane.module, fit.weights) if fit.weights else {}
        trained = Trained(fit.weights, checkpoint, fit.steps, 0.0, fit.carry)
        if fit.weights and self._passes is not None:
            self._scorer.start(job, trained, fit.on_gpu, self._passes, self.most_lanes)
        else:
            self._done[job.id] = trained, Score()

    def _give_up(self, job: Job, place: int, error: Exception) -> None:
        if cuda.is_out_of_memory(error):
            raise error
        self._done[job.id] = error
        self._close_lane(place)

    def _close_lane(self, place: int) -> None:
        if lane := self._lanes.pop(place, None):
            lane.close()

    def _close_lanes(self) -> None:
        for place in list(self._lanes):
            self._close_lane(place)
