"""Notices what a step does besides tensor arithmetic. A replay of its tensor operations would leave that out."""

import functools
import gc
import inspect
import io
import pickle
import random
import sys
import weakref
from collections.abc import Callable, Collection
from contextlib import suppress
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lightning_ga.compat import TRAINER_ATTRIBUTE
from lightning_ga.core import wire

_BOOKKEEPING = {*vars(nn.Module()), TRAINER_ATTRIBUTE}
# Their caches change, but not what they compute.
_LIBRARIES = {
    *("torch", "torchvision", "torchmetrics", "numpy"),
    *("lightning", "pytorch_lightning", "lightning_utilities", "lightning_ga"),
    *("transformers", "peft", "timm"),
    *sys.stdlib_module_names,
}


def run_watched[T](module: nn.Module, step: Callable[[], T], changing: Collection[Any]) -> tuple[T, bool]:
    """The step's result, and whether it surely changed no attribute, variable or generator of Python's.

    Nor may any of those hold one of `changing`, which are lists and dicts that others change between steps.
    """
    on_entry: dict[FrameType, bytes | None] = {}
    unchanged: list[bool] = []
    frozen = functools.partial(_frozen, set(map(id, changing)))

    def watch(frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            on_entry[frame] = frozen(_outer_variables(frame))
        elif event == "return" and frame in on_entry:
            unchanged.append(_same(on_entry.pop(frame), frozen(_outer_variables(frame))))

    before, profiler = frozen(_state(module)), sys.getprofile()
    collects = gc.isenabled()
    gc.disable()  # A collection may run any library's code, which is no part of the step.
    sys.setprofile(watch)
    try:
        result = step()
    finally:
        sys.setprofile(profiler)
        if collects:
            gc.enable()
    return result, all(unchanged) and _same(before, frozen(_state(module)))


def attributes_of(module: nn.Module) -> bytes | None:
    """Equal for as long as no attribute of the module or its parts changes. None if that cannot be told."""
    return _frozen(set(), _attributes(module))


def _attributes(module: nn.Module) -> Any:
    owners = [owner for each in module.modules() for owner in (each, *type(each).__mro__) if _is_users(owner)]
    return [_data({name: each for name, each in vars(owner).items() if name[:2] != "__"}) for owner in owners]


def _state(module: nn.Module) -> Any:
    tensors = [*module.parameters(), *module.buffers()]
    # A recording draws from the generator of its own device only.
    host_generator = None if all(each.is_cpu for each in tensors) else torch.get_rng_state().numpy()
    return _attributes(module), list(map(id, tensors)), random.getstate(), np.random.get_state(), host_generator


def _is_users(owner: Any) -> bool:
    return not inspect.isclass(owner) or owner.__module__.partition(".")[0] not in _LIBRARIES


def _outer_variables(frame: FrameType) -> Any:
    """The globals and enclosed variables that a function names, and what it names within modules and classes."""
    names = frame.f_code.co_names
    found = {name: frame.f_globals[name] for name in names if name in frame.f_globals}
    found |= {name: frame.f_locals[name] for name in frame.f_code.co_freevars if name in frame.f_locals}
    spaces = [
        vars(each)
        for each in found.values()
        if inspect.ismodule(each) or inspect.isclass(each) or inspect.isfunction(each)
    ]
    return _data(found), [_data({name: space[name] for name in names if name in space}) for space in spaces]


def _data(values: dict[str, Any]) -> dict[str, Any]:
    """Leaves out code, and torch modules, whose attributes are watched by themselves."""
    return {name: each for name, each in values.items() if name not in _BOOKKEEPING and not _is_code(each)}


def _is_code(value: Any) -> bool:
    if isinstance(value, functools.partial):  # It counts as a routine, but its arguments are data.
        return False
    return inspect.isroutine(value) or inspect.ismodule(value) or isinstance(value, type | property | nn.Module)


class _Pickler(wire.Pickler):
    def __init__(self, file: io.BytesIO, refused: set[int]) -> None:
        super().__init__(file)
        self._refused = refused

    def persistent_id(self, value: Any) -> int | None:
        """What is watched in another way counts only by its identity. Recurrent layers keep weak references."""
        if id(value) in self._refused:
            raise pickle.PicklingError
        return id(value) if isinstance(value, nn.Parameter | Optimizer | LRScheduler | weakref.ref) else None


def _frozen(refused: set[int], value: Any) -> bytes | None:
    """None if `value` cannot be pickled, or holds an object whose id is `refused`."""
    with suppress(Exception):
        _Pickler(buffer := io.BytesIO(), refused).dump(value)
        return buffer.getvalue()
    return None


def _same(before: bytes | None, after: bytes | None) -> bool:
    return before is not None and before == after
