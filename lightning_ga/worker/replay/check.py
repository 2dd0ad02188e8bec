"""Whether a module's steps can be replayed: first by what it defines, then by comparing them with a Trainer's."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from lightning.pytorch import LightningModule
from torch import nn

from lightning_ga.core.records import Tuning, Weights
from lightning_ga.core.seeds import derive
from lightning_ga.core.work import Job, Outcome, Replaying
from lightning_ga.worker import one_by_one
from lightning_ga.worker.data.loaders import leaves, map_loaders
from lightning_ga.worker.factory import do_nothing
from lightning_ga.worker.replay import cuda
from lightning_ga.worker.replay.evaluator import ReplayEvaluator
from lightning_ga.worker.replay.lane import resident_data
from lightning_ga.worker.replay.scoring_pass import ReplayedPass
from lightning_ga.worker.scoring.scorer import Pass
from lightning_ga.worker.stepping import conditions
from lightning_ga.worker.stepping.conditions import Unsupported
from lightning_ga.worker.training.fine_tune import TRIAL_LENGTH

if TYPE_CHECKING:
    from lightning_ga.worker.worker import Worker


def try_replaying(worker: Worker, lanes: ReplayEvaluator, individuals: Sequence[Weights]) -> Replaying:
    """What can be replayed, or `Unsupported`. `lanes` keeps the recording."""
    _check_definitions(worker)
    if worker.config.needs.lines and worker.info.why_no_summary:
        raise Unsupported(worker.info.why_no_summary)
    has_lines = worker.data.is_one_indexed_loader and not worker.info.why_no_summary
    if worker.config.needs.lines and not has_lines:
        raise Unsupported("its lines read a stream")
    seed, tuning = worker.config.seed, Tuning("line" if has_lines else "weights", length=TRIAL_LENGTH)
    first, second = (Job(id, derive(seed, "trial", id), 3, individuals[id], 0, tuning=tuning) for id in range(2))
    _check_fitted(worker.tuner.fit(first.weights, first.phi, first.seed, worker.feeds(first, first.phi)).module)
    parent = _replayed(lanes, first)  # Its second step is recorded.
    # Single steps in the same lane, one with inherited state. In a deep network, rounding grows too fast for more.
    for job in (second, replace(second, weights=parent.weights, carry=parent.carry)):
        job = worker.ready(replace(job, phi=1))
        expected = one_by_one.train(worker, job).weights
        if not conditions.weights_agree(job.weights or {}, expected, _replayed(lanes, job).weights):
            raise Unsupported("a replayed step gives other weights than the Trainer's")
    passes = tuple(_scores_alike(worker, each, individuals) for each in worker.scorer.passes)
    return Replaying(passes, resident=bool(resident_data(worker)))


def _replayed(lanes: ReplayEvaluator, job: Job) -> Outcome:
    results = lanes.evaluate([job], [job.id], do_nothing)
    result = results.get(job.id, Unsupported("one lane takes more than the GPU's memory"))
    if isinstance(result, Outcome):
        return result
    if isinstance(result, Unsupported):
        raise result
    first_line = str(result).partition("\n")[0]
    raise Unsupported(f"its step fails outside the Trainer's loop: {type(result).__name__}: {first_line}") from result


def _check_definitions(worker: Worker) -> None:
    conditions.require_plain_training(worker)
    settings = worker.config.trainer
    if str(settings.precision) in ("16", "16-mixed"):
        raise Unsupported("16-mixed scales the loss on the host, which bf16-mixed does not need")
    if settings.detect_anomaly:
        raise Unsupported("trainer.detect_anomaly reads every gradient on the host")
    if leaves(worker.data.loaders["train"])[0] is not worker.data.loaders["train"]:
        raise Unsupported("it trains on several loaders")


def _check_fitted(module: LightningModule) -> None:
    conditions.require_tensors_only(module)
    trainer = module.trainer
    if any(
        each.reduce_on_plateau and each.monitor in trainer.callback_metrics for each in trainer.lr_scheduler_configs
    ):
        raise Unsupported("ReduceLROnPlateau follows a value that its training_step logs")
    if any(isinstance(each, nn.RNNBase) and each.dropout and each.num_layers > 1 for each in module.modules()):
        raise Unsupported("cuDNN has one random state for the dropout within all recurrent layers on a GPU")


def _scores_alike(worker: Worker, plan: Pass, individuals: Sequence[Weights]) -> bool:
    """If not, a Trainer runs this pass."""
    if not conditions.is_plain_pass(worker, plan):
        return False
    with suppress(Exception):
        sample = map_loaders(lambda each: each.sample(2), plan.sets)
        stream = cuda.Stream(worker.factory.device, 0)
        with closing(ReplayedPass(worker, plan, individuals[0], sample, stream)) as replayed:
            *_, (logged, count) = [replayed.start(each)() for each in individuals]
        expected, counted = worker.scorer.run(plan, individuals[-1], sample)
        return count.error() == counted.error() and conditions.logs_agree(expected, logged)
    return False
