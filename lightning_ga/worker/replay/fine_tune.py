"""One job's fine-tune in a lane. The host queues its steps a few at a time, in turn with the other lanes."""

import itertools
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from torch import Tensor

from lightning_ga.core.records import genes_of
from lightning_ga.core.seeds import derive
from lightning_ga.core.work import Job
from lightning_ga.worker.isolation import seed_all
from lightning_ga.worker.replay import update
from lightning_ga.worker.replay.batches import Place, ReadAhead, places, plan_rows, taken_apart, tasks
from lightning_ga.worker.replay.lane import PLANNED_STEPS, Lane
from lightning_ga.worker.replay.schedule import OptimizerSchedule
from lightning_ga.worker.stepping.conditions import Unsupported
from lightning_ga.worker.stepping.guard import is_checked
from lightning_ga.worker.training import statistics
from lightning_ga.worker.training.optimizer_state import OptimizerState
from lightning_ga.worker.training.overrides import OptimizerOverrides

if TYPE_CHECKING:
    from lightning_ga.worker.worker import Worker

Turns = Generator[None]
"""Work that pauses whenever another lane may have a turn."""

_STEPS_IN_A_TURN = 20
_BURST, _SMALL_BYTES = 5, 16 * 2**20
_BATCHES_UNDER_WAY = 4


class LaneFit:
    """Take `turns` to their end, each within `with lane.stream:`. The attributes then hold the result."""

    def __init__(
        self, worker: Worker, lane: Lane, job: Job, reader: ReadAhead | None, schedules: dict[str, OptimizerSchedule]
    ) -> None:
        """`reader` and `schedules` are shared with the other jobs that train on the same data."""
        self.job, self.lane, self._worker, self._reader, self._schedules = job, lane, worker, reader, schedules
        self.steps = 0
        self.weights: dict[str, Tensor] = {}
        """Empty if training diverged."""
        self.on_gpu: dict[str, Tensor] = {}
        """A copy of `weights`, for scoring."""
        self.carry: dict[str, Any] = {}
        self._batches = 0

    def turns(self) -> Turns:
        job, lane = self.job, self.lane
        assert job.weights is not None
        lane.load(job.weights)
        if job.phi and not (yield from self._train()):
            return
        if statistics.are_stale(job, job.weights):
            seed_all(derive(derive(job.seed, "statistics"), "fit"))
            with lane.statistics.measuring():
                yield from self._measure()
        self.on_gpu = {key: each.clone() for key, each in lane.module.state_dict().items()}
        yield from self._until(lane.stream.mark())
        self.weights = self._weights()

    def _train(self) -> Generator[None, None, bool]:
        """Returns whether the weights are still numbers."""
        job, lane, trainer = self.job, self.lane, self.lane.trainer
        feed = self._worker.feeds(job, job.phi)
        seed_all(derive(job.seed, "fit"))
        optimizer = lane.new_optimizer(job.phi, self._worker.tuner.epochs(job.phi, feed), len(feed))
        overrides = OptimizerOverrides([optimizer], trainer.lr_scheduler_configs, job)
        optimizer_state = (
            OptimizerState(trainer, job.tuning.inherit, job.carry, job.phi) if job.tuning.inherit != "weights" else None
        )
        schedule = self._shared(OptimizerSchedule(trainer, overrides, job, len(feed)))
        source, follower, tensors = self._source(feed, job.phi), None, frozenset[str]()
        checks: deque[tuple[int, Tensor, Any]] = deque()
        for steps in self._stretches(feed, job.phi):
            first = list(map(dict, overrides.groups_at(optimizer, self.steps)))  # The schedulers change their own.
            settings = schedule.settings(self.steps, len(steps))
            if not follower:
                tensors = update.varying(optimizer, genes_of("optimizer", job.genes), settings)
                follower = lane.follow(optimizer, first, tensors)
            is_steady = update.varying(optimizer, {}, settings) <= tensors
            if not is_steady or update.built_in(optimizer, first, tensors) != follower.built_in:
                raise Unsupported("its schedule changes a setting that the recording has built in")
            self._batches += sum(each.batches for each in steps)
            if lane.data:
                yield from self._train_on_resident(self._planned(source, steps, settings), overrides)
            else:
                for kind, *inputs in self._loaded(source, steps, settings):
                    self.steps += 1
                    lane.step(True, kind, is_checked(self.steps, job.phi), *inputs)
                    overrides.after_step(self.steps)
                    yield
            # The host reads each check one stretch late, so that the GPU always has work.
            checks.append((self.steps, lane.stream.download(lane.finiteness()), lane.stream.mark()))
            while len(checks) > (self.steps < job.phi):
                made, is_finite, mark = checks.popleft()
                yield from self._until(mark)
                if not is_finite:
                    self.steps = made
                    return False
        assert follower
        if optimizer_state:
            follower.store(optimizer)
            self.carry = optimizer_state.carry(self._batches)
        if job.tuning.average:
            self.carry["weights"] = self._weights()
        overrides.take_average()
        return True

    def _train_on_resident(self, sizes: list[tuple[int, ...]], overrides: OptimizerOverrides) -> Turns:
        """Steps go in bursts where the host has nothing to do between them: a launch takes as long as a small step."""
        phi, first, turn_ends = self.job.phi, self.steps, self.steps + _STEPS_IN_A_TURN
        burst = _BURST if self._worker.info.weight_bytes <= _SMALL_BYTES else 0
        while ahead := sizes[self.steps - first : self.steps - first + max(1, burst)]:
            numbers = range(self.steps + 1, self.steps + burst + 1)
            is_whole = ahead.count(ahead[0]) == burst and not any(is_checked(each, phi) for each in numbers)
            if is_whole and not any(each in overrides.sampled for each in numbers[:-1]):
                self.lane.train(ahead[0], burst)
                self.steps += burst
            else:
                self.steps += 1
                self.lane.step(True, ahead[0], is_checked(self.steps, phi))
            overrides.after_step(self.steps)
            if self.steps >= turn_ends:
                turn_ends += _STEPS_IN_A_TURN
                yield

    def _measure(self) -> Turns:
        feed = self._worker.feeds(self.job, statistics.STEPS)
        source = self._source(feed, statistics.STEPS)
        for steps in self._stretches(feed, statistics.STEPS):
            kinds = zip(self._planned(source, steps, None)) if self.lane.data else self._loaded(source, steps, None)
            for kind, *inputs in kinds:
                self.lane.step(False, kind, False, *inputs)
                yield

    def _stretches(self, feed: Any, steps: int) -> Iterator[Sequence[Place]]:
        every = places(len(feed), self._worker.config.trainer.accumulate_grad_batches)
        return itertools.batched(itertools.islice(every, steps), PLANNED_STEPS)  # noqa: B911 (the last is shorter)

    def _shared(self, own: OptimizerSchedule) -> OptimizerSchedule:
        """The schedule of an earlier job with the same settings, if there is one."""
        job = self.job
        if not own.is_shareable:
            return own
        is_planned = self._worker.info.reads_phi or job.tuning.cosine
        key = repr((job.variation, job.tuning, bool(job.carry), job.phi if is_planned else None))
        return self._schedules.setdefault(key, own)

    def _source(self, feed: Any, steps: int) -> Iterator[Any]:
        """The job's batches or, if the data is on the GPU, their indices."""
        if self.lane.data:
            return tasks(self._worker.data.indexed_source(), self.job)
        if self._reader:
            count = sum(step.batches for each in self._stretches(feed, steps) for step in each)
            return self._reader.read(tasks(self._worker.data.indexed_source(), self.job), count)
        return itertools.chain.from_iterable(itertools.repeat(feed))

    def _planned(self, source: Iterator[Any], steps: Sequence[Place], settings: Any) -> list[tuple[int, ...]]:
        """For data on the GPU: queue the table of these steps, and return the sizes of each one's batches."""
        assert self.lane.data
        rows, sizes = plan_rows(self.lane.data, source, steps, self.lane.rows)
        self.lane.plan(len(steps), settings, rows)
        return sizes

    def _loaded(self, source: Iterator[Any], steps: Sequence[Place], settings: Any) -> Iterator[tuple[Any, ...]]:
        """For data on the host: queue the table of these steps, and give each one's batches, `taken_apart`."""
        self.lane.plan(len(steps), settings, None)
        marks: deque[Any] = deque()
        for step in steps:
            yield taken_apart(list(itertools.islice(source, step.batches)))
            marks.append(self.lane.stream.mark())
            if len(marks) > _BATCHES_UNDER_WAY:  # Each holds pinned memory until the GPU has taken it.
                marks.popleft().synchronize()

    def _until(self, mark: Any) -> Turns:
        while not mark.query():
            yield

    def _weights(self) -> dict[str, Tensor]:
        return {key: each.to("cpu", copy=True).contiguous() for key, each in self.lane.module.state_dict().items()}
