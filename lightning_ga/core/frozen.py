"""Weights that no training changes. The driver and each worker hold one copy, and only a mark travels between them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch

from lightning_ga.core.records import Weights
from lightning_ga.core.work import Job, Outcome


class _Mark:
    """The class itself stands for the frozen tensor of its key."""


def packed[T: (Job, Outcome)](value: T, frozen: Weights) -> T:
    """`value` without the tensors that equal those in `frozen`."""

    def pack(key: str, tensor: Any) -> Any:
        own = frozen[key]
        is_alike = torch.is_tensor(tensor) and tensor.dtype == own.dtype
        return _Mark if tensor is own or (is_alike and torch.equal(tensor, own)) else tensor

    return _changed(value, frozen, pack)


def unpacked[T: (Job, Outcome)](value: T, frozen: Weights) -> T:
    """The reverse of `packed`."""
    return _changed(value, frozen, lambda key, each: frozen[key] if each is _Mark else each)


def _changed[T: (Job, Outcome)](value: T, frozen: Weights, change: Callable[[str, Any], Any]) -> T:
    def within(holder: Mapping[str, Any], name: str) -> dict[str, Any]:
        if not (weights := holder.get(name)):
            return {}
        return {name: {key: change(key, each) if key in frozen else each for key, each in weights.items()}}

    if not frozen:
        return value
    fields: dict[str, Any] = within(vars(value), "weights") | {
        "carry": {**value.carry, **within(value.carry, "weights")}
    }
    if isinstance(value, Outcome):
        fields["checkpoint"] = {**value.checkpoint, **within(value.checkpoint, "state_dict")}
    return replace(value, **fields)
