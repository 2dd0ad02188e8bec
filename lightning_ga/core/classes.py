"""Turns `class_path` and `init_args`, written as for LightningCLI, into a checked factory."""

import collections.abc
import copy
import enum
import functools
import importlib
import inspect
import pkgutil
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from lightning_ga.core.errors import InputError, suggest
from lightning_ga.core.signatures import signature

# Where a name without a module, such as Adam, is looked for.
_NAMESPACES = ("torch.optim", "torch.optim.lr_scheduler", "lightning.pytorch.callbacks", "torch.nn", "lightning_ga.zoo")
_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def import_object(path: str, key: str) -> Any:
    """The object at a dotted path, or torch's, Lightning's or the zoo's of that name. `key` labels errors."""
    module_name, _, name = path.rpartition(".")
    if not module_name:
        for namespace in map(importlib.import_module, _NAMESPACES):
            if hasattr(namespace, name):
                return getattr(namespace, name)
        raise InputError(f"{key}: '{path}' needs its module, as in my_file.{name}.")
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # The module is there, and one of its own imports is not.
        package, _, missing = str(error.name).rpartition(".")
        folders = getattr(importlib.import_module(package), "__path__", []) if package else ["."]
        names = [each.name for each in pkgutil.iter_modules(folders)]
        raise InputError(
            f"{key}: no module '{error.name}' in the current folder or among the installed packages. "
            + (suggest(missing, names) if names else "")
        ) from None
    if not hasattr(module, name):
        root = module_name.partition(".")[0]
        own = getattr(module, "__all__", None) or [
            each
            for each, value in vars(module).items()
            if callable(value) and str(getattr(value, "__module__", "")).startswith(root) and each[0] != "_"
        ]
        raise InputError(f"{key}: '{module_name}' has no '{name}'. {suggest(name, own)}")
    return getattr(module, name)


def resolve(class_path: str, init_args: Mapping[str, Any], key: str, positional: int = 0) -> Callable[..., Any]:
    """Check the arguments once, and return a function that makes a new object at each call."""
    target = import_object(class_path, f"{key}.class_path")
    if not callable(target):
        raise InputError(f"{key}.class_path: '{class_path}' is not a class.")
    parameters = list(signature(target).parameters.values())[positional:]
    named = {each.name: each for each in parameters if each.kind in _NAMED}
    if not any(each.kind is each.VAR_KEYWORD for each in parameters):
        for name in init_args:
            if name not in named:
                raise InputError(f"{key}.init_args.{name}: {class_path} takes no such argument. {suggest(name, named)}")
    if missing := [name for name, each in named.items() if each.default is each.empty and name not in init_args]:
        raise InputError(f"{key}.init_args: {class_path} needs {', '.join(missing)}.")
    makers = {
        name: _maker(value, _annotation(target, named.get(name)), f"{key}.init_args.{name}")
        for name, value in init_args.items()
    }
    return lambda *args: target(*args, **{name: make() for name, make in makers.items()})


def holds_class_path(value: Any) -> bool:
    """Whether there is an object to build anywhere within `value`."""
    if isinstance(value, dict):
        return "class_path" in value or any(map(holds_class_path, value.values()))
    return isinstance(value, list) and any(map(holds_class_path, value))


def _annotation(target: Any, parameter: inspect.Parameter | None) -> Any:
    if parameter is None or parameter.annotation is parameter.empty:
        return Any
    holder = types.SimpleNamespace(__annotations__={"it": parameter.annotation})
    function = inspect.unwrap(target.__init__ if inspect.isclass(target) else target)
    try:
        return typing.get_type_hints(holder, getattr(function, "__globals__", {}))["it"]
    except NameError:  # Imported for type checkers only.
        return Any


def _options(annotation: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if is_union else (annotation,)


def _maker(value: Any, annotation: Any, key: str) -> Callable[[], Any]:
    """A function that gives the argument anew, so that no two modules share a submodule or a list."""
    options = _options(annotation)
    kinds = [typing.get_origin(each) or each for each in options]
    if isinstance(value, str) and str not in kinds and (type in kinds or collections.abc.Callable in kinds):
        return functools.partial(import_object, value, key)
    for kind in kinds:
        if isinstance(kind, enum.EnumType) and isinstance(value, str):
            if value not in kind.__members__:
                raise InputError(f"{key}: no member '{value}'. {suggest(value, kind.__members__)}")
            return functools.partial(kind.__getitem__, value)
    if isinstance(value, dict) and "class_path" in value:
        return _nested(value, options, key)
    if isinstance(value, dict) and holds_class_path(value):
        named = {name: _maker(each, Any, f"{key}.{name}") for name, each in value.items()}
        return lambda: {name: make() for name, make in named.items()}
    if holds_class_path(value):
        listed = [_maker(each, Any, f"{key}.{index}") for index, each in enumerate(value)]
        return lambda: [make() for make in listed]
    return functools.partial(copy.deepcopy, _convert(value, annotation, key))


def _nested(spec: dict[str, Any], options: tuple[Any, ...], key: str) -> Callable[[], Any]:
    target = import_object(spec["class_path"], f"{key}.class_path")
    arguments = {**(spec.get("init_args") or {}), **(spec.get("dict_kwargs") or {})}
    for option in options:
        # Callable[[Iterable], Optimizer] asks for a way to make the object, not for the object.
        if typing.get_origin(option) is collections.abc.Callable and typing.get_args(option):
            inputs, output = typing.get_args(option)
            if any(each in getattr(target, "__mro__", ()) for each in _options(output)):
                factory = resolve(spec["class_path"], arguments, key, 1 if inputs is ... else len(inputs))
                return lambda: factory
    return resolve(spec["class_path"], arguments, key)


def _convert(value: Any, annotation: Any, key: str) -> Any:
    """Make the Path, tuple or dataclass that an annotation asks for."""
    try:
        adapter = TypeAdapter(tuple[annotation], config=ConfigDict(arbitrary_types_allowed=True))
        (converted,) = adapter.validate_python((value,))
    except PydanticUserError:
        return value
    except ValidationError as error:
        # Python does not enforce annotations and many are loose, so only text for a number is refused.
        if isinstance(value, str) and set(_options(annotation)) <= {int, float, bool, type(None)}:
            raise InputError(f"{key}: {error.errors()[0]['msg']}; got '{value}'.") from None
        return value
    return value if isinstance(converted, collections.abc.Iterator) else converted
