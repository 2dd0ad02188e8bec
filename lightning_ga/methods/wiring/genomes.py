"""NEAT's genomes: link genes with innovation numbers, by which two genomes of any shape are aligned.

These use Python's own random generator and plain dicts, because NumPy's calls cost more than a small genome's work.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from random import Random

import numpy as np

from lightning_ga.methods.wiring.graph import Graph

Genome = dict[int, tuple[int, int, float, bool]]
"""By innovation number: from, to, weight, enabled. Node 0 is the bias; inputs, outputs and hidden nodes follow."""

_SMALL_GENOME, _DISABLE_RATE = 20, 0.75


@dataclass
class Innovations:
    """Hands out numbers. The same mutation within one generation gets the same ones."""

    next_link: int
    next_node: int
    _links: dict[tuple[int, int], int] = field(default_factory=dict)
    _splits: dict[int, int] = field(default_factory=dict)

    def link(self, source: int, target: int) -> int:
        if (source, target) not in self._links:
            self._links[source, target] = self.next_link
            self.next_link += 1
        return self._links[source, target]

    def node(self, split_link: int) -> int:
        if split_link not in self._splits:
            self._splits[split_link] = self.next_node
            self.next_node += 1
        return self._splits[split_link]


def quick(rng: np.random.Generator) -> Random:
    """A generator seeded from `rng`. Python's draws single numbers faster than NumPy's."""
    return Random(int(rng.integers(2**63)))


def distance(a: Genome, b: Genome, excess: float, disjoint: float, weight: float) -> float:
    """NEAT's compatibility distance, with these three coefficients."""
    shared, apart = 0, 0.0
    for number, gene in a.items():
        if other := b.get(number):
            shared += 1
            apart += abs(gene[2] - other[2])
    unmatched = disjoint * (len(a) + len(b) - 2 * shared)
    if excess != disjoint:
        last = min(max(a), max(b))
        unmatched += (excess - disjoint) * sum(number > last for number in (*a, *b))
    size = max(len(a), len(b))
    return unmatched / (size if size >= _SMALL_GENOME else 1) + (weight * apart / shared if shared else 0)


def is_near(a: Genome, b: Genome, coefficients: tuple[float, float, float], threshold: float) -> bool:
    """Most strangers are told by their sizes alone."""
    if max(len(a), len(b)) < _SMALL_GENOME and abs(len(a) - len(b)) * min(coefficients[:2]) >= threshold:
        return False
    return distance(a, b, *coefficients) < threshold


def cross(fitter: Genome, other: Genome, rng: Random) -> Genome:
    """The fitter parent's genes. A matching gene takes its weight from either parent."""
    child = {}
    for number, gene in fitter.items():
        match = other.get(number, gene)
        enabled = (gene[3] and match[3]) or rng.random() >= _DISABLE_RATE
        child[number] = gene[0], gene[1], (gene if rng.random() < 0.5 else match)[2], enabled
    return child


def perturb(genome: Genome, power: float, redraw_rate: float, limit: float, rng: Random) -> Genome:
    """Without a limit, weights drift until every neuron is saturated and no mutation matters."""
    draw, changed = rng.random, {}
    for number, (source, target, weight, enabled) in genome.items():
        moved = (0.0 if draw() < redraw_rate else weight) + power * (2 * draw() - 1)
        changed[number] = source, target, moved if -limit < moved < limit else math.copysign(limit, moved), enabled
    return changed


def split_link(genome: Genome, innovations: Innovations, rng: Random) -> Genome:
    """Disable a random link, and put a new neuron with two links in its place."""
    enabled = [number for number, gene in genome.items() if gene[3]]
    if not enabled:
        return genome
    source, target, weight, _ = genome[number := rng.choice(enabled)]
    node = innovations.node(number)
    into, out_of = innovations.link(source, node), innovations.link(node, target)
    return genome | {
        number: (source, target, weight, False),
        into: (source, node, 1.0, True),
        out_of: (node, target, weight, True),
    }


def add_link(
    genome: Genome, inputs: int, outputs: int, recurrent: bool, weight: float, innovations: Innovations, rng: Random
) -> Genome:
    """Disabled links count towards a cycle, because crossover may enable them again."""
    present = {gene[:2] for gene in genome.values()}
    ends, hidden = range(1 + inputs, 1 + inputs + outputs), _hidden(genome, 1 + inputs + outputs)
    sources = [*range(1 + inputs), *hidden, *(ends if recurrent else ())]
    free = [(source, target) for target in (*hidden, *ends) for source in sources if (source, target) not in present]
    rng.shuffle(free)
    for source, target in free:
        if recurrent or source not in reachable(target, present):
            return genome | {innovations.link(source, target): (source, target, weight, True)}
    return genome


def express(genome: Genome, inputs: int, outputs: int, recurrent: bool, steepness: float) -> Graph:
    """The network that a genome describes."""
    first_hidden = 1 + inputs + outputs
    hidden = _hidden(genome, first_hidden)
    if len(hidden) > 1 and not recurrent:
        before: dict[int, list[int]] = {node: [] for node in hidden}
        for source, target, _, _ in genome.values():
            if source >= first_hidden <= target:
                before[target].append(source)
        hidden = list(TopologicalSorter(before).static_order()) if any(before.values()) else hidden
    rows = {node: row for row, node in enumerate((*hidden, *range(1 + inputs, first_hidden)))}
    width = first_hidden + len(hidden)
    places, values = [], []
    for source, target, value, enabled in genome.values():
        if enabled:
            places.append(rows[target] * width + (source if source <= inputs else 1 + inputs + rows[source]))
            values.append(value)
    weight, links = np.zeros((len(rows), width), np.float32), np.zeros((len(rows), width), bool)
    weight.put(places, values)
    links.put(places, True)
    return Graph(weight, links, outputs, recurrent, steepness)


def _hidden(genome: Genome, first: int) -> list[int]:
    return sorted({gene[1] for gene in genome.values() if gene[1] >= first})


def reachable(start: int, links: Iterable[tuple[int, int]]) -> set[int]:
    """The nodes that the links lead to from `start`, itself included."""
    targets = defaultdict(list)
    for source, target in links:
        targets[source].append(target)
    found, ahead = set(), [start]
    while ahead:
        if (node := ahead.pop()) not in found:
            found.add(node)
            ahead += targets[node]
    return found
