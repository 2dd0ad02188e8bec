"""The greedy soup of M. Wortsman et al., "Model soups", ICML 2022: an average that grows only while it gets fitter."""

from collections.abc import Callable, Iterable, Sequence

from lightning_ga.core.layers import Layer
from lightning_ga.core.records import Candidate, Individual, Tuning
from lightning_ga.methods.weights.alignment import align
from lightning_ga.methods.weights.crossover import towards


def greedy_soup(
    ranked: Sequence[Individual], layers: Sequence[Layer], evaluate: Callable[[Iterable[Candidate]], list[Individual]]
) -> Individual:
    """`ranked` is best first. Every average that is tried is an individual, of φ = 0."""
    soup, ingredients = ranked[0], 1
    for other in ranked[1:]:
        aligned, order = align(soup.weights, other.weights, layers)
        share = 1 / (ingredients + 1)
        weights, details = towards(soup.weights, aligned, layers, share), {"share_b": share, "_order": order}
        (tried,) = evaluate(
            [Candidate(0, weights, (soup.id, other.id), ("soup",), details, soup.genes, Tuning(refresh=True))]
        )
        if tried.cost < soup.cost:
            soup, ingredients = tried, ingredients + 1
    return soup
