"""The interface between a method and the population manager."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from numpy.random import Generator

from lightning_ga.core.budget import Budget
from lightning_ga.core.layers import Layer
from lightning_ga.core.records import Candidate, Individual, Population, Weights
from lightning_ga.core.settings import Fitness

PILOT_STEPS = 100
"""Enough to time a step."""


@dataclass(frozen=True)
class Context:
    """What a method may use during one generation."""

    generation: int
    rng: Generator
    """The only source of randomness that a method may use, or resuming would not repeat it."""
    layers: Sequence[Layer]
    fitness: Fitness
    evaluate: Callable[[Iterable[Candidate]], list[Individual]]
    """Trains and scores candidates, and returns them in the same order. May be called several times."""
    fresh: Callable[[], Weights]
    """The weights of a newly initialised network."""
    budget: Budget = field(default_factory=Budget)
    examples: int = 0
    """How many fitness is measured on."""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """The model's arguments that follow from the data, such as a neuron graph's `inputs` and `outputs`."""
    training_steps: int | None = None
    """The steps of one training, if `trainer` gives its length."""
    unfinished: Sequence[Individual] = ()
    """For `conclude`: the individuals of a generation that the budget cut short."""


@runtime_checkable
class Method(Protocol):
    """Holds settings only: all state is in the `Population`, which the checkpoint stores.

    It may also have:

    - `needs`, a `MethodRequirements`;
    - `conclude(population, context)`, which evaluates a few more once the run stops and may return another population;
    - `structure_key(individual)`, which is equal for networks of one structure, if their `structure` does not tell.
    """

    @property
    def width(self) -> int:
        """The most candidates in one call of `evaluate`. No more workers than this are started."""

    def start(self, context: Context) -> Population:
        """Make generation 0."""

    def advance(self, population: Population, context: Context) -> Population:
        """Make the next generation."""
