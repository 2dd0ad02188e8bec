"""Properties of the operators beyond the paper's."""

import math
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from lightning_ga import Individual
from lightning_ga.core.settings import LayerFilter
from lightning_ga.methods import selection
from lightning_ga.methods.genes import Distribution, cross_genes, draw_genes, perturb_genes
from lightning_ga.methods.weights import crossover
from lightning_ga.methods.weights.alignment import align
from lightning_ga.methods.weights.mutation import gaussian, temperature
from lightning_ga.methods.weights.soup import greedy_soup
from lightning_ga.worker.checks.discovery import discover
from lightning_ga.worker.checks.symmetry import with_symmetries
from lightning_ga.worker.checks.tracing import trace_feeders

seeds = st.integers(0, 2**32)
POOL = {
    "model.a": Distribution(uniform=(-1, 0.33333)),
    "model.b": Distribution(log=(1e-4, 1)),
    "model.c": Distribution(integer=(0, 3)),
    "model.d": Distribution(choice=["x", None, [1, 2], 4]),
}


@given(seeds)
def test_genes_stay_within_their_distributions(seed):
    rng = np.random.default_rng(seed)
    founders = draw_genes(POOL, 4, rng)
    assert sorted(each["model.c"] for each in founders) == [0, 1, 2, 3]
    assert sorted(math.floor(math.log10(each["model.b"] * 0.9999)) for each in founders) == [-4, -3, -2, -1]
    genes = cross_genes(*founders[:2], rng)
    assert all(value in (founders[0][name], founders[1][name]) for name, value in genes.items())
    assert perturb_genes(POOL, genes, 0, rng) == genes
    for _ in range(20):
        before, genes = genes, perturb_genes(POOL, genes, 1, rng)
        assert -1 <= genes["model.a"] <= 0.33333
        assert 1e-4 <= genes["model.b"] <= 1
        assert type(genes["model.c"]) is int
        assert genes["model.c"] in range(4)
        assert before["model.d"] != genes["model.d"] in POOL["model.d"].choice


@pytest.mark.parametrize(
    ("name", "chances"),
    [
        ("rank", np.array([6, 5, 4, 3, 2, 1]) / 21),
        ("truncation", np.array([1, 1, 1, 0, 0, 0]) / 3),
        ("tournament", np.array([91, 61, 37, 19, 7, 1]) / 216),
    ],
)
def test_a_selection_draws_parents_at_its_rates(name, chances):
    ranked, rng = [Individual(id, 0, 1, id, id, {}) for id in range(6)], np.random.default_rng(0)
    pairs = [pair for _ in range(600) for pair in selection.BY_NAME[name](ranked[:1], ranked[:0:-1], rng)]
    assert len(pairs) == 3000
    assert all(a is not b for a, b in pairs)
    counts = Counter(a.id for a, _ in pairs)
    assert [counts[id] / 3000 for id in range(6)] == pytest.approx(chances, abs=0.025)


class Mixed(nn.Module):
    """A plain stretch, a residual block with one free layer, a flattened map and a softmax over units."""

    def __init__(self):
        super().__init__()
        self.first, self.norm, self.trunk = nn.Conv2d(2, 5, 1), nn.BatchNorm2d(5), nn.Conv2d(5, 4, 3, padding=1)
        self.inner, self.outer, self.last = nn.Conv2d(4, 6, 1), nn.Conv2d(6, 4, 1), nn.Conv2d(4, 3, 2)
        self.dense, self.gated, self.head = nn.Linear(12, 7), nn.Linear(7, 4), nn.Linear(2, 3)

    def forward(self, x):
        x = self.trunk(self.norm(self.first(x)).relu())
        x = self.last(x + self.outer(self.inner(x).tanh())).flatten(1)
        return self.head(nn.functional.glu(self.gated(self.dense(x).relu())))


IMAGES = torch.randn(8, 2, 3, 3, generator=torch.Generator().manual_seed(0))


def new_weights(seed):
    torch.manual_seed(seed)
    module = Mixed()
    module(IMAGES)
    return module.state_dict()


def outputs(weights):
    (module := Mixed().eval()).load_state_dict(weights)
    return module(IMAGES)


@pytest.fixture(scope="module")
def layers():
    torch.manual_seed(0)
    module = Mixed()
    with trace_feeders(module) as feeders:
        module(IMAGES)
    found = discover(module, list(module.parameters()), feeders, LayerFilter())
    return with_symmetries(module, found, lambda: module(IMAGES)[:, 0].mean())


def test_only_layers_that_can_be_reordered_are(layers):
    assert [each.name for each in layers if each.symmetry] == ["first", "inner", "last", "dense"]


@given(seed=seeds)
def test_aligning_keeps_the_function_and_comes_nearer(layers, seed):
    a, b = new_weights(seed), new_weights(seed + 1)
    aligned, _ = align(a, b, layers)
    torch.testing.assert_close(outputs(aligned), outputs(b))
    before, after = (
        sum((a[key] - each[key]).square().sum() for key in a if "running" not in key) for each in (b, aligned)
    )
    assert after < before


def test_aligning_a_layer_undoes_its_shuffle(layers):
    a = new_weights(0)
    for layer in layers:
        shuffled = layer.reordered(a, torch.randperm(layer.units))
        torch.testing.assert_close(align(a, shuffled, [layer])[0], dict(a))


@given(seed=seeds)
def test_crossovers_take_whole_units_or_the_mean(layers, seed):
    a, b, rng = new_weights(seed), new_weights(seed + 1), np.random.default_rng(seed)
    child, _ = crossover.uniform(a, b, layers, rng)
    for layer in layers:
        for unit in range(layer.units):
            assert any(all(torch.equal(child[key][unit], each[key][unit]) for key in layer.owners) for each in (a, b))
    mean, _ = crossover.average(a, b, layers, rng)
    torch.testing.assert_close(mean, {key: (a[key] + b[key]) / 2 if a[key].dim() else a[key] for key in a})


@given(seed=seeds, heat=st.sampled_from([0, 0.5]))
def test_gaussian_noise_touches_one_layers_parameters(layers, seed, heat):
    before = new_weights(seed)
    after, details = gaussian(before, layers[0], None, np.random.default_rng(seed), heat)
    changed = {key for key in before if not torch.equal(before[key], after[key])}
    assert changed == ({"first.weight", "first.bias", "norm.weight", "norm.bias"} if heat else set())
    assert 0 <= details["deviation"] <= heat


def test_the_temperature_falls_as_fitness_nears_its_ideal():
    assert [temperature(cost, 2, 0) for cost in (3, 2, 0.5, 0, -1)] == [1, 1, 0.25, 0, 1]
    assert temperature(-0.75, -0.5, -1) == 0.5  # An accuracy.


def test_the_soup_keeps_only_what_makes_it_fitter():
    template = nn.Linear(1, 1, bias=False)
    (layer,) = discover(template, [template.weight], {}, LayerFilter())

    def scored(weights):
        return Individual(0, 0, 0, 0, abs(weights["weight"].item()), weights)

    ranked = [scored({"weight": torch.tensor([[each]])}) for each in (2.0, -3.0, 8.0, 1.6)]
    soup = greedy_soup(ranked, [layer], lambda tried: [scored(each.weights) for each in tried])
    assert soup.weights["weight"].item() == pytest.approx((2 - 3 + 1.6) / 3)
