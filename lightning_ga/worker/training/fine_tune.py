"""One fine-tune: φ steps of a real Trainer.

A step is one update of the weights: `accumulate_grad_batches` batches, or one batch under manual
optimization, however many optimizers the module steps in it.
"""

import copy
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from lightning_ga import compat
from lightning_ga.core.records import Weights
from lightning_ga.core.seeds import derive
from lightning_ga.core.work import Job
from lightning_ga.worker.data.loaders import Data, leaves
from lightning_ga.worker.factory import ModuleFactory, do_nothing, inherit
from lightning_ga.worker.isolation import seed_all
from lightning_ga.worker.training.optimizer_state import OptimizerState
from lightning_ga.worker.training.optimizers import Optimizers
from lightning_ga.worker.training.overrides import OptimizerOverrides

STEPS_BETWEEN_CHECKS = 64
_SECONDS_BETWEEN_REPORTS = 0.2


@dataclass
class Fit:
    """The module after a fine-tune, and how that went."""

    module: LightningModule
    steps: int = 0
    diverged: bool = False
    carry: dict[str, Any] = field(default_factory=dict)


class FineTuner:
    """Runs `Trainer.fit` on a new module with the given weights."""

    def __init__(self, factory: ModuleFactory, data: Data) -> None:
        self._factory, self._data = factory, data
        self.optimizers = Optimizers(factory.config)

    def fit(
        self,
        weights: Weights | None,
        phi: int,
        seed: int,
        feeds: Any,
        report: Callable[[int], None] = do_nothing,
        hooks: Sequence[Any] = (),
        job: Job | None = None,
    ) -> Fit:
        """Train `weights`, or new ones drawn from `seed`, on `feeds`. `job` adds its genes, tuning and carry."""
        module = self._factory.module(weights, seed if weights is None else None)
        if job and job.tuning.only:
            module.requires_grad_(False).eval().get_submodule(job.tuning.only).requires_grad_(True)
        watch = _FineTuneCallback(
            Fit(module), replace(job or Job(0, seed, phi, None, 0), weights=weights), throttled(report)
        )
        own = self._factory.pl.callbacks.LambdaCallback(
            on_train_start=watch.on_train_start,
            on_train_batch_start=watch.on_train_batch_start,
            on_train_batch_end=watch.on_train_batch_end,
        )
        self.run(module, phi, None if weights is None else derive(seed, "fit"), feeds, [own, *hooks])
        return watch.finished()

    def run(self, module: LightningModule, phi: int, seed: int | None, feeds: Any, hooks: Sequence[Any]) -> None:
        factory = self._factory
        self.optimizers.attach(module)
        trainer = factory.trainer(
            hooks,
            with_callbacks=True,
            max_steps=phi,
            max_epochs=self.epochs(phi, feeds),  # Schedulers read it.
            limit_val_batches=0,
        )
        if seed is not None:
            seed_all(seed)
        trainer.fit(module, datamodule=self._data.datamodule("train", feeds))

    def epochs(self, phi: int, feeds: Any) -> int:
        """How many epochs of `feeds` a fine-tune reaches into."""
        accumulate = self._factory.config.trainer.accumulate_grad_batches
        return math.ceil(phi / math.ceil(min(map(len, leaves(feeds))) / accumulate))


def throttled[T](report: Callable[[T], None]) -> Callable[[T], None]:
    """`report`, leaving out the calls that follow too closely on another."""
    last = time.monotonic()

    def now_and_then(steps: T) -> None:
        nonlocal last
        if time.monotonic() - last > _SECONDS_BETWEEN_REPORTS:
            last = time.monotonic()
            report(steps)

    return now_and_then


class _FineTuneCallback:
    """Counts steps, and ends the fine-tune at φ or as soon as the weights are no longer numbers."""

    def __init__(self, fit: Fit, job: Job, report: Callable[[int], None]) -> None:
        self.fit, self._job, self._weights, self._report = fit, job, job.weights, report
        self._batches = 0
        self._overrides = OptimizerOverrides([], [], replace(job, genes={}))  # Until there are optimizers.
        self._optimizer_state: OptimizerState | None = None

    def finished(self) -> Fit:
        fit = self.fit
        fit.diverged |= not _is_finite(fit.module)
        if not fit.diverged:
            fit.carry = self._optimizer_state.carry(self._batches) if self._optimizer_state else {}
            if self._job.tuning.average:
                fit.carry["weights"] = copy.deepcopy(weights_of(fit.module))
            self._overrides.take_average()
        return fit

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if not module.automatic_optimization:
            compat.set_length(trainer, -1, trainer.max_epochs)  # It would count each optimizer's steps, or none.
        for config in trainer.lr_scheduler_configs:
            config.strict = False  # No validation runs here for ReduceLROnPlateau to monitor.
        job = self._job
        self._overrides = OptimizerOverrides(trainer.optimizers, trainer.lr_scheduler_configs, job)
        if job.tuning.inherit != "weights":
            self._optimizer_state = OptimizerState(trainer, job.tuning.inherit, job.carry, job.phi)

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        if self._weights is not None:
            inherit(module, self._weights)  # Again: some modules initialise their weights as fitting starts.
            self._weights = None

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any) -> None:
        self._batches += 1
        self.fit.steps = trainer.global_step if module.automatic_optimization else self._batches
        self._overrides.after_step(self.fit.steps)
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        # Reading a GPU's loss would make the host wait for it. A bad loss alone proves nothing: loss scaling
        # skips that step.
        suspect = isinstance(loss, Tensor) and loss.is_cpu and loss.numel() == 1 and not math.isfinite(loss.item())
        if suspect or self._batches % STEPS_BETWEEN_CHECKS == 0:
            self.fit.diverged = not _is_finite(module)
        if self.fit.diverged or self.fit.steps >= self._job.phi:
            trainer.should_stop = True
        self._report(self.fit.steps)


def _is_finite(module: LightningModule) -> bool:
    """A sum is finite only if every term is, and takes one pass."""
    sums = [
        each.detach().sum(dtype=torch.promote_types(each.dtype, torch.float32))
        for each in module.parameters()
        if each.requires_grad and not torch.nn.parameter.is_lazy(each)
    ]
    return bool(torch.as_tensor(sum(sums)).isfinite())


def weights_of(module: LightningModule) -> dict[str, Any]:
    """The state dict on the CPU. It may share memory with the module."""
    return {
        key: value.detach().cpu().contiguous() if isinstance(value, Tensor) and not value.is_sparse else value
        for key, value in module.state_dict().items()
    }
