"""Which of torch's kernels a tape may hold, and quicker ways to the same results for small tensors."""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from lightning_ga import compat
from lightning_ga.compat import TorchDispatchMode, tree_leaves
from lightning_ga.worker.replay import convolution
from lightning_ga.worker.replay.conditions import Unsupported

_ATEN = torch.ops.aten
_WAITS = "its step reads the values of a tensor, as .item(), a branch on a tensor and a boolean mask do"
# These read a tensor's memory without calling any kernel.
_UNSEEN_READS = {
    *("tolist", "numpy", "__array__", "__dlpack__", "__repr__", "__format__", "data_ptr", "untyped_storage"),
    *("ctc_loss", "_pack_padded_sequence", "_pad_packed_sequence", "tensor_split", "apply_", "map_"),
}
_MASK, _SLOW_TO_START, _SMALL = _ATEN.bernoulli_.float, {_ATEN.gelu.default, _ATEN.gelu_backward.default}, 2**14
_ARITHMETIC = {
    getattr(packet, overload): packet.Tensor
    for packet in (getattr(_ATEN, name + end) for name in ("add", "sub", "mul", "div") for end in ("", "_"))
    for overload in ("Tensor", "Scalar")
}


class QuickKernels(TorchDispatchMode):
    """Within this block, a step calls the kernels that its tape would, and so draws the same random numbers."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return quicker(op, args, kwargs)(*args, **kwargs or {})


def require_repeatable(op: Any, tensors: list[Tensor]) -> None:
    """Raise `Unsupported` unless the kernel, on other values in these tensors, would lead to the same next one."""
    if not all(map(_is_plain, tensors)):
        raise Unsupported("its step has sparse or other special tensors")
    if op is _ATEN.index.Tensor:
        has_fixed_shape = not any(each.dtype in (torch.bool, torch.uint8) for each in tensors[1:])
    else:
        has_fixed_shape = torch.Tag.dynamic_output_shape not in op.tags
    if not has_fixed_shape or torch.Tag.data_dependent_output in op.tags:
        raise Unsupported(_WAITS)


def _is_plain(tensor: Tensor) -> bool:
    is_special = tensor.layout != torch.strided or tensor.is_conj() or tensor.is_neg() or tensor.is_nested
    return type(tensor) in (Tensor, torch.nn.Parameter) and not is_special


class NoUnseenReads(TorchFunctionMode):
    """Raises `Unsupported` for the reads that call no kernel."""

    is_refused = True

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.is_refused and getattr(func, "__name__", "") in _UNSEEN_READS:
            raise Unsupported(_WAITS)
        return func(*args, **(kwargs or {}))


def quicker(op: Any, args: Any, kwargs: Any) -> Any:
    """These round otherwise than torch's own, or draw other random numbers."""
    if op is _MASK and not kwargs and len(args) == 2 and 0.01 <= args[1] <= 0.999:
        return _mask_maker(args[0].shape, args[1])
    if op in _SLOW_TO_START and args[0].numel() <= _SMALL:
        return functools.partial(compat.without_onednn, compat.bare(op))  # Its set-up takes longer than the work.
    if op is _ATEN.convolution.default and convolution.is_small(*args[:2], *args[3:]):
        return convolution.forward
    if op is _ATEN.convolution_backward.default and convolution.is_small(*args[1:3], *args[4:-1]):
        return convolution.backward
    return op


COMPOSED = convolution.forward, convolution.backward
"""Those of `quicker` that are made of other kernels, which a tape takes one by one."""


def _mask_maker(shape: torch.Size, chance: float) -> Callable[[Tensor, float], Tensor]:
    """Dropout's mask from 16 random bits for each element, which takes a quarter of the time."""
    bits = torch.empty(-(-shape.numel() // 4), dtype=torch.int64)
    draws = bits.view(torch.int16)[: shape.numel()].view(shape)
    threshold = torch.tensor(round(chance * 2**16) - 2**15, dtype=torch.int16)

    def make(mask: Tensor, _: float) -> Tensor:
        bits.random_(-(2**63), None)
        return torch.lt(draws, threshold, out=mask)

    return make


def quickest_call(op: Any, kernel: Any, args: Any, kwargs: Any) -> tuple[Callable[..., Any], Any, Any]:
    """A call that gives the same bits as this one, with the least work before its kernel."""
    if kernel is not op:
        return kernel, args, kwargs
    # A Python number would be made a tensor, and that converted, at every call.
    if op in _ARITHMETIC and _is_wide(args[0]) and isinstance(args[1], int | float) and len(args) == 2:
        op, args = _ARITHMETIC[op], (args[0], args[0].new_tensor(args[1]))
    elif op is compat.FOREACH_ADD.Scalar and all(_is_wide(each) and not each.dim() for each in args[0]):
        op, args = compat.FOREACH_ADD.List, (args[0], [each.new_tensor(args[1]) for each in args[0]])
    return _binding(op, args, kwargs) or compat.bare(op), args, kwargs


def _is_wide(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype in (torch.float32, torch.float64)


class _Reached(Exception):
    """Carries the kernel that a call was about to run, and its arguments."""


class _Probe(TorchDispatchMode):
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise _Reached(op, args, kwargs or {})


_bindings: dict[Any, Callable[..., Any] | None] = {}


def _binding(op: Any, args: Any, kwargs: Any) -> Callable[..., Any] | None:
    """torch's own Python function for a kernel reads its arguments faster, if it takes them in the same way."""
    key = op, tuple(map(type, args)), tuple(kwargs)
    if key not in _bindings:
        _bindings[key] = None
        for each in compat.bindings(op):
            with suppress(Exception):
                try:
                    with _Probe():
                        each(*args, **kwargs)
                except _Reached as reached:
                    if _summary(*reached.args) == _summary(op, args, kwargs):
                        _bindings[key] = each
                        break
    return _bindings[key]


def _summary(op: Any, *arguments: Any) -> list[Any]:
    return [op, *(id(each) if isinstance(each, Tensor) else each for each in tree_leaves(arguments))]
