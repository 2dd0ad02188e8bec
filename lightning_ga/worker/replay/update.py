"""An optimizer whose settings are tensors, so that one recording serves any genes and any schedule.

torch's optimizers take only the rate as a tensor. So where weight decay varies, it is applied before their step, and
where momentum, the betas or epsilon vary, the step of SGD or Adam is spelled out here.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, optim
from torch.optim import Optimizer

from lightning_ga.compat import foreach
from lightning_ga.worker.replay.conditions import Unsupported

SETTINGS = ("lr", "weight_decay", "momentum", "beta1", "beta2", "eps")
COLUMNS = len(SETTINGS) + 1
"""For each parameter group: the settings, and the factor by which decoupled decay shrinks the weights."""
_FUSED = (optim.SGD, optim.Adam, optim.AdamW)
# The state of these starts at zero, but for NAdam's product.
_CAPTURABLE = (*_FUSED, optim.Adadelta, optim.Adamax, optim.NAdam, optim.RAdam, optim.RMSprop)
_MOMENTS = frozenset(SETTINGS[2:])
_NOT_SETTINGS = {"params", "param_names", "initial_lr", "max_lr", "min_lr", "base_momentum", "max_momentum"}

Groups = Sequence[Mapping[str, Any]]


def settings_of(groups: Groups) -> list[tuple[Any, ...]]:
    """Each group's `SETTINGS`, with 0 for those that it lacks."""
    return [
        (
            float(each["lr"]),
            each.get("weight_decay", 0),
            each.get("momentum", 0),
            *each.get("betas", (0, 0)),
            each.get("eps", 0),
        )
        for each in groups
    ]


def varying(optimizer: Optimizer, genes: Collection[str], settings: np.ndarray) -> frozenset[str]:
    """The `SETTINGS` to keep in tensors: the rate, the genes, and those that change in these first steps."""
    changes = (settings != settings[0]).any((0, 1))
    found = {name for name, changed in zip(SETTINGS, changes, strict=True) if changed or name in genes}
    moments = _MOMENTS if type(optimizer) in _FUSED and (found & _MOMENTS or "betas" in genes) else ()
    return frozenset({"lr", *found - _MOMENTS, *moments, *["weight_decay"] * bool(moments)})


def built_in(optimizer: Optimizer, groups: Groups, tensors: frozenset[str]) -> Any:
    """All that a recording would have built in, if these settings are `tensors`."""
    free = {*_NOT_SETTINGS, *tensors, *["betas"] * ("beta1" in tensors)}
    return type(optimizer), tensors, [
        ([id(each) for each in group["params"]], {name: each for name, each in group.items() if name not in free})
        for group in groups
    ]  # fmt: skip


def as_columns(settings: np.ndarray) -> np.ndarray:
    """From `settings_of` several steps to a row of `COLUMNS` for each group."""
    shrinkage = 1 - settings[..., :1] * settings[..., 1:2]
    return np.concatenate([settings, shrinkage], -1).reshape(len(settings), -1)


class Update:
    """Steps the parameters of the module's own optimizer, which itself only keeps the schedule."""

    def __init__(self, own: Optimizer, groups: Groups, tensors: frozenset[str], values: Tensor) -> None:
        """`values` will hold each step's row of `as_columns`."""
        kind = type(own)
        if kind not in _CAPTURABLE:
            raise Unsupported(f"{kind.__name__} is not among the optimizers that a lane can step")
        for name in ("dampening", "maximize", "differentiable"):
            if any(each.get(name) for each in groups):
                raise Unsupported(f"its optimizer has {name} set")
        self.built_in = built_in(own, groups, tensors)
        self._decays, self._spelled_out = "weight_decay" in tensors, "momentum" in tensors
        self._values = [each.unbind() for each in values.view(len(groups), COLUMNS)]
        ways: dict[str, Any] = {"capturable": values.is_cuda, "fused": kind in _FUSED, "foreach": None}
        ways |= {"foreach": True} if values.is_cuda and kind not in _FUSED else {}
        ways |= {"weight_decay": 0} if self._decays else {}
        self._optimizer = kind(
            [{**group, **ways, "lr": row[0]} for group, row in zip(groups, self._values, strict=True)]
        )

    def load(self, own: Optimizer) -> None:
        """Go on from the state of the module's optimizer. A recording knows our tensors, so they stay in place."""
        for parameter in (each for group in own.param_groups for each in group["params"]):
            state = self._optimizer.state[parameter]
            given = {name: each for name, each in own.state.get(parameter, {}).items() if each is not None}
            for name in state.keys() - given.keys():
                state[name].fill_(name == "mu_product")
            for name, each in given.items():
                if name in state:
                    state[name].copy_(each, non_blocking=True)
                else:
                    state[name] = each.to(parameter.device, copy=True)

    def store(self, own: Optimizer) -> None:
        """Give the module's optimizer a copy of the state on the host."""
        for parameter, state in self._optimizer.state.items():
            if state:
                own.state[parameter] = {name: each.to("cpu", copy=True) for name, each in state.items()}

    @torch.no_grad()
    def step(self) -> None:
        for group, (lr, decay, momentum, *moments, shrinkage) in zip(
            self._optimizer.param_groups, self._values, strict=True
        ):
            parameters = [each for each in group["params"] if each.grad is not None]
            gradients = [each.grad for each in parameters]
            if parameters and self._decays and group.get("decoupled_weight_decay"):
                foreach.mul_(parameters, shrinkage)
            elif parameters and self._decays:
                foreach.add_(gradients, foreach.mul(parameters, decay))
            if parameters and self._spelled_out:
                if "betas" in group:
                    direction = self._adam(parameters, gradients, group["amsgrad"], *moments)
                else:
                    direction = self._sgd(parameters, gradients, group["nesterov"], momentum)
                foreach.sub_(parameters, foreach.mul(direction, lr))
        if not self._spelled_out:
            self._optimizer.step()

    def _sgd(self, parameters: list[Tensor], gradients: list[Tensor], nesterov: bool, momentum: Tensor) -> Any:
        velocities = self._state(parameters, "momentum_buffer")
        foreach.mul_(velocities, momentum)
        foreach.add_(velocities, gradients)
        return foreach.add(gradients, foreach.mul(velocities, momentum)) if nesterov else velocities

    def _adam(self, parameters: list[Tensor], gradients: list[Tensor], amsgrad: bool, *moments: Tensor) -> Any:
        beta1, beta2, eps = moments
        steps, means, squares = (self._state(parameters, name) for name in ("step", "exp_avg", "exp_avg_sq"))
        foreach.add_(steps, 1)
        foreach.mul_(means, beta1)
        foreach.add_(means, foreach.mul(gradients, 1 - beta1))
        foreach.mul_(squares, beta2)
        foreach.addcmul_(squares, gradients, foreach.mul(gradients, 1 - beta2))
        if amsgrad:
            foreach.maximum_(largest := self._state(parameters, "max_exp_avg_sq"), squares)
            squares = largest
        spreads = foreach.div(squares, 1 - beta2 ** steps[0])
        foreach.sqrt_(spreads)
        foreach.add_(spreads, eps, alpha=1)  # Without alpha, torch reads the tensor as a number.
        foreach.mul_(spreads, 1 - beta1 ** steps[0])
        return foreach.div(means, spreads)

    def _state(self, parameters: list[Tensor], name: str) -> list[Tensor]:
        states = self._optimizer.state
        for each in parameters:
            if name not in states[each]:
                is_count = name == "step"
                states[each][name] = each.new_zeros((), dtype=torch.float32) if is_count else torch.zeros_like(each)
        return [states[each][name] for each in parameters]
