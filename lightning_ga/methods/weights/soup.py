"""The greedy soup of M. Wortsman et al., "Model soups", ICML 2022: an average that grows only while it gets fitter."""

from collections.abc import Callable, Iterable, Sequence

from lightning_ga.core.layers import Layer
from lightning_ga.core.records import Candidate, Individual, Tuning, shapes_of
from lightning_ga.methods.weights.alignment import align
from lightning_ga.methods.weights.crossover import towards


def greedy_soup(
    ranked: Sequence[Individual],
    layers: Sequence[Layer],
    evaluate: Callable[[Iterable[Candidate]], list[Individual]],
    fitness_only: bool = False,
) -> Individual | None:
    """`ranked` is best first. Every average that is tried is an individual, of φ = 0."""
    if not ranked or any(
        each.carry.get("as_is") for each in ranked
    ):  # An average would break what the module does to its weights.
        return None
    soup, ingredients = ranked[0], 1
    for other in ranked[1:]:
        if shapes_of(soup.weights) != shapes_of(other.weights):
            continue
        can_align = all(each.is_in(soup.weights) for each in layers)
        aligned, order = align(soup.weights, other.weights, layers) if can_align else (other.weights, {})
        share = 1 / (ingredients + 1)
        weights, details = towards(soup.weights, aligned, layers, share), {"share_b": share, "_order": order}
        parents, tuning = (soup.id, other.id), Tuning(refresh=True, fitness_only=fitness_only)
        (tried,) = evaluate([Candidate(0, weights, parents, ("soup",), details, soup.genes, tuning, soup.carry)])
        if tried.cost < soup.cost:
            soup, ingredients = tried, ingredients + 1
    return soup
