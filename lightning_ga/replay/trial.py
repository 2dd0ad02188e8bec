"""Whether a module's steps can be replayed: first by what it defines, then by comparing them with a Trainer's."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace

from lightning.pytorch import LightningModule
from torch import nn

from lightning_ga.core.records import Tuning, Weights
from lightning_ga.core.seeds import derive
from lightning_ga.core.work import Job, Replaying, Trained
from lightning_ga.replay import cuda
from lightning_ga.replay.lane import resident_data
from lightning_ga.replay.runner import LaneRunner
from lightning_ga.replay.scoring_pass import ReplayedPass
from lightning_ga.stepping import conditions
from lightning_ga.stepping.conditions import Unsupported
from lightning_ga.training.data import leaves, map_loaders
from lightning_ga.training.fine_tune import weights_of
from lightning_ga.training.kit import Kit
from lightning_ga.training.scoring import Pass
from lightning_ga.training.workshop import do_nothing


def reason_of(error: Exception) -> str:
    """Why a step could not be replayed, as the end of a sentence about the module."""
    if isinstance(error, Unsupported):
        return str(error)
    first_line = str(error).partition("\n")[0]
    return f"its step fails outside the Trainer's loop: {type(error).__name__}: {first_line}"


def try_replaying(kit: Kit, runner: LaneRunner, individuals: Sequence[Weights]) -> Replaying:
    """What can be replayed, or `Unsupported`. The runner keeps the recording."""
    _check_definitions(kit)
    seed, tuning = kit.workshop.problem.seed, Tuning(inherit="optimizer")
    first, second = (Job(id, derive(seed, "trial", id), 3, individuals[id], 0, tuning=tuning) for id in range(2))
    parent = kit.tuner.fit(first.weights, first.phi, first.seed, kit.feeds(first, first.phi), job=first)
    _check_fitted(parent.module)
    _replayed(runner, first)  # Its second step is recorded.
    # Single steps in the same lane, one with inherited state. In a deep network, rounding grows too fast for more.
    for job in (second, replace(second, weights=weights_of(parent.module), carry=parent.carry)):
        job = replace(job, phi=1)
        expected = kit.train(job).weights
        if not conditions.weights_agree(job.weights or {}, expected, _replayed(runner, job).weights):
            raise Unsupported("a replayed step gives other weights than the Trainer's")
    passes = tuple(_scores_alike(kit, each, individuals) for each in kit.scorer.passes)
    return Replaying(passes, resident=bool(resident_data(kit)))


def _replayed(runner: LaneRunner, job: Job) -> Trained:
    result = runner.run([job], None, do_nothing).get(job.id, Unsupported("one lane takes more than the GPU's memory"))
    if isinstance(result, Exception):
        raise Unsupported(reason_of(result)) from result
    return result[0]


def _check_definitions(kit: Kit) -> None:
    conditions.require_plain_training(kit)
    settings = kit.workshop.problem.trainer
    if str(settings.precision) in ("16", "16-mixed"):
        raise Unsupported("16-mixed scales the loss on the host, which bf16-mixed does not need")
    if settings.detect_anomaly:
        raise Unsupported("trainer.detect_anomaly reads every gradient on the host")
    if leaves(kit.data.loaders["train"])[0] is not kit.data.loaders["train"]:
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


def _scores_alike(kit: Kit, plan: Pass, individuals: Sequence[Weights]) -> bool:
    """If not, a Trainer runs this pass."""
    if not conditions.is_plain_pass(kit, plan):
        return False
    with suppress(Exception):
        sample = map_loaders(lambda each: each.sample(2), plan.sets)
        stream = cuda.Stream(kit.workshop.device, 0)
        with closing(ReplayedPass(kit, plan, individuals[0], sample, stream)) as replayed:
            *_, (logged, count) = [replayed.start(each)() for each in individuals]
        expected, counted = kit.scorer.run(plan, individuals[-1], sample)
        return count.error() == counted.error() and conditions.logs_agree(expected, logged)
    return False
