"""Applies a job's optimizer genes and `Tuning` to whatever optimizers the module has.

Values are set for the duration of each optimizer step. So they hold under any scheduler, which never sees them.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import MethodType
from typing import Any

import numpy as np
from torch.optim import SGD, Optimizer

from lightning_ga.core.errors import InputError, suggest
from lightning_ga.core.records import genes_of
from lightning_ga.core.work import Job

_BETAS = ("beta1", "beta2")


@dataclass
class Rates:
    """What a training's own learning rates have been so far."""

    given: float = 0.0
    """That of the fastest group, as the module configured it."""
    peaks: dict[int, list[float]] = field(default_factory=dict)
    """For each optimizer, the highest rate that each of its groups has had."""

    def note(self, optimizers: Sequence[Optimizer]) -> None:
        """Take in the rates that apply to the next step."""
        for number, optimizer in enumerate(optimizers):
            now, before = [float(each.get("lr") or 0) for each in optimizer.param_groups], self.peaks.get(number, [])
            self.peaks[number] = [*map(max, zip(now, before, strict=False)), *now[len(before) :]]


class OptimizerOverrides:
    """Steers the optimizers of one fine-tune. Set `steps` to those made so far."""

    def __init__(self, optimizers: Sequence[Optimizer], job: Job, rates: Rates | None = None) -> None:
        """`rates` are those of the line so far, if the fine-tune goes on with one."""
        self.steps, self.rates = 0, rates or Rates()
        self._tuning, self._phi, self._settings = job.tuning, job.phi, genes_of("optimizer", job.genes)
        self._wrapped: dict[Optimizer, Any] = {}
        groups = [group for each in optimizers for group in each.param_groups]
        _check(self._settings, groups)
        # The module may step optimizers of its own, or they may choose their own rates.
        has_rates = bool(groups) and all(group.get("lr") is not None for group in groups)
        self._steers = has_rates and bool(self._settings or job.tuning.cosine or job.tuning.momentum)
        if has_rates and not self.rates.given:
            self.rates.given = max(float(each.get("max_lr", each.get("initial_lr", each["lr"]))) for each in groups)
        self._factor = self._settings.pop("lr_factor", 1.0)
        if "lr" in self._settings:  # The fastest group gets this rate, and the others keep their ratio to it.
            self._factor *= self._settings.pop("lr") / (self.rates.given or 1.0)
        self._has_decay = any(each.get("weight_decay") for each in groups)

    def plan(self, optimizer: Optimizer, group: dict[str, Any]) -> tuple[float, dict[str, Any]]:
        """The factor for a group's rate, and the other settings that are replaced."""
        own = {
            name: each
            for name, each in self._settings.items()
            if ("betas" if name in _BETAS else name) in group
            # Groups that are exempt from weight decay, such as biases, stay so.
            and (name != "weight_decay" or group[name] or not self._has_decay)
        }
        momentum = self._tuning.momentum
        if momentum and isinstance(optimizer, SGD) and not own.get("momentum", group["momentum"]):
            return self._factor * (1 - momentum), own | {"momentum": momentum}  # Steps as long as before.
        return self._factor, own

    def rate(self, factor: float, scheduled: Any, peak: Any, step: Any) -> Any:
        """The rate of a step that counts from 0. The last three arguments may be arrays."""
        if not self._tuning.cosine:
            return factor * scheduled
        start, end = self._tuning.cosine
        annealed = (1 + np.cos(np.pi * (start + (end - start) * step / self._phi))) / 2
        return factor * (peak * (annealed if np.ndim(annealed) else float(annealed)))

    def steered(self, optimizer: Optimizer, peaks: Sequence[float] = ()) -> list[dict[str, Any]]:
        """For each group, what is replaced in the next step."""
        replaced = []
        for number, group in enumerate(optimizer.param_groups):
            factor, own = self.plan(optimizer, group)
            if own.keys() & _BETAS:
                betas = zip(_BETAS, group["betas"], strict=False)
                own["betas"] = (*(own.pop(name, each) for name, each in betas), *group["betas"][2:])
            peak = peaks[number] if peaks else group["lr"]
            replaced.append(own | {"lr": self.rate(factor, group["lr"], peak, self.steps)})
        return replaced

    def attach(self, optimizers: Sequence[Optimizer], after_step: Callable[[], None] | None = None) -> None:
        """Steer those that are not yet. Their hooks cannot serve: a wrapper around an optimizer may have none."""
        for optimizer in optimizers:
            if optimizer not in self._wrapped and (self._steers or after_step):
                self._wrapped[optimizer] = vars(optimizer).get("step")
                vars(optimizer)["step"] = MethodType(self._steering(optimizer.step, optimizers, after_step), optimizer)

    def detach(self) -> None:
        for optimizer, step in self._wrapped.items():
            vars(optimizer).pop("step") if step is None else vars(optimizer).update(step=step)
        self._wrapped = {}

    def _steering(self, step: Any, optimizers: Sequence[Optimizer], after_step: Callable[[], None] | None) -> Any:
        @functools.wraps(step)
        def steered_step(optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
            peaks: Sequence[float] = ()
            if self._steers and self._tuning.cosine:
                self.rates.note(optimizers)
                peaks = self.rates.peaks[optimizers.index(optimizer)]
            groups = (
                list(zip(optimizer.param_groups, self.steered(optimizer, peaks), strict=True)) if self._steers else []
            )
            scheduled = [{name: group[name] for name in replaced} for group, replaced in groups]
            for group, replaced in groups:
                group.update(replaced)
            result = step(*args, **kwargs)
            for (group, _), own in zip(groups, scheduled, strict=True):
                group.update(own)
            if after_step:
                after_step()
            return result

        return steered_step


def _check(settings: dict[str, Any], groups: list[dict[str, Any]]) -> None:
    known = {name for group in groups for name in group} - {"params", "initial_lr"}
    known |= {"lr_factor", *(_BETAS if "betas" in known else ())}
    for name in settings.keys() - known:
        raise InputError(f"method.genes.optimizer.{name}: the optimizer has no such setting. {suggest(name, known)}")
