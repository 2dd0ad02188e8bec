"""Choosing the parents."""

from collections.abc import Callable, Sequence

from numpy.random import Generator

from lightning_ga.core.records import Individual

Pair = tuple[Individual, Individual]
Selection = Callable[[Sequence[Individual], Sequence[Individual], Generator], Sequence[Pair]]
"""(elites, others, rng) -> one pair of parents for each of the others."""


def pair_with_elite(elites: Sequence[Individual], others: Sequence[Individual], rng: Generator) -> list[Pair]:
    """The paper's selection: each of the others mates with a random elite."""
    return [(other, elites[int(rng.integers(len(elites)))]) for other in others]
