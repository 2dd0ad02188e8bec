"""Whether anything in a training could notice its validation. If not, a line of descent saves that time."""

import inspect
from collections.abc import Collection
from types import CodeType
from typing import Any

from lightning.pytorch import Trainer

from lightning_ga.worker.factory import ModuleFactory

_HOOKS = (
    *(f"on_validation_{part}{when}" for part in ("", "epoch_", "batch_") for when in ("start", "end")),
    *("on_train_epoch_start", "on_train_epoch_end", "on_train_end", "lr_scheduler_step"),
)
_METRICS = ("callback_metrics", "logged_metrics", "progress_bar_metrics")


def needs_validation(factory: ModuleFactory, trainer: Trainer, callbacks: Collection[Any]) -> bool:
    """`callbacks` are the user's."""
    module = trainer.lightning_module
    return bool(
        callbacks
        or not module.automatic_optimization
        or any(each.reduce_on_plateau for each in trainer.lr_scheduler_configs)
        or any(factory.overrides(module, each) for each in _HOOKS)
        or asks_trainer_for(module, _METRICS)
    )


def asks_trainer_for(owner: object, names: Collection[str]) -> bool:
    """Whether one of the user's methods of `owner` names a Trainer and one of `names`, however late it may run."""
    classes = [each for each in type(owner).__mro__ if not each.__module__.startswith(_FRAMEWORKS)]
    methods = [getattr(each, "fget", each) for kind in classes for each in vars(kind).values()]
    used = [_names(inspect.unwrap(each).__code__) for each in methods if inspect.isfunction(each)]
    return any("trainer" in each and not each.isdisjoint(names) for each in used)


_FRAMEWORKS = ("torch.", "lightning.", "pytorch_lightning.", "lightning_fabric.")


def _names(code: CodeType) -> set[str]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return {*code.co_names, *code.co_varnames}.union(*inner)
