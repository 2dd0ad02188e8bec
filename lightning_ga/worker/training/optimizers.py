"""Gives a module the config's optimizer, and fits its schedulers to a short fine-tune."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from lightning.pytorch import LightningModule
from torch.optim.lr_scheduler import ReduceLROnPlateau

from lightning_ga import compat
from lightning_ga.core.errors import InputError
from lightning_ga.core.work import WorkerConfig
from lightning_ga.worker.factory import override


class Place(NamedTuple):
    """Where a step is in the data: its epoch, the index of its last batch there, and how many batches it has."""

    epoch: int
    last: int
    batches: int


def places(size: int, accumulate: int, start: int = 0) -> Iterator[Place]:
    """Each step's from `start` on, in epochs of `size` batches."""
    epoch, index = place_of(start, size, accumulate)
    for each in itertools.count(epoch):
        for first in range(index * (each == epoch), size, accumulate):
            yield Place(each, min(first + accumulate, size) - 1, min(accumulate, size - first))


def place_of(steps: int, size: int, accumulate: int) -> tuple[int, int]:
    """The epoch, and the index of the batch in it, that follow so many steps."""
    epoch, rest = divmod(steps, math.ceil(size / accumulate))
    return epoch, rest * accumulate


def step_schedulers(module: LightningModule, configs: Sequence[Any], epoch: int, index: int, batches: int) -> None:
    """Do what the Trainer does once an update ends on batch `index` of an epoch of so many `batches`."""
    for each in configs:
        count = index + 1 if each.interval == "step" else epoch + 1
        is_due = count % each.frequency == 0 and (each.interval == "step" or index + 1 == batches)
        if is_due and not each.reduce_on_plateau:
            module.lr_scheduler_step(each.scheduler, None)


class Optimizers:
    """Wraps a module's `configure_optimizers`, or replaces it by the config's `optimizer`."""

    def __init__(self, config: WorkerConfig) -> None:
        if config.lr_scheduler and not config.optimizer:
            raise InputError("lr_scheduler: needs an `optimizer` beside it.")
        self._optimizer = config.optimizer and config.optimizer.factory("optimizer", positional=1)
        self._scheduler = config.lr_scheduler and config.lr_scheduler.factory("lr_scheduler", positional=1)

    def attach(self, module: LightningModule) -> None:
        original = (lambda: self._from_config(module)) if self._optimizer else module.configure_optimizers

        def configure_optimizers() -> Any:
            try:
                return original()
            except ZeroDivisionError:
                # OneCycleLR cannot plan a warm-up of exactly one step, and φ evolves through every value.
                trainer, phi = module.trainer, module.trainer.max_steps
                compat.set_length(trainer, phi + 1, (trainer.max_epochs or 0) + 1)
                configured = original()
                compat.set_length(trainer, phi, trainer.max_epochs)
                return configured

        override(module, configure_optimizers=configure_optimizers)

    def _from_config(self, module: LightningModule) -> Any:
        assert self._optimizer
        optimizer = self._optimizer(module.parameters())
        if not self._scheduler:
            return optimizer
        scheduler = self._scheduler(optimizer)
        needs = {"monitor": getattr(scheduler, "monitor", "")} if isinstance(scheduler, ReduceLROnPlateau) else {}
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, **needs}}
