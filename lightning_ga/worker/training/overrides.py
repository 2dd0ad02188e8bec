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
    given_each: list[float] = field(default_factory=list)
    """`given`, for each optimizer by itself."""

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
        self._tuning, self._phi, self._optimizers = job.tuning, max(1, job.phi), optimizers
        self._genes = genes_of("optimizer", job.genes)
        self._wrapped: dict[Optimizer, Any] = {}
        groups = [group for each in optimizers for group in each.param_groups]
        _check(self._genes, optimizers)
        # The module may step optimizers of its own, or they may choose their own rates.
        has_rates = bool(groups) and all(group.get("lr") is not None for group in groups)
        self._steers = has_rates and bool(self._genes or job.tuning.cosine or job.tuning.fall or job.tuning.momentum)
        if has_rates and not self.rates.given:
            self.rates.given = fastest_rate(groups)
        if has_rates and not self.rates.given_each:
            self.rates.given_each = [fastest_rate(each.param_groups) for each in optimizers]
        self._has_decay = any(each.get("weight_decay") for each in groups)

    def plan(self, optimizer: Optimizer, group: dict[str, Any]) -> tuple[float, dict[str, Any]]:
        """The factor for a group's rate, and the other settings that are replaced."""
        number = self._optimizers.index(optimizer)
        its_own = genes_of(str(number), self._genes)
        settings = {name: each for name, each in self._genes.items() if "." not in name} | its_own
        factor = self._genes.get("lr_factor", 1.0) * its_own.get("lr_factor", 1.0)
        if "lr" in settings:  # The fastest group gets this rate, and the others keep their ratio to it.
            factor *= settings.pop("lr") / (
                (self.rates.given_each[number] if "lr" in its_own else self.rates.given) or 1
            )
        own = {
            name: each
            for name, each in settings.items()
            if ("betas" if name in _BETAS else name) in group
            # Groups that are exempt from weight decay, such as biases, stay so.
            and (name != "weight_decay" or group[name] or not self._has_decay)
        }
        momentum = self._tuning.momentum
        if momentum and isinstance(optimizer, SGD) and not own.get("momentum", group["momentum"]):
            return factor * (1 - momentum), own | {"momentum": momentum}  # Steps as long as before.
        return factor, own

    def rate(self, factor: float, scheduled: Any, peak: Any, step: Any) -> Any:
        """The rate of a step that counts from 0. The last three arguments may be arrays."""
        if fall := self._tuning.fall:
            factor = factor * (fall[0] + (fall[1] - fall[0]) * step / self._phi)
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


def fastest_rate(groups: Sequence[dict[str, Any]]) -> float:
    """The highest rate that the module has configured for these groups, whatever a scheduler has made of it."""
    return max((float(each.get("max_lr", each.get("initial_lr", each["lr"]))) for each in groups), default=0.0)


def _check(genes: dict[str, Any], optimizers: Sequence[Optimizer]) -> None:
    for gene in genes:
        number, _, name = gene.rpartition(".")
        chosen = [each for place, each in enumerate(optimizers) if number in ("", str(place))]
        if number and not chosen:
            raise InputError(
                f"method.genes.optimizer.{gene}: the module has no optimizer {number}. It has {len(optimizers)}, "
                "counted from 0."
            )
        known = {key for each in chosen for group in each.param_groups for key in group} - {"params", "initial_lr"}
        known |= {"lr_factor", *(_BETAS if "betas" in known else ())}
        if name not in known:
            raise InputError(
                f"method.genes.optimizer.{gene}: the optimizer has no such setting. {suggest(name, known)} "
                "A gene for one choice of optimizer needs `when`."
            )
