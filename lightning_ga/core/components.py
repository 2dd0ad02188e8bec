"""A setting that names a piece of the user's code: by import path, or as a Python object."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeGuard

from pydantic import Field, model_serializer, model_validator

from lightning_ga.core.base_config import BaseConfig
from lightning_ga.core.classes import import_object, resolve
from lightning_ga.core.errors import InputError, suggest
from lightning_ga.core.nested import with_value
from lightning_ga.core.signatures import signature


def is_plain(value: Any) -> bool:
    """Whether YAML holds `value` exactly."""
    if type(value) is dict:
        return all(type(key) is str and is_plain(each) for key, each in value.items())
    if type(value) is list:
        return all(map(is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


def _import_path(value: Any) -> str | None:
    """The path by which another process finds this class, if there is one."""
    if not inspect.isclass(value) or value.__module__ == "__main__":
        return None
    module, name = value.__module__, value.__qualname__
    return f"{module}.{name}" if getattr(sys.modules.get(module), name, None) is value else None


def _is_factory(value: Any) -> TypeGuard[Callable[..., Any]]:
    return inspect.isclass(value) or inspect.isroutine(value) or type(value) is functools.partial


class Component(BaseConfig):
    """A `class_path` with its `init_args`, or an object that was passed in Python."""

    class_path: str | None = None
    init_args: dict[str, Any] = Field(default_factory=dict)
    python_object: str | None = None
    """The name of an object that was passed in Python, and so cannot be rebuilt from a file."""
    value: Any = Field(default=None, repr=False)

    @classmethod
    def expand(cls, value: Any) -> Any:
        if isinstance(value, str):
            return {"class_path": value}
        if isinstance(value, dict):
            arguments = value.get("init_args") or {}
            if isinstance(arguments, dict):
                arguments = {**arguments, **(value.get("dict_kwargs") or {})}
            return {key: each for key, each in value.items() if key != "dict_kwargs"} | {"init_args": arguments}
        target, arguments = value, {}
        if isinstance(value, functools.partial) and not value.args and is_plain(value.keywords):
            target, arguments = value.func, value.keywords
        if path := _import_path(target):
            return {"class_path": path, "init_args": arguments}
        if is_plain(value):
            raise ValueError("expected {class_path: ..., init_args: ...}.")
        return {"python_object": getattr(target, "__name__", type(target).__name__), "value": value}

    @classmethod
    def explain_unknown(cls, key: str) -> str:
        return f"unknown key; arguments go under init_args. {suggest(key, ['class_path', 'init_args'])}"

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.class_path or self.python_object):
            raise ValueError("class_path is missing.")
        if not is_plain(self.init_args):
            raise ValueError("init_args holds only what YAML can. To give objects, pass a function that builds it.")
        return self

    @model_serializer
    def _as_written(self) -> dict[str, Any]:
        if self.class_path:
            return {"class_path": self.class_path, "init_args": self.init_args}
        return {"python_object": self.python_object}

    @property
    def name(self) -> str:
        return (self.class_path or self.python_object or "").rpartition(".")[2]

    def with_arguments(self, arguments: Mapping[str, Any], key: str) -> Self:
        """The same code with other arguments, whose names may be dotted."""
        if not arguments:
            return self
        if self.class_path:
            merged = self.init_args
            for name, value in arguments.items():
                merged = with_value(merged, name, value)
            return self.model_copy(update={"init_args": merged})
        if not _is_factory(self.value):
            raise InputError(f"{key}: an object is already built and takes no arguments. Pass its class or a function.")
        try:
            signature(self.value).bind_partial(**arguments)
        except TypeError as error:
            raise InputError(f"{key}: {self.python_object} {error}.") from None
        return self.model_copy(update={"value": functools.partial(self.value, **arguments)})

    def factory(self, key: str, positional: int = 0) -> Callable[..., Any]:
        """A function that makes the object from `positional` leading arguments. `key` labels errors."""
        if self.class_path:
            return resolve(self.class_path, self.init_args, key, positional)
        if self.value is None:
            raise InputError(
                f"{key}: '{self.python_object}' was passed as a Python object, which a file cannot hold. "
                f"Pass it again from Python, to lightning_ga.resume or load, as {key.split('.')[0]}=..."
            )
        if _is_factory(self.value):
            return self.value
        return self.value if positional else lambda: self.value

    def build(self, key: str) -> Any:
        return self.factory(key)()

    def callable(self, key: str) -> Any:
        """The function that this names, with `init_args` bound, or an instance of the class that it names."""
        target = import_object(self.class_path, f"{key}.class_path") if self.class_path else self.value
        if target is None or inspect.isclass(target):
            return self.build(key)
        return functools.partial(target, **self.init_args)
