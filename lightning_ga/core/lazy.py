"""Lets a package offer names that it imports only when they are first used."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any


def exporting(package: str, names: Mapping[str, Sequence[str]]) -> tuple[list[str], Callable[[str], Any]]:
    """The package's `__all__` and `__getattr__`, given the names in each module of lightning_ga."""
    homes = {name: module for module, exported in names.items() for name in exported}

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module '{package}' has no attribute '{name}'")
        module = importlib.import_module(f"lightning_ga.{homes[name]}")
        return module if name == homes[name] else getattr(module, name)

    return list(homes), find
