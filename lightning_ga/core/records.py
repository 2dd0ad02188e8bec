"""The frozen values that pass between methods, the manager, executors and storage."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Weights = Mapping[str, Any]
"""A state dict on the CPU. Individuals share its tensors, so they are never changed in place."""
Genes = Mapping[str, Any]
"""Values by names such as `optimizer.lr`, `model.dropout` and `data.augment`."""
GENE_OWNERS = ("optimizer", "model", "data")
GENES_KEY = "lightning_ga_genes"
"""Where a Lightning checkpoint has the model's arguments that its config lacks, named as genes are."""
ATTRIBUTES_KEY = "lightning_ga_attributes"
"""Where it has what training changed in the module besides its state dict."""
DROPPED_KEY = "lightning_ga_dropped"
"""Where it has the weights that a hook left out of its state dict, unless a new module has the same."""
LACKS_KEY = "lightning_ga_lacks"
"""Where it names what cannot be stored and changes the module's fitness."""
Inheritance = Literal["weights", "line"]
"""What a child takes over: only weights, or its leading parent's whole `Trainer.fit`, which it goes on with."""


def as_inheritance(name: Any) -> Any:
    """Whoever asks for the `optimizer` or the `schedule` gets the line, which has both."""
    return "line" if name in ("optimizer", "schedule") else name


class Transient:
    """A part of a carry that only saves a worker time. A checkpoint has None in its place."""


def without_line(carry: Mapping[str, Any]) -> dict[str, Any]:
    """The small part of a carry that scoring needs, and from which training cannot go on."""
    return {key: each for key, each in carry.items() if key not in ("line", "weights")}


def shapes_of(weights: Weights) -> dict[str, list[int]]:
    """Each entry's shape. One that is no tensor has none."""
    return {key: list(getattr(each, "shape", ())) for key, each in weights.items()}


def as_genes(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Arguments of the model, named as genes are."""
    return {f"model.{name}": value for name, value in arguments.items()}


def genes_of(owner: str, genes: Genes) -> dict[str, Any]:
    """The genes of `model`, `data` or `optimizer`, without that prefix."""
    return {name.partition(".")[2]: value for name, value in genes.items() if name.startswith(f"{owner}.")}


@dataclass(frozen=True)
class Tuning:
    """How a fine-tune departs from the module's own way of training."""

    inherit: Inheritance = "weights"
    cosine: tuple[float, float] | None = None
    """Holds each rate at the highest that the module has set so far, times this stretch of a cosine that falls from
    0 to 1. (0, 0) is a constant rate."""
    momentum: float = 0.0
    """Given to an SGD that has none."""
    average: float = 0.0
    """The result is the mean weights over this last share of the steps. The carry's `weights` are the last."""
    with_validation: bool = False
    """Whether the validation examples are trained on too. Fitness on them is then no longer held out."""
    refresh: bool = False
    """Whether running statistics are measured again afterwards, as they always are after `average`."""
    only: str | None = None
    """The name of the one submodule that trains. The rest is frozen, in eval mode."""
    length: int | None = None
    """For a new line: the steps that it may plan for, unless `trainer` gives its length."""
    branches: bool = True
    """Whether a line goes on with batches and random numbers of this individual's own, as siblings need."""
    whole: bool = False
    """Whether a new line trains to its end, however many steps that takes."""
    fall: tuple[float, float] | None = None
    """Multiplies every rate by a factor that goes linearly from the first number to the second."""
    fitness_only: bool = False
    """Whether the training and test errors, which are only for the record, are left out. The winner's never are."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "inherit", as_inheritance(self.inherit))


@dataclass(frozen=True)
class Candidate:
    """What to try: train these weights (new ones if None) for `phi` steps."""

    phi: int
    weights: Weights | None = field(default=None, repr=False)
    parents: tuple[int, ...] = ()
    operators: tuple[str, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    """What the operators did, as JSON values. Each key with no leading _ becomes a column and an MLflow parameter."""
    genes: Genes = field(default_factory=dict)
    tuning: Tuning = Tuning()
    carry: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """A parent's `carry`, of which `tuning.inherit` says what is used."""
    shares_ancestor: bool = False
    """Without weights: start from the same new ones as every other candidate that does."""
    structure: Mapping[str, Any] = field(default_factory=dict)
    """Arguments of the model that give its weights their shapes."""
    shares_batches: bool = False
    """Train on the same batches and random numbers as the others in this call of `evaluate` that do."""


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
    genes: Genes = field(default_factory=dict)
    carry: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """Its paused training, if its `Tuning` inherits the line."""
    structure: Mapping[str, Any] = field(default_factory=dict)

    @property
    def diverged(self) -> bool:
        """Whether its weights or fitness became NaN or infinite, or its genes made it fail."""
        return math.isinf(self.cost)

    @property
    def ended(self) -> bool:
        """Whether its training has ended, at its length or by early stopping. A child would start a new one."""
        return bool(self.carry.get("ended"))

    @property
    def rank_key(self) -> tuple[float, int]:
        """Sorts the best first, and the older first among equals."""
        return self.cost, self.id


def ranked(individuals: Iterable[Individual]) -> list[Individual]:
    """The fittest first."""
    return sorted(individuals, key=lambda each: each.rank_key)


@dataclass(frozen=True)
class Population:
    """A method's whole state between generations."""

    members: tuple[Individual, ...]
    memory: Mapping[str, Any] = field(default_factory=dict)
    """Whatever else the method needs later: numbers, text and tensors in lists and dicts."""
    final: bool = False
    """The method has nothing more to try, and the run ends."""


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
    status: Literal["ok", "diverged", "failed"]
    details: dict[str, Any]
    metrics: dict[str, float]
    genes: dict[str, Any] = field(default_factory=dict)
    concludes: bool = False
    """Whether the method made it in `conclude`, once the run had stopped."""

    @property
    def public_details(self) -> dict[str, Any]:
        """Those that become columns and MLflow parameters."""
        return {key: value for key, value in self.details.items() if not key.startswith("_")}


@dataclass(frozen=True)
class Generation:
    """A finished generation: its members, best first, and the run's totals so far."""

    index: int
    members: tuple[Record, ...]
    steps: int
    seconds: float
