"""Genes beside φ: settings of the optimizer, and arguments of the model and the data."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Self

from numpy.random import Generator
from pydantic import BeforeValidator, Field, model_serializer, model_validator

from lightning_ga.core.base_config import BaseConfig, Number, Positive, key_errors
from lightning_ga.core.components import is_plain
from lightning_ga.core.errors import suggest
from lightning_ga.core.records import GENE_OWNERS, Genes

Integer = Annotated[int, Field(strict=True)]
# A perturbation's standard deviation: in the logarithm, and otherwise as a share of the range.
_LOG_STEP, _LINEAR_STEP = 0.35, 0.1
_FROM_THE_FITTER = 0.75


class Distribution(BaseConfig):
    """The values that a gene may take. Exactly one field is set."""

    uniform: tuple[Number, Number] | None = None
    log: tuple[Positive, Positive] | None = None
    integer: tuple[Integer, Integer] | None = None
    choice: Annotated[list[Any], Field(min_length=1)] | None = None

    @classmethod
    def expand(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            raise ValueError(f"expected a distribution, such as {{uniform: [0, 0.5]}}; got {value!r}.")
        return value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(given := self._as_written()) != 1:
            raise ValueError("give exactly one of uniform, log, integer and choice.")
        ((kind, values),) = given.items()
        if kind != "choice" and values[0] > values[1]:
            raise key_errors({kind: f"the lower bound, {values[0]}, is above the upper one."})
        if not is_plain(values):
            raise key_errors({kind: "holds only what YAML can: numbers, text, and lists of them."})
        return self

    @model_serializer
    def _as_written(self) -> dict[str, list[Any]]:
        return {kind: list(values) for kind, values in self if values is not None}

    @property
    def extremes(self) -> tuple[Any, ...]:
        """The bounds, or all the choices."""
        return tuple(self.choice or self.uniform or self.log or self.integer or ())

    def at(self, quantile: float) -> Any:
        if self.choice:
            return self.choice[int(quantile * len(self.choice))]
        low, high = self.extremes
        if self.integer:
            return low + int(quantile * (high - low + 1))
        return self._within(low * (high / low) ** quantile if self.log else low + quantile * (high - low))

    def perturb(self, value: Any, rng: Generator) -> Any:
        if self.choice:
            others = [each for each in self.choice if each != value] or self.choice
            return others[rng.integers(len(others))]
        low, high = self.extremes
        step = rng.normal()
        if self.log:
            return self._within(value * math.exp(_LOG_STEP * step))
        step *= _LINEAR_STEP * (high - low)
        return self._within(value + (int(math.copysign(math.ceil(abs(step)), step)) if self.integer else step))

    def apart(self, a: Any, b: Any) -> float:
        """From 0 for equal values to 1 for the extremes, or for two choices."""
        if self.choice or a == b:
            return float(a != b)
        low, high = self.extremes
        return float(abs(math.log(a / b) / math.log(high / low) if self.log else (a - b) / (high - low)))

    def _within(self, value: float) -> float:
        low, high = self.extremes
        # Four digits are plenty, and keep tables readable.
        return min(max(value if self.integer else float(f"{value:.4g}"), low), high)


def _by_dotted_name(value: Any, prefix: str = "") -> Any:
    """Names may be nested, as `--set` writes them, or dotted. A gene set to null is left out."""
    if not isinstance(value, dict):
        return {} if value is None else value
    found: dict[str, Any] = {}
    for key, each in value.items():
        name = f"{prefix}{key}"
        is_group = (
            isinstance(each, dict) and each and all(part is None or isinstance(part, dict) for part in each.values())
        )
        found |= _by_dotted_name(each, f"{name}.") if is_group else {name: each}
    if prefix:
        return found
    genes = {}
    for name, each in found.items():
        owner, _, setting = name.partition(".")
        if each is not None and (owner not in GENE_OWNERS or not setting):
            raise key_errors(
                {name: f"a gene is named like optimizer.lr or model.dropout. {suggest(owner, GENE_OWNERS)}"}
            )
        genes[f"{owner}.{setting.removeprefix('init_args.')}"] = each
    return {name: each for name, each in genes.items() if each is not None}


GenePool = Annotated[dict[str, Distribution], BeforeValidator(lambda value: _by_dotted_name(value))]


def draw_genes(pool: Mapping[str, Distribution], count: int, rng: Generator) -> list[Genes]:
    """A Latin hypercube: each gene's range is cut into `count` parts, and each part is drawn once."""
    quantiles = {name: (rng.permutation(count) + rng.random(count)) / count for name in pool}
    return [{name: each.at(float(quantiles[name][index])) for name, each in pool.items()} for index in range(count)]


def cross_genes(fitter: Genes, other: Genes, rng: Generator) -> Genes:
    """Each gene comes from one of the parents, more often from the fitter."""
    return {name: (fitter if rng.random() < _FROM_THE_FITTER else other)[name] for name in fitter}


def perturb_genes(pool: Mapping[str, Distribution], genes: Genes, rate: float, rng: Generator) -> Genes:
    """Each gene changes with a chance of `rate`."""
    return {name: pool[name].perturb(value, rng) if rng.random() < rate else value for name, value in genes.items()}
