"""A line whose module is no more than its `training_step`. Its steps and its optimizer's state then tell all of it.

GPU lanes keep their lines in this form, and so did formats 1 and 2.
"""

import copy
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from lightning_ga.compat import fit_loop
from lightning_ga.worker.export import plain_items
from lightning_ga.worker.lines.line import Course, Line
from lightning_ga.worker.training.optimizers import place_of, places, step_schedulers


def summarised(course: Course, optimizers: Sequence[Optimizer]) -> dict[str, Any]:
    """The `line` entry of a carry."""
    states = [plain_items(each.state_dict().get("state", {})) for each in optimizers]
    return {"course": course.as_plain(), "kinds": list(map(_kind, optimizers)), "optimizers": states}


def load_optimizers(optimizers: Sequence[Optimizer], saved: Mapping[str, Any]) -> None:
    """Give new optimizers the saved state, unless a gene has chosen some that keep another."""
    if saved.get("kinds") == list(map(_kind, optimizers)):
        for optimizer, state in zip(optimizers, saved["optimizers"], strict=True):
            if state:
                _load_state(optimizer, state)


def catch_up(line: Line, saved: Mapping[str, Any]) -> None:
    """Bring a line that has just begun to where the summarised one is."""
    trainer, steps, size = line.trainer, saved.get("course", {}).get("steps"), line.course.size
    load_optimizers(trainer.optimizers, saved)
    for config, count in zip(trainer.lr_scheduler_configs, saved.get("scheduler_steps", ()), strict=False):
        for _ in range(0 if config.reduce_on_plateau else count):
            line.module.lr_scheduler_step(config.scheduler, None)
    if steps and size:
        for place in itertools.islice(places(size, trainer.accumulate_grad_batches), steps):
            step_schedulers(line.module, trainer.lr_scheduler_configs, place.epoch, place.last, size)
        epoch, index = place_of(steps, size, trainer.accumulate_grad_batches)
        fit_loop.set_progress(trainer, epoch, steps, index, epoch * size + index)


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
