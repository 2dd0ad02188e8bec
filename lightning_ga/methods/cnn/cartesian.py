"""Cartesian genetic programming: a fixed grid of genes, of which only the output's ancestors are expressed."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from lightning_ga.methods.cnn.blocks import IMAGE, MERGES, Block

Chromosome = NDArray[np.int64]
"""A row for each node, column by column, and a last one for the output: its function and two inputs.

Input 0 is the image, and n the nth node. The output uses only its first input.
"""


@dataclass(frozen=True)
class Grid:
    """The shape that all genomes of one search have."""

    rows: int
    columns: int
    reach: int
    """How many columns back a node may read. The image stands before the first."""
    functions: Sequence[Mapping[str, Any]]
    """Blocks, without their inputs."""

    def draw(self, rng: Generator) -> Chromosome:
        return rng.integers(*self._bounds)

    def mutate(self, genes: Chromosome, rate: float, rng: Generator) -> Chromosome:
        """Each gene takes another of its values with probability `rate`."""
        low, high = self._bounds
        other = low + (genes - low + rng.integers(1, np.maximum(2, high - low))) % (high - low)
        return np.where(rng.random(genes.shape) < rate, other, genes)

    def drift(self, genes: Chromosome, rate: float, rng: Generator) -> Chromosome:
        """A neutral mutation: only inactive nodes change."""
        drifted, kept = self.mutate(genes, rate, rng), [*(each - 1 for each in self.active(genes)), -1]
        drifted[kept] = genes[kept]
        return drifted

    def active(self, genes: Chromosome) -> dict[int, list[int]]:
        """The inputs of each node on which the output depends."""
        found, ahead = {}, [self.output(genes)]
        while ahead:
            if (node := ahead.pop()) != IMAGE and node not in found:
                function, *inputs = genes[node - 1].tolist()
                found[node] = inputs if self.functions[function]["op"] in MERGES else inputs[:1]
                ahead += found[node]
        return found

    def blocks(self, genes: Chromosome) -> dict[int, Block]:
        active = self.active(genes).items()
        return {node: Block(**self.functions[genes[node - 1, 0]], inputs=inputs) for node, inputs in active}

    @staticmethod
    def output(genes: Chromosome) -> int:
        return int(genes[-1, 1])

    @functools.cached_property
    def _bounds(self) -> tuple[Chromosome, Chromosome]:
        """Each gene's lowest value, and one above its highest."""
        column = np.arange(self.rows * self.columns + 1) // self.rows
        first = np.where(column < self.reach, IMAGE, 1 + (column - self.reach) * self.rows)
        end = 1 + column * self.rows
        return np.column_stack([0 * first, first, first]), np.column_stack([0 * end + len(self.functions), end, end])
