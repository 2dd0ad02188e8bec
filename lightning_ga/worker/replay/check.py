"""Whether a module's steps can be replayed: first by what it defines, then by comparing them with a Trainer's."""

import copy
import itertools
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from lightning.pytorch import LightningModule
from torch import nn

from lightning_ga.core.errors import first_line
from lightning_ga.core.memory import size_in_bytes
from lightning_ga.core.model_info import Replaying, Way
from lightning_ga.core.records import Tuning, Weights
from lightning_ga.core.seeds import derive
from lightning_ga.core.work import Job, Outcome
from lightning_ga.worker import one_by_one
from lightning_ga.worker.data.feeds import Feed
from lightning_ga.worker.data.loaders import leaves, map_loaders
from lightning_ga.worker.factory import do_nothing
from lightning_ga.worker.replay import conditions, cuda
from lightning_ga.worker.replay.batches import taken_apart
from lightning_ga.worker.replay.conditions import Unsupported
from lightning_ga.worker.replay.direct_pass import score_in_lane
from lightning_ga.worker.replay.effects import attributes_of
from lightning_ga.worker.replay.evaluator import ReplayEvaluator
from lightning_ga.worker.replay.kernels import QuickKernels
from lightning_ga.worker.replay.lane import resident_data
from lightning_ga.worker.replay.scoring_pass import ReplayedPass
from lightning_ga.worker.scoring.classification import ErrorCount
from lightning_ga.worker.scoring.scorer import Pass
from lightning_ga.worker.training.fine_tune import TRIAL_LENGTH

if TYPE_CHECKING:
    from lightning_ga.worker.worker import Worker

_LARGEST_TAPED, _BATCHES_COMPARED = 16 * 2**20, 6


def try_replaying(worker: Worker, lanes: ReplayEvaluator, individuals: Sequence[Weights]) -> Replaying:
    """What can be replayed, or `Unsupported`. `lanes` keeps the recording."""
    _check_definitions(worker, lanes.way)
    if worker.config.needs.lines and worker.info.why_no_summary:
        raise Unsupported(worker.info.why_no_summary)
    has_lines = worker.data.is_one_indexed_loader and not worker.info.why_no_summary
    if worker.config.needs.lines and not has_lines:
        raise Unsupported("its lines read a stream")
    seed, tuning = worker.config.seed, Tuning("line" if has_lines else "weights", length=TRIAL_LENGTH)
    first, second = (Job(id, derive(seed, "trial", id), 3, individuals[id], 0, tuning=tuning) for id in range(2))
    fitted = worker.tuner.fit(first.weights, first.phi, first.seed, worker.feeds(first, first.phi)).module
    _check_fitted(fitted, lanes.way)
    parent = _replayed(lanes, first)  # Its second step is recorded.
    # Single steps in the same lane, one with inherited state. In a deep network, rounding grows too fast for more.
    for job in (second, replace(second, weights=parent.weights, carry=parent.carry)):
        job = worker.ready(replace(job, phi=1))
        with QuickKernels() if lanes.way == "tapes" else nullcontext():
            expected = one_by_one.train(worker, job).weights
        if not conditions.weights_agree(job.weights or {}, expected, _replayed(lanes, job).weights):
            raise Unsupported("a replayed step gives other weights than the Trainer's")
    alike = [_scores_alike(worker, lanes, each, individuals) for each in worker.scorer.passes]
    passes, direct = zip(*alike, strict=True)
    if not all(direct):  # The attempt may have left its trace in a lane.
        lanes.release()
    return Replaying(lanes.way, passes, direct, resident=bool(resident_data(worker)))


def _replayed(lanes: ReplayEvaluator, job: Job) -> Outcome:
    results = lanes.evaluate([job], [job.id], do_nothing)
    result = results.get(job.id, Unsupported("one lane takes more than the GPU's memory"))
    if isinstance(result, Outcome):
        return result
    if isinstance(result, Unsupported):
        raise result
    raise Unsupported(f"its step fails outside the Trainer's loop: {first_line(result)}") from result


def _check_definitions(worker: Worker, way: Way) -> None:
    conditions.require_plain_training(worker)
    settings = worker.config.trainer
    if str(settings.precision) in ("16", "16-mixed"):
        raise Unsupported("16-mixed scales the loss on the host, which bf16-mixed does not need")
    if settings.detect_anomaly:
        raise Unsupported("trainer.detect_anomaly reads every gradient on the host")
    if leaves(worker.data.loaders["train"])[0] is not worker.data.loaders["train"]:
        raise Unsupported("it trains on several loaders")
    if way != "graphs" and worker.factory.is_compiled:
        raise Unsupported("it is compiled")
    if (
        way == "tapes"
        and worker.info.weight_bytes - size_in_bytes(worker.info.frozen) + worker.info.activation_bytes > _LARGEST_TAPED
    ):
        raise Unsupported("it is so large that Python takes little of its time")
    if way == "tapes" and not resident_data(worker) and worker.data.is_one_indexed_loader:
        batches = itertools.islice(worker.data.training_feeds(worker.config.seed, 0, 0), _BATCHES_COMPARED)
        if len({taken_apart([each])[0] for each in batches}) > 2:
            raise Unsupported("its batches come in many shapes")


def _check_fitted(module: LightningModule, way: Way) -> None:
    conditions.require_tensors_only(module)
    trainer = module.trainer
    if any(
        each.reduce_on_plateau and each.monitor in trainer.callback_metrics for each in trainer.lr_scheduler_configs
    ):
        raise Unsupported("ReduceLROnPlateau follows a value that its training_step logs")
    recurrent = [each for each in module.modules() if isinstance(each, nn.RNNBase)]
    if way == "graphs" and any(each.dropout and each.num_layers > 1 for each in recurrent):
        raise Unsupported("cuDNN has one random state for the dropout within all recurrent layers on a GPU")


def _scores_alike(
    worker: Worker, lanes: ReplayEvaluator, plan: Pass, individuals: Sequence[Weights]
) -> tuple[bool, bool]:
    """Whether a pass can be replayed, and whether it can run in a lane. If neither, a Trainer runs it."""
    if not conditions.is_plain_pass(worker, plan):
        return False, False
    sample = map_loaders(lambda each: each.sample(2), plan.sets)
    expected, counted = worker.scorer.run(plan, individuals[-1], _fresh(sample))

    def agrees(score: Callable[[], tuple[dict[str, float], ErrorCount]]) -> bool:
        with suppress(Exception):
            logged, count = score()
            return count.error() == counted.error() and conditions.logs_agree(expected, logged)
        return False

    def replayed() -> tuple[dict[str, float], ErrorCount]:
        stream = cuda.Stream(worker.factory.device, 0)
        with closing(ReplayedPass(worker, plan, individuals[0], _fresh(sample), stream)) as recorded:
            return [recorded.start(each)() for each in individuals][-1]

    def in_lane() -> tuple[dict[str, float], ErrorCount]:
        with (lane := lanes.idle_lane()).stream:
            lane.load(individuals[-1])
            before = attributes_of(lane.module)
            result = score_in_lane(worker, lane, plan, _fresh(sample))
        if before is None or before != attributes_of(lane.module):
            raise Unsupported("scoring changes the module")
        return result

    return lanes.way == "graphs" and agrees(replayed), agrees(in_lane)


def _fresh(sample: Any) -> Any:
    """The module may change a batch in place."""
    return map_loaders(lambda each: Feed(each, len(each), lambda: copy.deepcopy(list(each))), sample)
