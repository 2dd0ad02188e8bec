"""Pickles values that hold large tensors, and sends them through a pipe without copying their memory."""

import ctypes
import io
import pickle
import sys
from collections.abc import Callable, Sequence
from multiprocessing.reduction import ForkingPickler
from types import FunctionType
from typing import IO, Any

import cloudpickle

from lightning_ga.core.signatures import settle_annotations

Parts = Sequence[Any]
"""A pickle, and then the memory of each large tensor in it."""

_WORTH_A_PART = 2**12
_ALIGNMENT = 64  # As torch's own, on which the rounding of a matrix product may depend.


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle's, with tensors as their raw memory. torch's way is slower, and stores all that a slice is of."""

    def __init__(self, file: IO[bytes], buffer_callback: Callable[[Any], Any] | None = None) -> None:
        super().__init__(file, 5, buffer_callback=buffer_callback)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FunctionType):
            settle_annotations(value)
        torch = sys.modules.get("torch")  # Some processes do without it.
        if not (torch and type(value) is torch.Tensor and is_dense(value) and value.is_contiguous()):
            return super().reducer_override(value)
        raw = value.as_strided([value.numel()], [1]).view(torch.uint8).numpy()
        return _tensor, (pickle.PickleBuffer(raw), value.dtype, tuple(value.shape))


def is_dense(tensor: Any) -> bool:
    """Whether a tensor is no more than its values in the host's memory."""
    is_special = tensor.requires_grad or tensor.is_quantized or tensor.is_nested or tensor.is_conj() or vars(tensor)
    return bool(tensor.is_cpu and str(tensor.layout) == "torch.strided" and tensor.numel() and not is_special)


def _tensor(raw: Any, dtype: Any, shape: tuple[int, ...]) -> Any:
    import torch

    tensor = torch.frombuffer(raw, dtype=dtype).view(shape).detach()  # A view would hold on to its base.
    return tensor.clone() if tensor.data_ptr() % _ALIGNMENT else tensor


def pickled(value: Any) -> bytes:
    """`value` in one piece, for `pickle.loads`."""
    Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def let_multiprocessing_send_scripts() -> None:
    """A loader's worker cannot look up a class of the user's script that reached this process by value."""

    def reducer_override(_: Any, value: Any) -> Any:
        is_from_script = isinstance(value, type | FunctionType) and value.__module__ == "__main__"
        is_here = is_from_script and getattr(sys.modules["__main__"], value.__name__, None) is value
        return (pickle.loads, (pickled(value),)) if is_from_script and not is_here else NotImplemented

    ForkingPickler.reducer_override = reducer_override  # type: ignore[method-assign]


def dumps(value: Any) -> Parts:
    """`value` for `send`. The parts share their memory with its tensors."""
    buffers: list[pickle.PickleBuffer] = []

    def is_copied(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes >= _WORTH_A_PART:
            buffers.append(buffer)
        return buffer.raw().nbytes < _WORTH_A_PART

    Pickler(file := io.BytesIO(), is_copied).dump(value)
    return [file.getbuffer(), *(each.raw() for each in buffers)]


def loads(parts: Parts) -> Any:
    """The value that `dumps` was given."""
    return pickle.loads(parts[0], buffers=parts[1:])


def send(pipe: IO[bytes], head: Any, parts: Parts = ()) -> None:
    """`head` is any small value."""
    pickle.dump((head, list(map(len, parts))), pipe)
    pipe.writelines(parts)
    pipe.flush()


def receive(pipe: Any) -> tuple[Any, Parts]:
    """What `send` sent. Raises EOFError if the pipe closes first."""
    head, sizes = pickle.load(pipe)
    parts = []
    for size in sizes:
        block = bytearray(size + _ALIGNMENT)
        start = -ctypes.addressof(ctypes.c_char.from_buffer(block)) % _ALIGNMENT
        parts.append(memoryview(block)[start : start + size])
        if pipe.readinto(parts[-1]) != size:
            raise EOFError
    return head, parts
