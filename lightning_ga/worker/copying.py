"""Copies a live object, such as a Trainer in the middle of `fit`, for this process or for another.

`deepcopy` and `pickle` do not serve. Both drop a module's Trainer and most of an optimizer. A closure is either not
followed, so that it goes on working on the original, or it takes a copy of every global that it names.
"""

import io
import pickle
import sys
import types
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import is_parametrized
from torch.optim import Optimizer

from lightning_ga import compat
from lightning_ga.core import wire
from lightning_ga.core.records import Transient


class Uncopyable(Exception):
    """The object holds something that only this process has, such as a lock, an open file or compiled code."""


@dataclass(frozen=True)
class Frozen(Transient):
    """An object's copy on its way to a worker."""

    pickled: bytes
    tensors: list[Tensor]


class HostTensors:
    """Copies tensors to the host, each only once however often it is asked for."""

    def __init__(self) -> None:
        self._copies: dict[Any, tuple[Tensor, Tensor]] = {}

    def __call__(self, tensor: Tensor) -> Tensor:
        if not _is_ordinary(tensor):
            return tensor.detach().to("cpu", copy=True)
        key = tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
        if key not in self._copies:  # The original is kept, so that no other tensor gets its address.
            self._copies[key] = tensor, tensor.detach().to("cpu", copy=True)
        return self._copies[key][1]


def code_within(value: Any) -> dict[str, Any]:
    """The classes, functions and globals in `value` that no import finds, by names that all workers agree on."""
    found: dict[str, Any] = {}

    class Finder(_Tolerant):
        def reducer_override(self, each: Any) -> Any:
            if isinstance(each, type | types.FunctionType) and not _is_importable(each):
                found[f"{len(found)} {each.__qualname__}"] = each
                if isinstance(each, types.FunctionType):
                    found[f"{len(found)} globals"] = each.__globals__
            return self.left_out(each) if isinstance(each, Tensor | np.ndarray) else super().reducer_override(each)

    with suppress(Exception):  # What pickling refuses stays in one process, where the rest is found by name.
        Finder(io.BytesIO()).dump(value)
    return found


def freeze(value: Any, shared: Mapping[str, Any], left_out: Iterable[Any], to_host: HostTensors) -> Frozen:
    """A copy that names the `shared` objects, and has the tensors in `left_out` without their values."""
    copier = _Copier(file := io.BytesIO(), shared, left_out, to_host)
    try:
        copier.dump(value)
    except Exception as error:
        raise Uncopyable(str(error)) from error
    return Frozen(file.getvalue(), copier.tensors)


def thaw(frozen: Frozen, shared: Mapping[str, Any], gpu: torch.device | None = None) -> Any:
    """A new copy, with this process's `shared` objects. What was on a CUDA GPU goes to `gpu`."""

    def device(name: str) -> torch.device:
        return gpu if gpu and name.startswith("cuda") else torch.device(name)

    def memory(index: int | None, size: int, on: torch.device) -> torch.UntypedStorage:
        if index is None:
            return torch.UntypedStorage(size, device=on)
        return frozen.tensors[index].to(on, copy=True).untyped_storage()

    class Thawer(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            own = {"_shared": shared.__getitem__, "_memory": memory, "_device": device}
            return own[name] if module == __name__ and name in own else super().find_class(module, name)

    return Thawer(io.BytesIO(frozen.pickled)).load()


def duplicate[T](value: T) -> T:
    """A copy for this process, which shares with `value` what cannot be copied."""
    shared: dict[str, Any] = {}

    class Duplicator(_Copier, _Tolerant):
        def left_out(self, each: Any) -> Any:
            shared[name := str(id(each))] = each
            return _shared, (name,)

        def reducer_override(self, each: Any) -> Any:
            is_local_class = isinstance(each, type) and not _is_importable(each)
            return self.left_out(each) if is_local_class else super().reducer_override(each)

        def _globals(self, function: types.FunctionType) -> Any:
            return _Call(*self.left_out(function.__globals__))

    copier = Duplicator(file := io.BytesIO(), {}, (), HostTensors())
    copier.dump(value)
    return thaw(Frozen(file.getvalue(), copier.tensors), shared)  # type: ignore[no-any-return]


class _Tolerant(wire.Pickler):
    """Gives what cannot be pickled to `left_out`."""

    def left_out(self, value: Any) -> Any:
        return int, ()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, io.IOBase) or compat.is_compiled_code(value):
            return self.left_out(value)
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented or isinstance(value, type | types.FunctionType):
            return reduced
        try:
            return NotImplemented if type(value) in self.dispatch_table else value.__reduce_ex__(5)
        except Exception:
            return self.left_out(value)


class _Call:
    """Is unpickled as the result of a call."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self._call = function, arguments

    def __reduce__(self) -> Any:
        return self._call


class _Copier(wire.Pickler):
    def __init__(self, file: Any, shared: Mapping[str, Any], left_out: Iterable[Any], to_host: HostTensors) -> None:
        super().__init__(file)
        self.tensors: list[Tensor] = []
        self._names = {id(each): name for name, each in shared.items()}
        self._left_out = {_address(each) for each in left_out if _is_ordinary(each) and _fills_its_memory(each)}
        self._memories: dict[Any, _Call] = {}
        self._to_host = to_host

    def left_out(self, value: Any) -> Any:
        raise Uncopyable(f"cannot copy a {type(value).__name__}")

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if name := self._names.get(id(value)):
            return _shared, (name,)
        if kind in weakref.ProxyTypes:
            return weakref.proxy, (value.__repr__.__self__,)
        if kind is weakref.ref and value() is not None:
            return weakref.ref, (value(),)
        if compat.is_compiled_code(value) or isinstance(value, io.IOBase):
            return self.left_out(value)
        if _is_ordinary(value):
            return self._tensor(value)
        if kind is torch.device:
            return _device, (str(value),)
        if isinstance(value, type | types.FunctionType) and _is_importable(value):
            return NotImplemented  # By name, though it be in the script.
        if kind is types.FunctionType and (scope := self._globals(value)):
            attributes = {name: getattr(value, name) for name in _OF_A_FUNCTION}
            return _function, (value.__code__, scope, value.__closure__), attributes, None, None, _set_attributes
        if kind is types.CellType:
            with suppress(ValueError):  # It is empty.
                return _cell, (), {"cell_contents": value.cell_contents}, None, None, _set_attributes
        if isinstance(value, Optimizer):
            return compat.blank_optimizer, (kind, compat.runs_step_hooks(kind)), vars(value), None, None, _set_vars
        if isinstance(value, nn.Module) and (hasattr(kind, "training_step") or is_parametrized(value)):
            return _blank, (kind,), vars(value), None, None, _set_vars
        return super().reducer_override(value)

    def _globals(self, function: types.FunctionType) -> Any:
        scope = function.__globals__
        if name := self._names.get(id(scope)):
            return _Call(_shared, (name,))
        module = sys.modules.get(scope.get("__name__", ""))
        return _Call(vars, (module,)) if module and vars(module) is scope else None

    def _tensor(self, tensor: Tensor) -> Any:
        """Views of one memory stay so."""
        address, size = _address(tensor), tensor.untyped_storage().nbytes()
        if address not in self._memories:
            index = None
            if address not in self._left_out:
                index = len(self.tensors)
                whole = tensor if _fills_its_memory(tensor) else tensor.new_empty(0).set_(tensor.untyped_storage())
                self.tensors.append(self._to_host(whole))
            self._memories[address] = _Call(_memory, (index, size, tensor.device))
        view = self._memories[address], tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
        state = vars(tensor), tensor.grad if tensor.is_leaf else None, compat.gradient_hooks(tensor)
        kind = type(tensor) is nn.Parameter, tensor.dtype, tensor.requires_grad and tensor.is_leaf
        return _tensor, (view, *kind), state, None, None, _set_tensor_state


_OF_A_FUNCTION = ("__name__", "__qualname__", "__module__", "__defaults__", "__kwdefaults__", "__dict__")


def _is_importable(code: Any) -> bool:
    with suppress(Exception):
        return code.__module__ in sys.modules and resolve_name(f"{code.__module__}:{code.__qualname__}") is code
    return False


def _is_ordinary(value: Any) -> bool:
    return (
        type(value) in (Tensor, nn.Parameter)
        and value.layout == torch.strided
        and not (value.is_quantized or value.is_nested or value.is_meta or value.is_conj())
        and value.numel() > 0
    )


def _address(tensor: Tensor) -> Any:
    return tensor.device, tensor.untyped_storage().data_ptr()


def _fills_its_memory(tensor: Tensor) -> bool:
    return tensor.nbytes == tensor.untyped_storage().nbytes() and 0 not in tensor.stride()


def _shared(name: str) -> Any:
    """`thaw` puts its own function in the place of this one, and of the next two."""


def _memory(index: int | None, size: int, on: torch.device) -> Any: ...


def _device(name: str) -> Any: ...


def _blank(kind: type) -> Any:
    return object.__new__(kind)


def _cell() -> Any:
    return types.CellType()


def _function(code: types.CodeType, scope: dict[str, Any], closure: Any) -> Any:
    return types.FunctionType(code, scope, closure=closure)


def _tensor(view: Any, is_parameter: bool, dtype: torch.dtype, requires_grad: bool) -> Tensor:
    tensor = torch.empty(0, dtype=dtype, device=view[0].device).set_(*view)
    return nn.Parameter(tensor, requires_grad) if is_parameter else tensor.requires_grad_(requires_grad)


def _set_attributes(target: Any, attributes: Mapping[str, Any]) -> None:
    for name, each in attributes.items():
        setattr(target, name, each)


def _set_vars(target: Any, attributes: Mapping[str, Any]) -> None:
    vars(target).update(attributes)


def _set_tensor_state(tensor: Tensor, state: Any) -> None:
    attributes, tensor.grad, hooks = state
    vars(tensor).update(attributes)
    for register, hook in hooks:
        getattr(tensor, register)(hook)
