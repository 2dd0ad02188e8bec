"""The paper's operators, as properties over seeded random settings. No Trainer is involved."""

import copy
import math
from collections import Counter

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from lightning_ga import Context, Individual, Population
from lightning_ga.core.settings import Fitness, LayerFilter
from lightning_ga.methods.weights.weight_ga import WeightGA
from lightning_ga.worker.checks.discovery import discover

seeds = st.integers(0, 2**32)
widths = st.tuples(st.integers(1, 5), st.integers(2, 6))
ERROR = Fitness(metric="error", split="train")


def network(sizes):
    return nn.Sequential(nn.Conv2d(2, sizes[0], 2), nn.Linear(3, sizes[1]))


def random_weights(sizes, generator):
    return {key: torch.randn(value.shape, generator=generator) for key, value in network(sizes).state_dict().items()}


def breed(method, seed, sizes=(3, 4), errors=None, fitness=ERROR):
    """One generation from random parents: the parents by id, the candidates, and the next population."""
    generator, rng = torch.Generator().manual_seed(seed), np.random.default_rng(seed)
    errors = errors or rng.uniform(0, 0.5, method.population).tolist()
    parents = [
        Individual(
            id,
            0,
            method.phi.draw(rng),
            error,
            fitness.cost(None if math.isnan(error) else error),
            random_weights(sizes, generator),
        )
        for id, error in enumerate(errors)
    ]
    candidates = []

    def evaluate(new):
        candidates.extend(new)
        return [Individual(100 + index, 1, each.phi, 0.6, 0.6, each.weights) for index, each in enumerate(candidates)]

    template = network(sizes)
    layers = discover(template, list(template.parameters()), {}, LayerFilter())
    context = Context(1, rng, layers, fitness, evaluate, lambda: random_weights(sizes, generator))
    before = copy.deepcopy([each.weights for each in parents])
    population = method.advance(Population(tuple(parents)), context)
    torch.testing.assert_close([each.weights for each in parents], before, rtol=0, atol=0)  # Parents are untouched.
    return parents, candidates, population


@given(seeds, widths)
def test_every_unit_of_a_child_is_its_logged_parents(seed, sizes):
    parents, children, _ = breed(WeightGA(crossover_rate=1, mutation_rate=0), seed, sizes)
    for child in children:
        a, b = (parents[id] for id in child.parents)
        for layer, units in zip("01", sizes, strict=True):
            cut = child.details["cuts"].get(layer, 1)
            assert 1 <= cut < max(units, 2)
            for key in (f"{layer}.weight", f"{layer}.bias"):
                assert torch.equal(child.weights[key], torch.cat([a.weights[key][:cut], b.weights[key][cut:]]))
        cut = child.details["phi_cut"]
        assert child.phi == max(1, int(f"{a.phi:011b}"[:cut] + f"{b.phi:011b}"[cut:], 2))


@given(seeds, widths)
def test_a_mutation_changes_one_unit_or_phi_and_nothing_else(seed, sizes):
    method = WeightGA(crossover_rate=0, mutation_rate=1, phi={"min": 100, "max": 900, "factor": 2.0})
    parents, children, _ = breed(method, seed, sizes)
    for child in children:
        (parent,) = (parents[id] for id in child.parents)
        changed = {
            (key, unit)
            for key, value in child.weights.items()
            for unit in range(len(value))
            if not torch.equal(value[unit], parent.weights[key][unit])
        }
        what = child.details["mutated"]
        if what.startswith("phi"):
            assert not changed
            assert child.phi == (2 * parent.phi if "times" in what else max(1, parent.phi ^ 1 << int(what.split()[-1])))
        else:
            layer, unit = what.rstrip("]").split("[")
            assert changed == {(f"{layer}.weight", int(unit)), (f"{layer}.bias", int(unit))}
            assert child.phi == parent.phi


@given(seeds, st.integers(1, 3000))
def test_a_constant_phi_never_changes(seed, phi):
    _, children, _ = breed(WeightGA(crossover_rate=1, mutation_rate=1, phi=phi), seed)
    assert {child.phi for child in children} == {phi}


@given(seeds, st.lists(st.sampled_from([0.1, 0.2, 0.8, 0.9, math.nan]), min_size=9, max_size=9))
def test_elites_survive_and_the_unfit_do_not_breed(seed, errors):
    errors = [*errors, 0.2]
    parents, children, population = breed(WeightGA(crossover_rate=1), seed, errors=errors)
    elites = sorted(
        (each for each in parents if not math.isnan(each.fitness)), key=lambda each: (each.fitness, each.id)
    )[:3]
    assert list(population.members[: len(elites)]) == elites
    assert len(population.members) == 10
    used = Counter(id for child in children for id in child.parents)
    for each in parents:
        if each not in elites:
            assert used[each.id] == (each.fitness <= 0.8)
    assert all(any(parents[id] in elites for id in child.parents) for child in children)


def test_the_papers_omega_is_not_applied_to_a_loss():
    _, children, _ = breed(WeightGA(crossover_rate=1), 0, errors=list(range(1, 11)), fitness=Fitness())
    assert {id for child in children for id in child.parents} >= set(range(3, 10))


def test_operators_fire_at_their_rates():
    children = [child for seed in range(150) for child in breed(WeightGA(), seed)[1]]
    rates = Counter(name for child in children for name in child.operators)
    assert abs(rates["crossover"] / len(children) - 0.8) < 0.04
    assert abs(rates["mutation"] / len(children) - 0.2) < 0.04
