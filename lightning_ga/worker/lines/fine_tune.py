"""One job's stretch of a line, from its parent's carry to its own outcome."""

import copy
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torch import Tensor

from lightning_ga.core.records import Weights, shapes_of
from lightning_ga.core.work import Job, Outcome
from lightning_ga.worker.copying import HostTensors
from lightning_ga.worker.export import to_checkpoint
from lightning_ga.worker.factory import inherit
from lightning_ga.worker.lines.attributes import changed_attributes
from lightning_ga.worker.training import statistics
from lightning_ga.worker.training.fine_tune import weights_of

if TYPE_CHECKING:
    from lightning_ga.worker.worker import Worker


def train_on(worker: Worker, job: Job, report: Callable[[int], None]) -> Outcome:
    """The outcome without its score. The job has weights, and the worker is varied by its genes."""
    started, keeper, data = time.perf_counter(), worker.lines, worker.data
    line = keeper.open(job, data, worker.tuner)
    trainer, module, is_founder = line.trainer, line.module, "line" not in job.carry
    limit = worker.tuner.limit(trainer, line.course.length)
    watch = line.train(job, limit, job.weights if is_founder else None, report)
    if watch.diverged:
        return Outcome(job.id, {}, {}, watch.steps, time.perf_counter() - started)
    to_host, weights = HostTensors(), weights_of(module)
    is_reshaped = shapes_of(weights) != shapes_of(job.weights or {})
    carry: dict[str, Any] = {
        "line": keeper.pause(line, data, to_host),
        "ended": line.ended,
        "as_is": bool(is_reshaped or watch.sets_own_weights or job.carry.get("as_is")),
        "attributes": changed_attributes(worker.factory, module, keeper.ignored(line, data), to_host),
        "trainer": [trainer.current_epoch, trainer.global_step, trainer.max_epochs, trainer.max_steps],
    }
    # A training that has ended has the weights that the user's own would have.
    is_averaged = job.tuning.average and watch.steps and not (carry["as_is"] or line.ended)
    last = copy.deepcopy(weights) if is_averaged or keeper.is_kept(line) else weights
    if is_averaged:
        watch.take_average()
    if not (carry["as_is"] or line.ended) and statistics.are_stale(job, weights):
        inherit(module, statistics.remeasured(worker, job, weights_of(module), carry))
    weights = weights_of(module) if is_averaged or statistics.are_stale(job, weights) else last
    weights = copy.deepcopy(weights) if keeper.is_kept(line) else weights
    checkpoint = to_checkpoint(worker.factory, module, weights, carry, trainer, to_host)
    if (scored := _as_saved(weights, checkpoint["state_dict"])) is not last:
        carry["weights"] = last
    notices, keeper.notices[:] = tuple(keeper.notices), ()
    return Outcome(job.id, scored, checkpoint, watch.steps, time.perf_counter() - started, carry, notices=notices)


def _as_saved(weights: Weights, saved: Weights) -> Weights:
    """A checkpoint hook may save other weights than it trains, such as their moving average. Those are scored."""
    others = {
        key: each
        for key, each in saved.items()
        if isinstance(each, Tensor)
        and each is not weights.get(key)
        and each.shape == getattr(weights.get(key), "shape", None)
    }
    return {**weights, **others} if others else weights
