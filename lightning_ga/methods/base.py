"""The interface between a method and the population manager."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from numpy.random import Generator

from lightning_ga.core.budget import Budget
from lightning_ga.core.layers import Layer
from lightning_ga.core.records import Candidate, Genes, Individual, Population, Weights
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
    epoch_steps: int | None = None
    has_schedule: bool = False
    """Whether the module has a learning-rate scheduler."""
    record_work: float = 0.0
    """What measuring an individual's training and test errors costs, in steps."""
    job_work: float = 0.0
    """What beginning and ending a fine-tune costs, in steps."""
    gains_from_threads: bool = False
    """Whether a line trains faster with the cores that other lines leave idle."""
    shares_loading: bool = False
    """Whether candidates that share their batches save time."""
    own_genes: Genes = field(default_factory=dict)
    """The values that the genes have in the user's own settings, where those are known."""
    shape_genes: Collection[str] = ()
    """The genes that change the weights' shapes or the validation data. They must be inherited with the weights."""
    unfinished: Sequence[Individual] = ()
    """For `conclude`: the individuals of a generation that the budget cut short."""


@runtime_checkable
class Method(Protocol):
    """Holds settings only: all state is in the `Population`, which the checkpoint stores.

    It may also have:

    - `needs`, a `MethodRequirements`;
    - `conclude(population, context)`, which evaluates a few more once the run stops and may return another population;
    - `is_done(population, context)`, which ends the run, unlike `Population.final` only until its budget grows;
    - `snapshots(population, context)`, the individuals from which an ensemble is chosen at the end;
    - `outline(context)`, a few words on what it plans;
    - `structure_key(individual)`, which is equal for networks of one structure, if their `structure` does not tell.
    """

    @property
    def width(self) -> int:
        """The most candidates in one call of `evaluate`. No more workers than this are started."""

    def start(self, context: Context) -> Population:
        """Make generation 0."""

    def advance(self, population: Population, context: Context) -> Population:
        """Make the next generation."""
