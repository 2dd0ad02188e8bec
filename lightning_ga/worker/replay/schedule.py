"""Each step's optimizer settings, for which the module's own schedulers run ahead of the steps.

A scheduler's step takes the host as long as a small network's replayed step. So all jobs with the same schedulers
share one schedule, and each applies its genes to whole stretches of it.
"""

import io
from array import array
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from lightning.pytorch import LightningModule, Trainer
from torch import nn
from torch.optim import Optimizer, lr_scheduler

from lightning_ga.compat import inner_schedulers
from lightning_ga.core import wire
from lightning_ga.worker.replay import update
from lightning_ga.worker.training.optimizers import places, step_schedulers
from lightning_ga.worker.training.overrides import OptimizerOverrides, Rates


class _Pickler(wire.Pickler):
    def __init__(self, file: io.BytesIO, module: str) -> None:
        super().__init__(file)
        self._module = module

    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, nn.Parameter):
            return "a parameter"
        if isinstance(value, Optimizer):
            return "the optimizer"
        return self._module if isinstance(value, nn.Module) or type(value).__name__ == "Trainer" else None


class OptimizerSchedule:
    """Takes over the optimizer and schedulers that the Trainer has now, for a training with `batches` in an epoch."""

    def __init__(self, trainer: Trainer, batches: int) -> None:
        self._module, self._configs = trainer.lightning_module, list(trainer.lr_scheduler_configs)
        self._optimizer, self._batches = trainer.optimizers[0], batches
        self._places, self._values = places(batches, trainer.accumulate_grad_batches), array("d")
        self._shape = len(self._optimizer.param_groups), len(update.SETTINGS) + 1
        self._rates, self._known = Rates(), 0

    def key(self, module: str) -> bytes | None:
        """Equal for schedules that will be, if that can be known. `module` stands for the one that they may read."""
        schedulers = [each for config in self._configs for each in _nested(config.scheduler)]
        are_torchs = all(type(each).__module__ == lr_scheduler.__name__ for each in schedulers)
        if are_torchs and type(self._module).lr_scheduler_step is LightningModule.lr_scheduler_step:
            with suppress(Exception):
                _Pickler(file := io.BytesIO(), module).dump(
                    (self._configs, self._optimizer.param_groups, self._batches)
                )
                return file.getvalue()
        return None

    def own(self, first: int, count: int) -> np.ndarray:
        """For so many steps from `first` on: `update.settings_of` each group, and its highest rate so far."""
        wanted = first + count if self._configs else 1
        while self._known < wanted:
            self._rates.note([self._optimizer])
            for group, peak in zip(update.settings_of(self._optimizer.param_groups), self._rates.peaks[0], strict=True):
                self._values.extend((*group, peak))
            place = next(self._places)
            step_schedulers(self._module, self._configs, place.epoch, place.last, self._batches)
            self._known += 1
        table = np.frombuffer(self._values).reshape(-1, *self._shape)
        return table[first : first + count].copy() if self._configs else table.repeat(count, 0)


def steered(own: np.ndarray, overrides: OptimizerOverrides, optimizer: Optimizer, first: int) -> np.ndarray:
    """A stretch of `OptimizerSchedule.own` as it applies to a job's steps from `first` on, without the last column."""
    table, steps = own[..., :-1].copy(), np.arange(first, first + len(own))
    for number, group in enumerate(optimizer.param_groups):
        factor, replaced = overrides.plan(optimizer, group)
        replaced |= dict(zip(("beta1", "beta2"), replaced.get("betas", ()), strict=False))
        table[:, number, 0] = overrides.rate(factor, own[:, number, 0], own[:, number, -1], steps)
        for column, name in enumerate(update.SETTINGS):
            if name in replaced:
                table[:, number, column] = replaced[name]
    return table


def _nested(scheduler: Any) -> Iterator[Any]:
    yield scheduler
    for each in inner_schedulers(scheduler):
        yield from _nested(each)
