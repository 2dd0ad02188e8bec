"""A setting that names one of our operators, or the user's own."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from lightning_ga.core.components import Component
from lightning_ga.core.errors import InputError, suggest


def _validate(value: Any) -> Component | str | None:
    if isinstance(value, str) and "." not in value:
        return value.lower()
    return None if value is None else Component.model_validate(value)


NameOrCode = Annotated[
    Any,
    PlainValidator(_validate),
    PlainSerializer(lambda value: value.model_dump() if isinstance(value, Component) else value),
]


def find(setting: Component | str | None, by_name: Mapping[str, Any], key: str) -> Any:
    """The first of `by_name` is the paper's, and what null stands for."""
    if isinstance(setting, Component):
        return setting.callable(key)
    if setting is not None and setting not in by_name:
        raise InputError(f"{key}: no operator '{setting}'. {suggest(setting, by_name)} Your own needs its module.")
    return by_name[setting or next(iter(by_name))]
