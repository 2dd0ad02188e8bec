"""Whether a module can be stacked: first by what it defines, then by comparing a stack with separate fine-tunes."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from lightning.pytorch import LightningModule
from torch import optim

from lightning_ga.core.records import RATE_GENES, Weights
from lightning_ga.core.seeds import derive
from lightning_ga.core.work import Job, ModelInfo, Stacking, WorkerConfig
from lightning_ga.worker.data.loaders import map_loaders
from lightning_ga.worker.scoring.scorer import Pass
from lightning_ga.worker.stacking.fit import StackedFit
from lightning_ga.worker.stacking.gradients import Recordings
from lightning_ga.worker.stacking.score import score_stack
from lightning_ga.worker.stepping.conditions import (
    Unsupported,
    is_plain_pass,
    logs_agree,
    require_plain_training,
    require_tensors_only,
    weights_agree,
)
from lightning_ga.worker.training.fine_tune import weights_of

if TYPE_CHECKING:
    from lightning_ga.worker.worker import Worker

# These treat each weight by itself, so one of them can serve a whole stack.
_ELEMENTWISE = (
    optim.SGD,
    optim.Adam,
    optim.AdamW,
    optim.Adamax,
    optim.NAdam,
    optim.RAdam,
    optim.RMSprop,
    optim.Adagrad,
    optim.Adadelta,
)
_PHIS = (3, 2, 2)


def is_faster_stacked(config: WorkerConfig, info: ModelInfo) -> bool:
    """The cases in which docs/performance.md measured a gain. A stopwatch here would make results depend on luck."""
    return (
        config.trainer.accelerator != "mps"
        and config.stack >= 4
        and not info.reads_phi
        and set(config.needs.genes) <= set(RATE_GENES)
        and info.weight_bytes <= 2**19
        and info.activation_bytes <= 2**17
        and not any("Conv" in each.kind for each in info.layers)
    )


class StackingCheck:
    """Tries a worker's module in a stack."""

    def __init__(self, worker: Worker) -> None:
        self._worker, self._factory = worker, worker.factory

    def run(self, individuals: Sequence[Weights], reads_phi: bool, certain: bool) -> Stacking:
        """How to stack, or Unsupported. `certain` also refuses what could not be compared, or may be slow."""
        self._check_definitions()
        seed = self._factory.config.seed
        jobs = [Job(id, derive(seed, "trial", id), phi, individuals[id], 0) for id, phi in enumerate(_PHIS)]
        alone: list[Weights] = []
        for job in jobs:
            fit = self._worker.tuner.fit(
                job.weights, job.phi, job.seed, self._worker.data.training_feeds(job.seed, 0, 0)
            )
            _check_fitted(fit.module)
            alone.append({} if fit.diverged else weights_of(fit.module))
        count = 1 if reads_phi else len(jobs)  # Such a module is stacked only with others of the same φ.
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("error" if certain else "ignore", "There is a performance drop")
                together = self._fit_unless_random(jobs[:count], certain)
        except Unsupported:
            raise
        except Exception as error:
            raise Unsupported(f"torch.func cannot batch its training_step: {str(error).splitlines()[0]}") from error
        for job, expected, found in zip(jobs, alone, together, strict=False):
            if not weights_agree(job.weights or {}, expected, found):
                raise Unsupported(
                    "it trains to other weights in a stack than alone, so it keeps state that a stack cannot"
                )
        return Stacking(passes=tuple(self._scores_alike(each, individuals) for each in self._worker.scorer.passes))

    def _check_definitions(self) -> None:
        require_plain_training(self._worker)
        settings = self._factory.config.trainer
        if str(settings.precision or 32).removesuffix("-true") not in ("32", "64"):
            raise Unsupported(f"trainer.precision is {settings.precision}, and stacks train in 32 or 64 bits")
        if not self._worker.data.is_one_indexed_loader:
            raise Unsupported("its training data is a stream or several loaders, and not one map-style DataLoader")

    def _fit_unless_random(self, jobs: Sequence[Job], certain: bool) -> list[Weights]:
        """The stack's weights, or none to compare if the step draws random numbers, as dropout does."""
        try:
            return StackedFit(self._worker, jobs, Recordings(), randomness="error").weights
        except RuntimeError as error:
            if certain or "randomness" not in str(error):
                raise
        StackedFit(self._worker, jobs, Recordings())
        return []

    def _scores_alike(self, plan: Pass, individuals: Sequence[Weights]) -> bool:
        """If not, this pass scores the individuals one by one."""
        if not is_plain_pass(self._worker, plan):
            return False
        with suppress(Exception):
            sample = map_loaders(lambda each: each.sample(2), plan.sets)
            logged, stacked = score_stack(self._worker.scorer, plan, individuals, sample)[-1]
            expected, count = self._worker.scorer.run(plan, individuals[-1], sample)
            return (stacked.error() is None) == (count.error() is None) and logs_agree(expected, logged)
        return False


def _check_fitted(module: LightningModule) -> None:
    for optimizer in module.trainer.optimizers:
        if type(optimizer) not in _ELEMENTWISE:
            raise Unsupported(f"{type(optimizer).__name__} is not known to treat each weight by itself")
    if any(each.reduce_on_plateau for each in module.trainer.lr_scheduler_configs):
        raise Unsupported("ReduceLROnPlateau would give all individuals one learning rate")
    require_tensors_only(module)
