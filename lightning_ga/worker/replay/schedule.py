"""Each step's optimizer settings, for which the module's own schedulers run ahead of the GPU.

A scheduler's step takes the host longer than a small network's step takes the GPU. So jobs with the same schedule
share one, and a scheduler whose only effect is replaced does not step at all.
"""

from array import array
from collections.abc import Iterator
from typing import Any

import numpy as np
from lightning.pytorch import LightningModule, Trainer
from torch.optim import lr_scheduler

from lightning_ga.compat import inner_schedulers
from lightning_ga.core.work import Job
from lightning_ga.worker.replay import update
from lightning_ga.worker.replay.batches import places
from lightning_ga.worker.training.optimizers import step_schedulers
from lightning_ga.worker.training.overrides import OptimizerOverrides


class OptimizerSchedule:
    """Takes over the optimizer and schedulers that the Trainer has now, for a job with `batches` in an epoch."""

    def __init__(self, trainer: Trainer, overrides: OptimizerOverrides, job: Job, batches: int) -> None:
        self._module, self._configs = trainer.lightning_module, list(trainer.lr_scheduler_configs)
        self._optimizer, self._overrides, self._batches = trainer.optimizers[0], overrides, batches
        self._places, self._values = places(batches, trainer.accumulate_grad_batches), array("d")
        self._shape = len(self._optimizer.param_groups), len(update.SETTINGS)
        self._known = 0
        schedulers = [each for config in self._configs for each in _nested(config.scheduler)]
        self.is_shareable = (
            job.tuning.inherit != "schedule"
            and all(type(each).__module__ == lr_scheduler.__name__ for each in schedulers)
            and type(self._module).lr_scheduler_step is LightningModule.lr_scheduler_step
        )
        """Whether it is known to depend on nothing but the job's settings, and no child inherits its state."""
        sets_only_rates = self.is_shareable and not any(getattr(each, "cycle_momentum", False) for each in schedulers)
        self._is_constant = overrides.is_constant and (not schedulers or bool(sets_only_rates and job.tuning.cosine))

    def settings(self, first: int, count: int) -> np.ndarray:
        """`update.settings_of` each of `count` steps, from step `first` on, which counts from 0."""
        if self._is_constant:
            return np.array([self._current(0)], np.float64).repeat(count, 0)
        while self._known < first + count:
            place = next(self._places)
            for group in self._current(self._known):
                self._values.extend(group)
            step_schedulers(self._module, self._configs, place.epoch, place.last, self._batches)
            self._known += 1
        return np.frombuffer(self._values).reshape(-1, *self._shape)[first : first + count].copy()

    def _current(self, step: int) -> list[tuple[Any, ...]]:
        return update.settings_of(self._overrides.groups_at(self._optimizer, step))


def _nested(scheduler: Any) -> Iterator[Any]:
    yield scheduler
    for each in inner_schedulers(scheduler):
        yield from _nested(each)
