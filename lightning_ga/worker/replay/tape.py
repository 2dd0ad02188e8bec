"""The CPU's counterpart of a CUDA graph: a step's kernels, written out as one flat Python function.

It has no modules, autograd, hooks or views left in it, which are most of what a small network's step costs.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any

import torch
from torch import Tensor

from lightning_ga import compat
from lightning_ga.compat import TorchDispatchMode
from lightning_ga.worker.replay.conditions import Unsupported
from lightning_ga.worker.replay.kernels import COMPOSED, quicker, quickest_call, require_repeatable

_ATEN = torch.ops.aten


@dataclass
class _Value:
    """A tensor that the step makes anew each time."""

    name: str
    like: Tensor
    last_line: int


class Tape(TorchDispatchMode):
    """Within `with tape:`, kernels run and are noted. Tensors from outside the block are read and changed in place."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: list[str] = []
        self._constants: dict[str, Any] = {}
        self._values: dict[int, _Value] = {}

    def function(self) -> Callable[[], None]:
        """What repeats the kernels."""
        for each in self._values.values():  # So that the next tensor can have its memory, which is still cached.
            self._lines[each.last_line] += f"; del {each.name}"
        body = "".join(f"\n  {each}" for each in self._lines)
        scope = {**self._constants, "bare": compat.below_autograd, "torch": torch}
        # The LSTM's kernel leaves out what its backward pass needs unless gradients are on.
        exec(_compiled(f"def replay():\n with torch.enable_grad(), bare():{body}"), scope)
        return scope["replay"]  # type: ignore[no-any-return]

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kernel, kwargs = quicker(op, args, kwargs), kwargs or {}
        if kernel in COMPOSED:
            with self:
                return kernel(*args, **kwargs)
        require_repeatable(op, given := _tensors([*args, *kwargs.values()]))
        before = _as_now(args), {name: _as_now(each) for name, each in kwargs.items()}
        known = set(map(compat.storage_id, given))
        result = kernel(*args, **kwargs)
        if op.namespace == "profiler":
            return result
        if op is _ATEN.lift_fresh.default:  # A tensor that Python has filled, and that the step may go on to change.
            op, kernel, before, known = _ATEN.clone.default, _ATEN.clone.default, ((result.clone(),), {}), set()
        made = {
            place: each
            for place, each in _places(result)
            if isinstance(each, Tensor) and compat.storage_id(each) not in known
        }
        is_view = torch.Tag.inplace_view in op.tags and op.overloadpacket is not _ATEN.resize_
        if made or (compat.changes_arguments(op) and not is_view):
            self._write(*quickest_call(op, kernel, *before), made)
        return result

    def _write(self, call: Callable[..., Any], args: Any, kwargs: Any, made: dict[str, Tensor]) -> None:
        arguments = [*map(self._source, args), *(f"{name}={self._source(each)}" for name, each in kwargs.items())]
        line, names = f"{self._constant(call)}({', '.join(arguments)})", {}
        for place, each in made.items():
            if (key := compat.storage_id(each)) not in self._values:
                self._values[key] = _Value(f"v{len(self._values)}", each.detach(), len(self._lines))
                names[place] = self._values[key].name
        if "" in names:
            line = f"{names['']} = {line}"
        elif names:
            line = "; ".join([f"all = {line}", *(f"{name} = all{place}" for place, name in names.items()), "del all"])
        self._lines.append(line)

    def _source(self, argument: Any) -> str:
        if isinstance(argument, list | tuple) and any(compat.storage_id(e) in self._values for e in _tensors(argument)):
            return f"[{', '.join(map(self._source, argument))}]"
        if not isinstance(argument, Tensor) or not (value := self._values.get(compat.storage_id(argument))):
            return self._constant(argument)
        value.last_line = len(self._lines)
        if argument.dtype != value.like.dtype:
            raise Unsupported("its step reads a tensor's bits as another type")
        if (geometry := _geometry(argument)) == _geometry(value.like):
            return value.name
        return f"{value.name}.as_strided{geometry}"

    def _constant(self, value: Any) -> str:
        self._constants[name := f"c{len(self._constants)}"] = value
        return name


@functools.lru_cache(64)
def _compiled(source: str) -> CodeType:
    """Steps that differ only in their numbers have the same source."""
    return compile(source, "<a recorded step>", "exec")


def _geometry(tensor: Tensor) -> tuple[Any, ...]:
    return tuple(tensor.shape), tensor.stride(), tensor.storage_offset()


def _as_now(values: Any) -> Any:
    """Tensors on the same memory, whose shapes stay as they are now."""
    if isinstance(values, list | tuple):
        return list(map(_as_now, values))
    return values.detach() if isinstance(values, Tensor) else values


def _tensors(values: Any) -> list[Tensor]:
    if isinstance(values, list | tuple):
        return [tensor for each in values for tensor in _tensors(each)]
    return [values] if isinstance(values, Tensor) else []


def _places(result: Any, place: str = "") -> Iterator[tuple[str, Any]]:
    """Each part of a kernel's result, after the Python that selects it."""
    if isinstance(result, list | tuple):
        return itertools.chain.from_iterable(_places(each, f"{place}[{n}]") for n, each in enumerate(result))
    return iter([(place, result)])
