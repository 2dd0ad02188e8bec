"""The state of live objects as numbers, text and tensors: the form in which a run folder may hold it.

A description names classes only to recognise them. It builds no object and runs no code, so it can be imposed only on
objects like those that it was made from, such as those of a newly started training.

It is a scalar, or a tuple of a kind, a type's name and some content.
"""

import functools
import hashlib
import io
import itertools
import logging
import queue
import socket
import threading
import types
import weakref
from collections import Counter, OrderedDict, deque
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader, Dataset

from lightning_ga import compat
from lightning_ga.core import wire
from lightning_ga.worker.copying import HostTensors

Description = Any

SCALARS = {type(None), bool, int, float, str, bytes, torch.dtype}
_BUILDABLE = {kind.__name__: kind for kind in (list, tuple, deque, set, dict, OrderedDict, Counter, torch.Size)}
# A worker's own data, and what belongs to its process.
_UNREAD = (
    *(DataLoader, Dataset, torch.device, weakref.ref, types.ModuleType, type),
    *(threading.Thread, threading.Condition, queue.Queue, Executor, socket.socket, io.IOBase, logging.Filterer),
)
_LONGEST_PATH = 1000  # Deeper objects would exhaust the stack.
_MISSING = object()
KEPT = "kept", "", None
"""Leaves a value as it is."""


def describe(
    value: Any,
    weights: Mapping[str, Any],
    ignored: Collection[int],
    to_host: HostTensors | None = None,
    for_training: bool = True,
) -> Description:
    """`weights` are described by their keys alone, and the objects with the `ignored` ids not at all.

    Only `for_training` does it matter which tensors have or need gradients.
    """
    keys, to_host = {id(each): key for key, each in weights.items()}, to_host or HostTensors()
    paths: dict[int, str] = {}
    alive = []  # Or a later object could get the id of an earlier one.

    def node(each: Any, path: str) -> Description:
        if (kind := type(each)) in SCALARS:
            return each
        if id(each) in ignored or _is_unread(each):
            return KEPT
        if isinstance(each, Tensor):
            flags: tuple[Any, ...] = ()
            if for_training and each.is_leaf:
                flags = each.requires_grad, None if each.grad is None else to_host(each.grad)
            if id(each) in keys:
                return "weight", keys[id(each)], flags
        if id(each) in paths and not isinstance(each, tuple):
            return "seen", paths[id(each)], None
        paths[id(each)] = path
        alive.append(each)
        if len(path) > _LONGEST_PATH or (isinstance(each, Tensor) and type(each.data) is not Tensor):
            return "opaque", kind.__name__, _fingerprint(each)
        if isinstance(each, Tensor):
            return KEPT if nn.parameter.is_lazy(each) else ("tensor", kind.__name__, (to_host(each), *flags))
        if isinstance(each, np.ndarray | np.generic) and each.dtype.kind in "biufU":
            return "array", kind.__name__, (each.tobytes(), each.dtype.str, each.shape)
        if isinstance(each, dict) and not isinstance(each, nn.Module):
            pairs = enumerate(each.items())
            return (
                "dict",
                kind.__name__,
                [(node(a, f"{path}[{n}]"), node(b, _within(path, a, n))) for n, (a, b) in pairs],
            )
        if isinstance(each, list | tuple | deque) or (kind is set and set(map(type, each)) <= SCALARS):
            items = sorted(each, key=repr) if kind is set else each
            return "list", kind.__name__, [node(item, f"{path}.{n}") for n, item in enumerate(items)]
        if (parts := _parts(each)) is not None:
            return "object", _type_name(each), {name: node(part, f"{path}.{name}") for name, part in parts.items()}
        return "opaque", kind.__name__, _fingerprint(each)

    return node(value, "")


def impose(
    description: Description, value: Any, weights: Mapping[str, Any], device: torch.device, is_as_old: bool = False
) -> list[str]:
    """Give `value` the described state as far as it can take it, and return the places where it cannot.

    If `value` has made as many steps as the described one, a generator in it is taken to be at the same place.
    """
    imposer = _Imposer(weights, device, is_as_old)
    with torch.no_grad():
        imposer.value(description, value, "")
    return imposer.misfits


class _Imposer:
    def __init__(self, weights: Mapping[str, Any], device: torch.device, is_as_old: bool) -> None:
        self.misfits: list[str] = []
        self._weights, self._device, self._is_as_old = weights, device, is_as_old
        self._found: dict[str, Any] = {}

    def value(self, node: Description, live: Any, path: str) -> Any:
        """What belongs at `path`: `live` itself, changed in place, if it can be."""
        if not isinstance(node, tuple):
            return live if type(live) is type(node) and live == node else node
        self._found[path] = live
        self._found[path] = result = getattr(self, f"_{node[0]}")(*node[1:], live, path)
        return result

    def _misfit(self, live: Any, path: str) -> Any:
        self.misfits.append(path.removeprefix("."))
        return live

    def _kept(self, name: str, content: None, live: Any, path: str) -> Any:
        return live

    def _seen(self, first: str, content: None, live: Any, path: str) -> Any:
        return self._found.get(first, live)

    def _weight(self, key: str, flags: Any, live: Any, path: str) -> Any:
        return self._flagged(self._weights[key], *flags) if key in self._weights else self._misfit(live, path)

    def _tensor(self, name: str, content: Any, live: Any, path: str) -> Any:
        saved, *flags = content
        on = live.device if isinstance(live, Tensor) else self._device if saved.dim() else saved.device
        if not (isinstance(live, Tensor) and are_equal(saved, live.detach().cpu())):
            if isinstance(live, nn.Parameter):
                live.data = (
                    torch.empty_like(live).copy_(saved) if live.shape == saved.shape else saved.to(on, copy=True)
                )
            else:  # Not in place: it may be a global of the user's.
                live = saved.to(on, copy=True)
        return self._flagged(live, *flags) if type(live).__name__ == name else self._misfit(live, path)

    def _flagged(self, tensor: Tensor, requires_grad: bool | None = None, gradient: Tensor | None = None) -> Tensor:
        if tensor.is_leaf and requires_grad is not None:
            tensor.requires_grad_(requires_grad)
            tensor.grad = None if gradient is None else gradient.to(tensor.device, copy=True)
        return tensor

    def _array(self, name: str, content: Any, live: Any, path: str) -> Any:
        array = np.frombuffer(content[0], content[1]).reshape(content[2]).copy()
        return array if name == "ndarray" else array[()]

    def _dict(self, name: str, pairs: Any, live: Any, path: str) -> Any:
        if type(live).__name__ == name:
            target = live
        elif name in _BUILDABLE:
            self._found[path] = target = _BUILDABLE[name]()
        else:
            return self._misfit(live, path)
        items, keys = {}, itertools.chain(target, itertools.repeat(_MISSING))
        for number, ((key_node, node), own_key) in enumerate(zip(pairs, keys, strict=False)):
            key = (
                own_key
                if _is_address(key_node) and _is_address(own_key)
                else self.value(key_node, _MISSING, f"{path}[{number}]")
            )
            items[key] = self.value(node, target.get(key, _MISSING), _within(path, key, number))
        if any(each is _MISSING for each in (*items, *items.values())):
            return self._misfit(live, path)
        target.clear()
        for key, each in items.items():
            target[key] = each
        return target

    def _list(self, name: str, nodes: Any, live: Any, path: str) -> Any:
        is_alike = type(live).__name__ == name
        before = list(live) if is_alike else []
        before += [_MISSING] * (len(nodes) - len(before))
        items = [
            self.value(node, each, f"{path}.{n}") for n, (node, each) in enumerate(zip(nodes, before, strict=False))
        ]
        if any(each is _MISSING for each in items) or not (is_alike or name in _BUILDABLE):
            return self._misfit(live, path)
        if not is_alike:
            return _BUILDABLE[name](items)
        if isinstance(live, tuple):
            is_same = len(items) == len(live) and all(a is b for a, b in zip(items, live, strict=True))
            return live if is_same else type(live)(*items) if hasattr(live, "_fields") else type(live)(items)
        live.clear()
        (live.update if isinstance(live, set) else live.extend)(items)
        return live

    def _object(self, name: str, nodes: Any, live: Any, path: str) -> Any:
        if (parts := _parts(live)) is None or _type_name(live) != name:
            return self._misfit(live, path)
        for key, node in nodes.items():
            before = parts.get(key, _MISSING)
            if (after := self.value(node, before, f"{path}.{key}")) is before:
                continue
            if isinstance(live, types.FunctionType):
                _cells(live)[key].cell_contents = after
            elif key == "hooks()" or isinstance(live, functools.partial | types.MethodType):
                self._misfit(live, f"{path}.{key}")
            else:
                vars(live)[key] = after
        return live

    def _opaque(self, name: str, fingerprint: str | None, live: Any, path: str) -> Any:
        fits = type(live).__name__ == name and (
            self._is_as_old if fingerprint is None else _fingerprint(live) == fingerprint
        )
        return live if fits else self._misfit(live, path)


def _within(path: str, key: Any, number: int) -> str:
    return f"{path}.{key}" if type(key) in SCALARS and not _is_address(key) else f"{path}.{number}"


def _is_address(key: Any) -> bool:
    """Whether a key may be an object's `id`, which differs in each process."""
    return type(key) is int and key > 2**40 and key % 16 == 0


def _is_unread(value: Any) -> bool:
    return type(value) in weakref.ProxyTypes or isinstance(value, _UNREAD) or compat.is_compiled_code(value)


def _parts(value: Any) -> dict[str, Any] | None:
    """What holds an object's state, or None if that cannot be seen."""
    kind: Any = type(value)
    if isinstance(value, nn.Module | Optimizer):
        attributes, hooks = compat.attributes_and_hooks(value)
        return {**attributes, "hooks()": hooks} if hooks else attributes
    if kind is types.FunctionType:
        cells = _cells(value)
        return {name: each.cell_contents for name, each in cells.items() if not repr(each).endswith("empty>")}
    if kind is types.MethodType:
        return {"self": value.__self__}
    if kind is functools.partial:
        return {"function": value.func, "arguments": value.args, "keywords": value.keywords}
    is_ordinary = kind.__reduce__ is object.__reduce__ and kind.__reduce_ex__ is object.__reduce_ex__
    is_python = all(each.__flags__ & 512 for each in kind.__mro__[:-1])  # Py_TPFLAGS_HEAPTYPE
    is_open = is_ordinary and is_python and not isinstance(value, Iterator) and hasattr(value, "__dict__")
    return vars(value) if is_open or kind is types.SimpleNamespace else None


def _cells(function: types.FunctionType) -> dict[str, types.CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def _type_name(value: Any) -> str:
    if isinstance(value, types.FunctionType | types.MethodType):
        return value.__name__
    if isinstance(value, Optimizer):  # These decide which state it keeps.
        switches = [name for name in ("amsgrad", "centered", "momentum") if vars(value).get("defaults", {}).get(name)]
        return " ".join([type(value).__name__, *switches])
    hooks = len(compat.attributes_and_hooks(value)[1]) if isinstance(value, nn.Module) else 0
    return type(value).__name__ + f" with {hooks} hooks" * bool(hooks)


def _fingerprint(value: Any) -> str | None:
    """None for an iterator that hides its place. Whatever else cannot be pickled, such as a lock, has no state."""
    with suppress(Exception):
        return hashlib.sha256(wire.pickled(value)).hexdigest()
    return None if isinstance(value, types.GeneratorType) else ""


def are_equal(a: Any, b: Any) -> bool:
    """Whether two descriptions, or tensors, are the same."""
    if type(a) is not type(b):
        return False
    if isinstance(a, Tensor):
        return (a.dtype, a.layout) == (b.dtype, b.layout) and torch.equal(a.to_dense(), b.to_dense())
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(are_equal(each, b[key]) for key, each in a.items())
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(are_equal(*each) for each in zip(a, b, strict=True))
    return bool(a == b)
