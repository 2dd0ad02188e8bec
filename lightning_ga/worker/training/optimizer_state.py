"""What a child may inherit besides weights: its optimizers' state, and its place in the learning-rate schedule.

Settings are never carried, only what training has changed. So a mutated gene always wins over its parent's value.
"""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor
from torch.optim import Optimizer

from lightning_ga.core.records import Inheritance
from lightning_ga.worker.export import plain_items
from lightning_ga.worker.training.overrides import base_rate


class OptimizerState:
    """Loads a parent's state into a Trainer's optimizers, and gives theirs to the children."""

    def __init__(self, trainer: Trainer, inherit: Inheritance, carry: Mapping[str, Any], phi: int) -> None:
        """Load `carry` into the Trainer's new optimizers and schedulers."""
        self._trainer, self._inherit = trainer, inherit
        self._kinds = [_kind(each) for each in trainer.optimizers]
        self._new = self._schedules()
        self._rates = [base_rate(each) for each in self._groups() if each.get("lr") is not None]
        self._batches = 0
        # A gene may have chosen another optimizer, or one that keeps other state.
        if carry.get("kinds") != self._kinds:
            return
        for optimizer, state in zip(trainer.optimizers, carry["optimizers"], strict=True):
            if state:
                _load_state(optimizer, state)
        if inherit == "schedule" and len(carry["schedules"]) == len(self._new):
            self._load_schedules(carry, phi)

    def carry(self, batches: int) -> dict[str, Any]:
        """For the children, after a fine-tune of so many batches."""
        carried: dict[str, Any] = {
            "kinds": self._kinds,
            "optimizers": [plain_items(each.state_dict().get("state", {})) for each in self._trainer.optimizers],
        }
        if self._inherit == "schedule":
            carried |= {
                "schedules": [list(each) for each in zip(self._new, self._schedules(), strict=True)],
                "shares": [
                    float(each["lr"]) / (rate or 1) for each, rate in zip(self._groups(), self._rates, strict=False)
                ],
                "batches": self._batches + batches % int(self._trainer.num_training_batches),
            }
        return carried

    def _load_schedules(self, carry: Mapping[str, Any], phi: int) -> None:
        configs = self._trainer.lr_scheduler_configs
        states = [_changed(own, *parents) for own, parents in zip(self._new, carry["schedules"], strict=True)]
        if any(each.get("last_epoch", 0) + phi > each.get("total_steps", float("inf")) for each in states):
            return  # A schedule with an end, such as OneCycleLR, starts again and does not run past it.
        for config, state in zip(configs, states, strict=True):
            config.scheduler.load_state_dict(config.scheduler.state_dict() | state)
        for group, rate, share in zip(self._groups(), self._rates, carry["shares"], strict=False):
            group["lr"] = rate * share
        # The ancestors' unfinished epochs add up to whole ones.
        epochs, self._batches = divmod(carry["batches"], int(self._trainer.num_training_batches))
        for config in configs:
            if epochs and config.interval == "epoch" and not config.reduce_on_plateau:
                self._trainer.lightning_module.lr_scheduler_step(config.scheduler, None)

    def _groups(self) -> list[dict[str, Any]]:
        return [group for each in self._trainer.optimizers for group in each.param_groups]

    def _schedules(self) -> list[dict[str, Any]]:
        states = (each.scheduler.state_dict() for each in self._trainer.lr_scheduler_configs)
        return [copy.deepcopy(plain_items(each)) for each in states]


def _kind(optimizer: Optimizer) -> list[Any]:
    """What decides which state an optimizer keeps."""
    switches = ("momentum", "centered", "amsgrad")
    groups = [[len(each["params"]), *(bool(each.get(name)) for name in switches)] for each in optimizer.param_groups]
    return [type(optimizer).__name__, groups]


def _load_state(optimizer: Optimizer, state: Mapping[int, Mapping[str, Any]]) -> None:
    parameters = [each for group in optimizer.param_groups for each in group["params"]]

    def own(value: Any, parameter: Tensor) -> Any:
        """A copy, in the parameter's memory layout, which fused optimizers take for granted."""
        if isinstance(value, Tensor) and value.shape == parameter.shape:
            return torch.empty_like(parameter, dtype=value.dtype).copy_(value)
        return copy.deepcopy(value)

    copied = {
        index: {name: own(each, parameters[index]) for name, each in values.items()} for index, values in state.items()
    }
    optimizer.load_state_dict(optimizer.state_dict() | {"state": copied})


def _changed(own: Any, before: Any, after: Any) -> Any:
    """`own`, with whatever went from `before` to `after` in the parent."""
    if isinstance(own, dict) and isinstance(before, dict) and isinstance(after, dict):
        return own | {key: _changed(own.get(key), before.get(key), each) for key, each in after.items()}
    if all(isinstance(each, list) and len(each) == len(after) for each in (after, own, before)):
        return [_changed(*each) for each in zip(own, before, after, strict=True)]
    return own if repr(before) == repr(after) else after
