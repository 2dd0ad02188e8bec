"""Applies a job's optimizer genes and `Tuning` to whatever optimizers the module made.

Values are set just before each optimizer step. So they hold under any scheduler, and over any inherited state.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, Optimizer

from lightning_ga.compat import foreach, inner_schedulers
from lightning_ga.core.errors import InputError, suggest
from lightning_ga.core.records import genes_of
from lightning_ga.core.work import Job

_BETAS = ("beta1", "beta2")
_MOST_SAMPLES = 100  # Neighbouring steps are too alike to add much to an average.


def base_rate(group: dict[str, Any]) -> float:
    """The learning rate that the group was given, whatever its scheduler has made of it."""
    return float(group.get("max_lr", group.get("initial_lr", group["lr"])))


class OptimizerOverrides:
    """Steers the optimizers of one fine-tune, and keeps its average of the weights."""

    def __init__(self, optimizers: Sequence[Optimizer], schedules: Sequence[Any], job: Job) -> None:
        tuning = job.tuning
        self._tuning, self._phi, self._steps = tuning, job.phi, 0
        groups = [group for each in optimizers for group in each.param_groups]
        self._parameters = [each for group in groups for each in group["params"] if each.requires_grad]
        self._plans: dict[Optimizer, list[tuple[float, float, dict[str, Any]]]] = {}
        self._mean: list[Tensor] = []
        averaged = math.ceil(tuning.average * job.phi)
        self.sampled = range(job.phi, job.phi - averaged, -max(1, math.ceil(averaged / _MOST_SAMPLES)))
        """The steps, counted from 1, after which the weights join the average."""
        self._samples, self._warms_up = 0, False
        settings = genes_of("optimizer", job.genes)
        if not (settings or tuning.cosine or tuning.momentum):
            return
        _check(settings, groups)
        if not groups or any(group.get("lr") is None for group in groups):
            return  # The module steps optimizers of its own, or they choose their own rates.
        peaks = {key: peak for each in schedules for key, peak in _peaks(each.scheduler)}
        factor = settings.pop("lr_factor", 1.0)
        if "lr" in settings:  # The fastest group gets this rate, and the others keep their ratio to it.
            factor *= settings.pop("lr") / (max(map(base_rate, groups)) or 1.0)
        # Groups that are exempt from weight decay, such as biases, stay so.
        decayed = [each for each in groups if each.get("weight_decay")] or groups
        for optimizer in optimizers:
            plans = []
            for group in optimizer.param_groups:
                own = _settings_for(group, settings, any(group is each for each in decayed))
                scale = factor
                if tuning.momentum and isinstance(optimizer, SGD) and not own.get("momentum", group["momentum"]):
                    own["momentum"], scale = tuning.momentum, factor * (1 - tuning.momentum)  # Steps as long as before.
                group.update(own)
                peak = base_rate(group) * peaks.get(id(group), 1.0)
                self._warms_up |= not job.carry and float(group["lr"]) < peak / 2
                plans.append((peak, scale, own))
            self._plans[optimizer] = plans
            self._steer(optimizer)

    @property
    def is_constant(self) -> bool:
        """Whether all steps get the same settings, unless a scheduler changes them."""
        start, end = self._tuning.cosine or (0, 0)
        return start == end and not self._warms_up

    def groups_at(self, optimizer: Optimizer, step: int) -> list[dict[str, Any]]:
        """The optimizer's groups as they apply to this step, counted from 0, given what its scheduler has set."""
        groups = optimizer.param_groups
        steered = [
            {**group, **settings, "lr": scale * (base * self._annealed(step) if self._tuning.cosine else group["lr"])}
            for group, (base, scale, settings) in zip(groups, self._plans.get(optimizer, ()), strict=False)
        ]
        return steered + groups[len(steered) :]

    def after_step(self, steps: int) -> None:
        is_new, self._steps = steps > self._steps, steps
        if is_new and steps in self.sampled:
            self._sample()

    @torch.no_grad()
    def take_average(self) -> None:
        """Put the averaged weights, if there are any, in place of the last ones."""
        for parameter, mean in zip(self._parameters, self._mean, strict=False):
            parameter.copy_(mean)

    @torch.no_grad()
    def _sample(self) -> None:
        self._samples += 1
        wide = [each if each.dtype.itemsize >= 4 else each.float() for each in self._parameters]
        if self._mean:
            foreach.lerp_(self._mean, wide, 1 / self._samples)
        else:
            self._mean = [each.clone() for each in wide]

    def _steer(self, optimizer: Optimizer) -> None:
        scheduled: list[Any] = []

        def before(*_: Any) -> None:
            scheduled[:] = [group["lr"] for group in optimizer.param_groups]
            for group, steered in zip(optimizer.param_groups, self.groups_at(optimizer, self._steps), strict=True):
                group.update(steered)

        def after(*_: Any) -> None:
            for group, rate in zip(optimizer.param_groups, scheduled, strict=False):
                group["lr"] = rate  # Many schedulers work from the last rate.

        optimizer.register_step_pre_hook(before)
        optimizer.register_step_post_hook(after)

    def _annealed(self, step: int) -> float:
        start, end = self._tuning.cosine or (0, 0)
        # A module whose own schedule starts low may not survive a cold start.
        warmth = (step + 1) / self._phi if self._warms_up else 1
        return warmth * (1 + math.cos(math.pi * (start + (end - start) * step / self._phi))) / 2


def _peaks(scheduler: Any) -> Iterator[tuple[int, float]]:
    """By each group's id, the most that a LambdaLR makes of its rate. Alone, that rate may mean nothing."""
    for inner in inner_schedulers(scheduler):
        yield from _peaks(inner)
    for group, factor in zip(scheduler.optimizer.param_groups, getattr(scheduler, "lr_lambdas", ()), strict=False):
        factors = []
        with suppress(ArithmeticError, LookupError, ValueError):  # It may be defined only as far as it was planned.
            for step in sorted({0, *(round(1.2**each) for each in range(70))}):
                factors.append(float(factor(step)))
                if factors[-1] < max(factors):
                    break
        yield id(group), max(factors, default=1.0)


def _settings_for(group: dict[str, Any], settings: dict[str, Any], is_decayed: bool) -> dict[str, Any]:
    own = {name: each for name, each in settings.items() if name in group and (is_decayed or name != "weight_decay")}
    if "betas" in group and any(name in settings for name in _BETAS):
        own["betas"] = tuple(settings.get(name, old) for name, old in zip(_BETAS, group["betas"], strict=False))
    return own


def _check(settings: dict[str, Any], groups: list[dict[str, Any]]) -> None:
    known = {name for group in groups for name in group} - {"params", "initial_lr"}
    known |= {"lr_factor", *(_BETAS if "betas" in known else ())}
    for name in settings.keys() - known:
        raise InputError(f"method.genes.optimizer.{name}: the optimizer has no such setting. {suggest(name, known)}")
