"""The invariants of the methods that evolve wiring, over seeded random genomes. Fitness here is a stand-in."""

import itertools
import math
from random import Random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_ga import Context, Individual
from lightning_ga.core.settings import Fitness
from lightning_ga.methods.wiring import epnet, genomes, gnarl
from lightning_ga.methods.wiring.epnet import EPNet
from lightning_ga.methods.wiring.genomes import Innovations
from lightning_ga.methods.wiring.gnarl import GNARL
from lightning_ga.methods.wiring.graph import Graph, activate, padded
from lightning_ga.methods.wiring.maniezzo import Maniezzo
from lightning_ga.methods.wiring.neat import NEAT
from lightning_ga.methods.wiring.species import quotas

seeds = st.integers(0, 2**32)
few = settings(max_examples=12)
ROWS = torch.randn(5, 3, generator=torch.Generator().manual_seed(0))
SEQUENCES = torch.randn(5, 4, 3, generator=torch.Generator().manual_seed(0))
SEQUENCES[0, 2:] = torch.nan


def random_graph(seed, recurrent=False):
    rng = np.random.default_rng(seed)
    empty = Graph.empty(3, int(rng.integers(5)), 2, recurrent, 1.5)
    return empty.with_links(
        empty.possible() & (rng.random(empty.links.shape) < 0.6), rng.normal(size=empty.links.shape)
    )


def outputs(*graphs):
    first = graphs[0]
    inputs = SEQUENCES if first.recurrent else ROWS
    return activate(padded([each.weight for each in graphs]), inputs, 2, first.steepness, first.recurrent, False)


def by_hand(graph, example):
    neurons = [0.0] * len(graph.weight)

    def fire(row, inputs):
        return 1 / (1 + math.exp(-graph.steepness * np.dot(graph.weight[row], [1, *inputs, *neurons])))

    if not graph.recurrent:
        for row in range(len(neurons)):
            neurons[row] = fire(row, example)
    for inputs in itertools.takewhile(lambda each: not math.isnan(each[0]), example if graph.recurrent else ()):
        neurons[: graph.hidden] = [fire(row, inputs) for row in range(graph.hidden)]
        neurons[graph.hidden :] = [fire(row, inputs) for row in range(graph.hidden, len(neurons))]
    return neurons[graph.hidden :]


@given(seeds, st.booleans())
def test_graphs_of_any_sizes_are_evaluated_together_as_each_is_by_hand(seed, recurrent):
    graphs = [random_graph(seed + each, recurrent) for each in range(3)]
    expected = [[by_hand(graph, each) for each in (SEQUENCES if recurrent else ROWS).tolist()] for graph in graphs]
    torch.testing.assert_close(outputs(*graphs), torch.tensor(expected))


def generations(method, seed, count, cost=None):
    """Yields each population, and the candidates that led to it."""
    rng, ids, tried = np.random.default_rng(seed), itertools.count(), []

    def evaluate(candidates):
        born = []
        for each in candidates:
            tried.append(each)
            value = cost(each, rng) if cost else float(rng.random())
            weights = {**each.weights, "importance": rng.normal(size=each.weights["weight"].shape)}
            born.append(Individual(next(ids), 0, each.phi, value, value, weights, structure=each.structure))
        return born

    arguments = {"inputs": 3, "outputs": 2, "recurrent": False}
    context = Context(0, rng, (), Fitness(metric="sse"), evaluate, None, examples=1, arguments=arguments)
    population = None
    for _ in range(count):
        tried.clear()
        population = method.advance(population, context) if population else method.start(context)
        assert len(population.members) == method.population
        for graph in map(Graph.of, population.members):
            assert not graph.weight[~graph.links].any()
            assert not (graph.links & ~graph.possible()).any()
        yield population, list(tried)


@few
@given(seeds)
def test_neats_species_partition_it_and_its_genomes_stay_acyclic(seed):
    method = NEAT(population=24, neuron_rate=0.4, link_rate=0.7, interspecies_rate=0.2, threshold=0.8, stagnation=3)
    ends = {}
    for population, _ in generations(method, seed, 12):
        species, all_genomes = population.memory["species"], population.memory["genomes"]
        assert sorted(place for each in species for place in each["members"]) == list(range(24))
        for genome, member in zip(all_genomes, population.members, strict=True):
            assert all(ends.setdefault(number, gene[:2]) == gene[:2] for number, gene in genome.items())
            assert Graph.of(member).links.sum() == sum(gene[3] for gene in genome.values())
        a, b = all_genomes[0], all_genomes[-1]
        assert genomes.distance(a, b, 1, 2, 0.4) == pytest.approx(genomes.distance(b, a, 1, 2, 0.4))
        assert genomes.distance(a, a, 1, 2, 0.4) == 0
    assert len(species) > 1


def genes(*numbers, weight=0.0, enabled=True):
    return {number: (0, number, weight, enabled) for number in numbers}


def test_the_distance_counts_excess_and_disjoint_genes_and_weights():
    assert genomes.distance(genes(1, 2, 4), genes(1, 3, 5, 6, weight=2.0), 100, 10, 0.4) == pytest.approx(230.8)
    assert genomes.distance(genes(*range(20)), genes(*range(15)), 1, 1, 0) == 5 / 20


def test_crossover_takes_unmatched_genes_from_the_fitter_and_keeps_most_disabled():
    fitter, other = genes(*range(2000), weight=1.0), genes(*range(1000), 5000, weight=2.0, enabled=False)
    child = genomes.cross(fitter, other, Random(0))
    assert list(child) == list(fitter)
    assert all(child[each] == fitter[each] for each in range(1000, 2000))
    assert np.mean([child[each][2:] for each in range(1000)], 0) == pytest.approx([1.5, 0.25], abs=0.05)


def test_the_same_split_gets_the_same_numbers_within_a_generation():
    innovations, genome = Innovations(1, 3), {0: (1, 2, 0.7, True)}
    a, b = (genomes.split_link(genome, innovations, Random(each)) for each in range(2))
    assert a == b == {0: (1, 2, 0.7, False), 1: (1, 3, 1.0, True), 2: (3, 2, 0.7, True)}


@given(st.lists(st.floats(0, 1e6), min_size=1, max_size=20), st.integers(1, 500))
def test_quotas_total_the_population_in_proportion(merits, total):
    counts = quotas(merits, total)
    assert sum(counts) == total
    assert not sum(merits) or all(
        abs(count - total * (each / sum(merits))) <= 1 for count, each in zip(counts, merits, strict=True)
    )


@given(seeds, st.integers(1, 5))
def test_gnarls_additions_keep_the_outputs_and_its_deletions_leave_no_link(seed, count):
    graph, rng = random_graph(seed, True), np.random.default_rng(seed)
    larger = gnarl.add_links(gnarl.add_neurons(graph, count, rng), count, rng)
    assert (larger.hidden, larger.links.sum()) == (graph.hidden + count, graph.links.sum() + count)
    torch.testing.assert_close(outputs(larger), outputs(graph))
    assert gnarl.delete_links(graph, count, rng).links.sum() == max(0, graph.links.sum() - count)
    assert gnarl.delete_neurons(graph, count, rng).hidden == max(0, graph.hidden - count)
    if graph.hidden:
        unread = graph.links & (np.arange(graph.links.shape[1]) != graph.first_neuron)
        torch.testing.assert_close(outputs(graph.without_neurons(np.array([0]))), outputs(graph.with_links(unread)))
    assert np.array_equal(GNARL().perturb(graph, 0, rng).weight, graph.weight)


@few
@given(seeds, st.sampled_from([GNARL(population=7, structure_rate=0.7), Maniezzo(population=6)]))
def test_the_best_never_gets_worse(seed, method):
    best = [min(each.cost for each in population.members) for population, _ in generations(method, seed, 10)]
    assert best == sorted(best, reverse=True)


@given(seeds, st.sampled_from([(2, 5), (3, 3), (2, 8)]))
def test_every_bit_string_decodes_and_its_dormant_bits_do_nothing(seed, granularity):
    method, rng = Maniezzo(granularity=granularity), np.random.default_rng(seed)
    frame = (empty := Graph.empty(3, 2, 2)).with_links(empty.possible())
    a, b = rng.random((2, len(method.flip_rates(frame)))) < 0.5
    child = method.cross(a, b, rng)
    assert child.shape == a.shape
    assert np.count_nonzero(np.diff(method.cross(a & False, b | True, rng))) == 2
    graph, g = method.decode(child, frame)
    assert granularity[0] <= g <= granularity[1]
    slots = child[method.header_bits :].reshape(-1, granularity[1])
    slots[:, g:] ^= True
    slots[~slots[:, 0], 1:] ^= True
    assert np.array_equal(method.decode(child, frame)[0].weight, graph.weight)


def test_weight_bits_count_evenly_between_the_bounds():
    frame = (empty := Graph.empty(1, 0, 1)).with_links(empty.possible())
    string = np.array([bit == "1" for bit in "10" + "10001" + "11100"])
    graph, g = Maniezzo(weights=(-2, 5)).decode(string, frame)
    assert (g, graph.weight.tolist()) == (4, [[-2, 4, 0]])


@given(seeds, st.integers(1, 3))
def test_cell_division_keeps_the_outputs(seed, count):
    graph = random_graph(seed)
    divided = epnet.divide_neurons(graph, count, -0.4, np.random.default_rng(seed))
    assert divided.hidden == graph.hidden + count * bool(graph.hidden)
    torch.testing.assert_close(outputs(divided), outputs(graph))


@few
@given(seeds)
def test_epnet_tries_deletion_before_addition(seed):
    def cost(candidate, rng):
        return 1 + 0.001 * rng.random() + 0.1 * (candidate.operators[0].startswith("delete") and rng.random() < 0.7)

    stages, added = ["anneal", "delete_neurons", "delete_links", "add_links", "divide_neurons"], 0
    for _, tried in itertools.islice(generations(EPNet(population=4), seed, 25, cost), 1, None):
        done = [each.operators[0] for each in tried]
        assert done in (
            ["train"],
            stages[: len(done)],
            [each for each in stages if each != "delete_neurons"][: len(done)],
        )
        added += "add_links" in done
    assert added


def test_epnet_adds_important_links_more_often():
    graph, rng = Graph.empty(2, 0, 1), np.random.default_rng(0)
    added = sum(epnet.add_links(graph, np.array([[1, 9, 5, 99]]), 1, rng).links[0].astype(int) for _ in range(1200))
    assert added / 1200 == pytest.approx([1 / 6, 3 / 6, 2 / 6, 0], abs=0.04)
