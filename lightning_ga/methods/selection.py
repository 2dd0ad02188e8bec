"""Choosing the parents."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from lightning_ga.core.records import Individual, ranked

Pair = tuple[Individual, Individual]
Selection = Callable[[Sequence[Individual], Sequence[Individual], Generator], Sequence[Pair]]
"""(elites, others, rng) -> one pair of parents for each of the others."""


def pair_with_elite(elites: Sequence[Individual], others: Sequence[Individual], rng: Generator) -> list[Pair]:
    """The paper's selection: each of the others mates with a random elite."""
    return [(other, elites[int(rng.integers(len(elites)))]) for other in others]


def by_rank(elites: Sequence[Individual], others: Sequence[Individual], rng: Generator) -> list[Pair]:
    """Of M individuals, the one of rank j from 0 is drawn in proportion to M − j."""
    pool = _pool(elites, others)
    return _pairs(pool, rank_chances(len(pool)), len(others), rng)


def by_truncation(elites: Sequence[Individual], others: Sequence[Individual], rng: Generator) -> list[Pair]:
    """Only the better half breeds, and at least two."""
    pool = _pool(elites, others)[: max(2, (len(elites) + len(others)) // 2)]
    return _pairs(pool, np.full(len(pool), 1 / len(pool)), len(others), rng)


def by_tournament(
    elites: Sequence[Individual], others: Sequence[Individual], rng: Generator, size: int = 3
) -> list[Pair]:
    """A parent is the best of `size` individuals drawn with replacement."""
    pool = _pool(elites, others)
    none_better = (np.arange(len(pool), -1, -1) / len(pool)) ** size
    return _pairs(pool, -np.diff(none_better), len(others), rng)


def rank_chances(count: int) -> NDArray[np.float64]:
    """Probabilities that fall linearly from the first rank to the last."""
    return np.arange(count, 0, -1) / (count * (count + 1) / 2)


def _pool(elites: Sequence[Individual], others: Sequence[Individual]) -> list[Individual]:
    """Each once, though an elite may stand in for several that were culled."""
    return ranked({*elites, *others})


def _pairs(pool: Sequence[Individual], chances: NDArray[np.float64], count: int, rng: Generator) -> list[Pair]:
    drawn = (rng.choice(len(pool), 2, replace=len(pool) < 2, p=chances).tolist() for _ in range(count))
    return [(pool[a], pool[b]) for a, b in drawn]


BY_NAME: dict[str, Selection] = {
    "elite": pair_with_elite,
    "rank": by_rank,
    "truncation": by_truncation,
    "tournament": by_tournament,
}
