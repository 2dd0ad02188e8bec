"""Reads the user's functions, whose annotations may name what only a type checker imports."""

import inspect
from collections.abc import Callable
from typing import Any


def signature(function: Callable[..., Any]) -> inspect.Signature:
    """As `inspect.signature`, with a forward reference for each annotation that cannot be evaluated."""
    try:
        return inspect.signature(function)
    except NameError:
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)


def settle_annotations(function: Callable[..., Any]) -> None:
    """Turn the function's annotations into text if they cannot be evaluated. cloudpickle evaluates them."""
    try:
        inspect.get_annotations(function)
    except NameError:
        from annotationlib import Format, get_annotations

        function.__annotations__ = get_annotations(function, format=Format.STRING)
