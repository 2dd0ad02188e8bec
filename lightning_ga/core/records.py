"""The frozen values that pass between methods, the manager, executors and storage."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Weights = Mapping[str, Any]
"""A state dict on the CPU. Individuals share its tensors, so they are never changed in place."""


@dataclass(frozen=True)
class Candidate:
    """What to try: train these weights (new ones if None) for `phi` steps."""

    phi: int
    weights: Weights | None = field(default=None, repr=False)
    parents: tuple[int, ...] = ()
    operators: tuple[str, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    """What the operators did, as JSON values. Each key becomes a column and an MLflow parameter."""


@dataclass(frozen=True, eq=False)
class Individual:
    """A trained and scored candidate, as a method sees it: test results are not here."""

    id: int
    generation: int
    phi: int
    fitness: float
    cost: float
    """Fitness turned so that lower is better. Infinite if training diverged."""
    weights: Weights = field(repr=False)
    """Empty if training diverged."""

    @property
    def diverged(self) -> bool:
        return math.isinf(self.cost)

    @property
    def rank_key(self) -> tuple[float, int]:
        """Sorts the best first, and the older first among equals."""
        return self.cost, self.id


@dataclass(frozen=True)
class Population:
    """A method's whole state between generations."""

    members: tuple[Individual, ...]
    memory: Mapping[str, Any] = field(default_factory=dict)
    """Whatever else the method needs later: numbers, text and tensors in lists and dicts."""


@dataclass(frozen=True)
class Record:
    """What is logged about one individual."""

    id: int
    generation: int
    parent_a: int | None
    parent_b: int | None
    operators: str
    phi: int
    steps: int
    fitness: float | None
    train_error: float | None
    test_error: float | None
    seconds: float
    status: Literal["ok", "diverged"]
    details: dict[str, Any]
    metrics: dict[str, float]


@dataclass(frozen=True)
class Generation:
    """A finished generation: its members, best first, and the run's totals so far."""

    index: int
    members: tuple[Record, ...]
    steps: int
    seconds: float
