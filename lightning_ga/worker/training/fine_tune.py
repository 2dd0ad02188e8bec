"""Starts real Trainers: for a fine-tune that is a whole training, or for a line of descent that will be paused."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from lightning_ga import compat
from lightning_ga.compat import fit_loop
from lightning_ga.core.batches import length
from lightning_ga.core.records import Weights
from lightning_ga.core.seeds import derive
from lightning_ga.core.work import Job
from lightning_ga.worker.data.loaders import Data, leaves
from lightning_ga.worker.factory import ModuleFactory, do_nothing
from lightning_ga.worker.isolation import seed_all
from lightning_ga.worker.training.optimizers import Optimizers
from lightning_ga.worker.training.validation import needs_validation
from lightning_ga.worker.training.watch import StepWatch, steps_of

TRIAL_LENGTH = 1000
"""The steps that a module may plan for, where it only takes a few or none."""


class Length(NamedTuple):
    """That of a training. As for a Trainer, -1 is no limit."""

    max_steps: int = -1
    max_epochs: int = -1
    is_planned: bool = False
    """Whether it comes from the method and not from `trainer`, and so counts our steps and not each optimizer's."""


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
        """Train `weights`, or new ones drawn from `seed`, on `feeds`, with new optimizers.

        With a `job`, which adds its genes and tuning, that is a whole training of φ steps. Without, it is a trial,
        which under a method with lines is only the start of a longer one.
        """
        factory, fit_seed = self._factory, None if weights is None else derive(seed, "fit")
        as_line = job is None and factory.config.needs.lines
        module = factory.module(weights, seed if weights is None else None, as_line, compiled=job is not None)
        if job and job.tuning.only:
            module.requires_grad_(False).eval().get_submodule(job.tuning.only).requires_grad_(True)
        watch = StepWatch(job or Job(0, seed, phi, None, 0), weights, report, stops=not as_line)
        hooks = [watch.callback(factory.pl), *hooks]
        if as_line:
            trainer = self.begin(module, self.length(TRIAL_LENGTH, feeds), fit_seed, feeds, hooks)
            advance(trainer, self.limit(trainer, Length()), watch.is_done)
        else:
            self.run(module, phi, fit_seed, feeds, hooks)
        watch.finish()
        fit = Fit(module, watch.steps, watch.diverged)
        if job and job.tuning.average and not fit.diverged:
            fit.carry = {"weights": copy.deepcopy(weights_of(module)), "as_is": watch.sets_own_weights}
            watch.take_average()
        return fit

    def run(self, module: LightningModule, phi: int, seed: int | None, feeds: Any, hooks: Sequence[Any]) -> None:
        """A whole training of φ steps, without validation."""

        def start(trainer: Trainer, module: LightningModule) -> None:
            _count_batches_if_manual(trainer)
            for config in trainer.lr_scheduler_configs:
                config.strict = False  # There is nothing for ReduceLROnPlateau to monitor.

        self.optimizers.attach(module)
        trainer = self._factory.trainer(
            [self._factory.pl.callbacks.LambdaCallback(on_train_start=start), *hooks],
            self._factory.callbacks(as_line=False),
            max_steps=phi,
            max_epochs=self.epochs(phi, feeds),  # Schedulers read it.
            limit_val_batches=0,
        )
        if seed is not None:
            seed_all(seed)
        trainer.fit(module, datamodule=self._data.datamodule(train=feeds))

    def begin(
        self, module: LightningModule, length: Length, seed: int | None, feeds: Any, hooks: Sequence[Any] = ()
    ) -> Trainer:
        """The Trainer of the user's own training, paused before its first epoch."""
        factory, settings = self._factory, self._factory.config.trainer

        def on_fit_start(trainer: Trainer, module: LightningModule) -> None:
            ours = (own, *hooks)
            theirs = [each for each in trainer.callbacks if each not in ours]  # type: ignore[attr-defined]
            if not needs_validation(factory, trainer, theirs) or self._data.validation is None:
                trainer.limit_val_batches = 0
                for config in trainer.lr_scheduler_configs:
                    config.strict = False

        own = factory.pl.callbacks.LambdaCallback(on_fit_start=on_fit_start)
        given = settings.for_lines | {"max_steps": length.max_steps, "max_epochs": length.max_epochs}
        self.optimizers.attach(module)
        trainer = factory.trainer([own, *hooks], factory.callbacks(as_line=True), **{"num_sanity_val_steps": 2} | given)
        if seed is not None:
            seed_all(seed)
        fit_loop.begin_fit(trainer, module, self._data.for_line(feeds))
        trainer.callbacks.remove(own)  # type: ignore[attr-defined]
        if length.is_planned:
            _count_batches_if_manual(trainer)
        return trainer

    def length(self, planned: int | None, feeds: Any) -> Length:
        """That of the `trainer` settings, or else so many steps."""
        settings = self._factory.config.trainer
        if settings.has_length:
            return Length(settings.max_steps or -1, settings.max_epochs or -1)
        return Length(planned, self.epochs(planned, feeds), True) if planned else Length()

    def limit(self, trainer: Trainer, length: Length) -> float:
        """The step at which a training ends that has no length of the user's: as planned, or with its schedule."""
        if self._factory.config.trainer.has_length:
            return math.inf
        in_epoch = math.ceil(min(trainer.num_training_batches, 2**31) / trainer.accumulate_grad_batches)
        ends = [
            steps * each.frequency * (1 if each.interval == "step" else in_epoch)
            for each in trainer.lr_scheduler_configs
            if (steps := getattr(each.scheduler, "total_steps", None)) and isinstance(steps, int)
        ]
        return min([*ends, length.max_steps if length.is_planned else math.inf])

    def epochs(self, phi: int, feeds: Any) -> int:
        """How many epochs of `feeds` so many steps reach into."""
        batches = min(length(each) or 1 for each in leaves(feeds))
        return math.ceil(phi / math.ceil(batches / self._factory.config.trainer.accumulate_grad_batches))


def advance(trainer: Trainer, limit: float, pauses: Callable[[], bool]) -> bool:
    """Go on with a begun training until it `pauses`. True if it has ended: by itself, or at the `limit`."""
    if fit_loop.advance_fit(trainer, lambda: steps_of(trainer) >= limit or pauses()):
        return True
    if steps_of(trainer) < limit:
        return False
    compat.set_length(trainer, trainer.global_step, trainer.max_epochs)
    return fit_loop.advance_fit(trainer, pauses)


def _count_batches_if_manual(trainer: Trainer) -> None:
    if not trainer.lightning_module.automatic_optimization:
        compat.set_length(trainer, -1, trainer.max_epochs)  # It would count each optimizer's steps, or none.


def weights_of(module: LightningModule) -> dict[str, Any]:
    """The state dict on the CPU. It may share memory with the module."""
    return {
        key: value.detach().cpu().contiguous() if isinstance(value, Tensor) and not value.is_sparse else value
        for key, value in module.state_dict().items()
    }
