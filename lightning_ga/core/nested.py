"""Nested settings as dotted keys."""

from collections.abc import Mapping
from typing import Any


def with_value(settings: Mapping[str, Any], dotted: str, value: Any) -> dict[str, Any]:
    """A copy of `settings` in which the dotted key has this value."""
    key, _, rest = dotted.partition(".")
    return {**settings, key: with_value(settings.get(key) or {}, rest, value) if rest else value}


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """From nested dicts to one dict with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat
