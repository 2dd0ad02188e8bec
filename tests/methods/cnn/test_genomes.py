"""The invariants of the genomes whose genes are layers."""

import itertools
import math
from random import Random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from lightning_ga.methods.cnn import layer_graphs
from lightning_ga.methods.cnn.blocks import Architecture, Block
from lightning_ga.methods.cnn.cgp_cnn import CGPCNN
from lightning_ga.methods.cnn.codeepneat import CoDeepNEAT, judge
from lightning_ga.methods.programs import edits as program_edits
from lightning_ga.methods.programs.cooperative import Cooperative
from lightning_ga.methods.programs.edits import EDITS, Tuned
from lightning_ga.methods.programs.program import Program
from lightning_ga.methods.wiring.genomes import Innovations
from lightning_ga.zoo import BlockGraph, ProgramChain

rngs = st.integers(0, 2**32).map(np.random.default_rng)
images = st.tuples(st.integers(1, 3), st.integers(1, 15), st.integers(1, 15))
grids = st.builds(
    lambda rows, columns, reach: CGPCNN(rows=rows, columns=columns, reach=reach, filters=(2, 5)).grid,
    *(st.integers(1, each) for each in (3, 10, 4)),
)


def expressed(grid, genes, image=(1, 8, 8)):
    return Architecture.ending_at(grid.output(genes), grid.blocks(genes), image, 4)


def assert_builds_as_foretold(network):
    module = BlockGraph(**network.structure, shape=network.image, classes=network.classes)
    with FlopCounterMode(display=False) as counter:
        logits = module(torch.randn(1, *network.image))  # Even one image, in training mode.
    assert logits.shape == (1, network.classes)
    assert sum(each.numel() for each in module.parameters()) == network.parameters
    assert counter.get_total_flops() == 2 * network.multiplications
    logits.square().sum().backward()
    assert all(each.grad.isfinite().all() for each in module.parameters())


@given(grids, images, rngs)
def test_every_grid_builds_with_the_size_that_was_foretold(grid, image, rng):
    genes = grid.mutate(grid.draw(rng), 0.5, rng)
    for node, (_, *inputs) in enumerate(genes):
        column = node // grid.rows
        assert all(
            0 < column - (each - 1) // grid.rows <= grid.reach or each == 0 <= column < grid.reach for each in inputs
        )
    assert_builds_as_foretold(expressed(grid, genes, image))


@given(grids, rngs)
def test_a_neutral_mutation_keeps_the_network(grid, rng):
    genes = grid.draw(rng)
    drifted = grid.drift(genes, 1.0, rng)
    assert expressed(grid, drifted) == expressed(grid, genes)
    assert (drifted != genes).any(1).sum() == grid.rows * grid.columns - len(grid.active(genes))


def test_the_share_of_mutated_genes_is_the_rate():
    grid, rng = CGPCNN().grid, np.random.default_rng(0)
    genes = grid.draw(rng)[5:]  # The first column can read only the image.
    whole = np.vstack([grid.draw(rng)[:5], genes])
    assert np.mean([grid.mutate(whole, 0.05, rng)[5:] != genes for _ in range(100)]) == pytest.approx(0.05, rel=0.1)


def test_an_architecture_does_not_depend_on_numbering_or_on_idle_blocks():
    small, large = ({"op": "conv", "inputs": [0], "filters": each, "kernel": 3} for each in (2, 4))

    def network(blocks):
        return Architecture.ending_at(max(blocks), {key: Block(**each) for key, each in blocks.items()}, (1, 1, 1), 2)

    plain = network({1: small, 2: large, 3: {"op": "sum", "inputs": [1, 2]}})
    idle = {8: {"op": "max_pool", "inputs": [7]}, 9: {"op": "dropout", "inputs": [8]}}
    assert network({2: small, 4: large, 5: small, 7: {"op": "sum", "inputs": [4, 5]}, **idle}) == plain
    shared, twins = (network({1: small, 2: small, 3: {"op": "concat", "inputs": [1, each]}}) for each in (1, 2))
    assert shared != twins


def test_merges_pool_the_larger_map_and_a_sum_pads_channels():
    blocks = [{"op": "avg_pool", "inputs": [0]}, {"op": "concat", "inputs": [0, 1]}, {"op": "sum", "inputs": [2, 0]}]
    module = BlockGraph(blocks, (1, 2, 2), 2)
    module.dense = torch.nn.Identity()
    assert module(torch.tensor([[[[1.0, 2.0], [3.0, 6.0]]]])).tolist() == [[6 + 6, 3]]


def evolved(space, rng, rounds=4):
    graphs, innovations = space.minimal(4, rng), Innovations(*layer_graphs.FIRST_INNOVATIONS)
    for _ in range(rounds):
        innovations = Innovations(innovations.next_link, innovations.next_node)
        crossed = [layer_graphs.cross(a, b, Random(int(rng.integers(99)))) for a, b in itertools.pairwise(graphs * 2)]
        grow = [(space.add_node, space.add_link)[each] for each in rng.integers(2, size=4)]
        graphs = [space.perturb(g(each, innovations, rng), 0.5, rng) for g, each in zip(grow, crossed, strict=False)]
    return graphs


@given(images, rngs)
def test_any_assembly_builds_and_its_pointers_resolve(image, rng):
    method = CoDeepNEAT(filters=(1, 3))
    modules = dict(zip((3, 5, 8, 9), evolved(method._module_space, rng, 2), strict=True))
    blueprint, other, *_ = evolved(method._blueprint_space([3, 4, 5, 6]), rng)
    space = method._blueprint_space([*modules])
    assert space.distance(blueprint, other) == pytest.approx(space.distance(other, blueprint))
    assert space.distance(other, other) == 0
    repaired = space.repaired(blueprint, rng)
    for number, node in blueprint["nodes"].items():
        assert repaired["nodes"][number]["module"] in ([node["module"]] if node["module"] in modules else modules)
    assert layer_graphs.wiring(repaired["links"])
    assert_builds_as_foretold(layer_graphs.assemble(repaired, modules, image, 4))


def test_a_module_is_repeated_wherever_the_blueprint_points_at_its_species():
    method, rng = CoDeepNEAT(filters=7, kernels=3, dropout=0), np.random.default_rng(0)
    space = method._blueprint_space([0])
    blueprint = space.add_node(space.minimal(1, rng)[0], Innovations(*layer_graphs.FIRST_INNOVATIONS), rng)
    network = layer_graphs.assemble(blueprint, {0: method._module_space.minimal(1, rng)[0]}, (1, 1, 1), 2)
    assert str(network) == "conv 7 3x3 (0); conv 7 3x3 (1); dense"


def test_credit_is_the_mean_over_the_networks_that_hold_a_genome():
    groups = [{"members": each, "best": math.inf, "stagnant": 0} for each in ([0, 1, 2], [3], [4])]
    results = [(10, 0.2), (11, 0.6), (12, 0.1), (13, math.inf)]
    parts = [(0, 3), (0,), (1,), (3,)]
    pool = judge({"genomes": [{}] * 5, "species": groups}, parts, results, np.random.default_rng(0))
    # 2 is unused and takes its species' mean. 3 was in a network that failed. Nobody in the species of 4 was used.
    assert pool["costs"] == pytest.approx([0.4, 0.1, 0.25, 0.4, 0.3])
    assert pool["networks"] == [10, 12, None, 10, None]
    assert pool["species"][0]["members"] == [1, 2, 0]


def outputs_of(tuned, maps):
    program = tuned.program
    head = Program(inputs=4 * program.outputs, outputs=2, activations=["identity"] * 2, links=[])
    chain = [program, head] if program.convolutional else [program]
    module = ProgramChain([each.model_dump() for each in chain], maps.shape[1:], 2).programs[0]
    module.load_state_dict({key: torch.from_numpy(each) for key, each in tuned.tensors().items()})
    return module(maps)


@given(st.booleans(), rngs)
def test_edits_keep_a_program_valid_and_growth_keeps_its_outputs(convolutional, rng):
    maps = torch.from_numpy(rng.normal(size=(3, 2, 4, 4))).float()
    program = Cooperative()._founder(2 if convolutional else 32, 2, convolutional, not convolutional, rng)
    weight = rng.normal(size=(len(program.links), *program.kernel))
    tuned = Tuned.of(program, weight, rng.normal(size=2), is_last=not convolutional)
    before = outputs_of(tuned, maps)
    for edit in rng.choice([*EDITS, program_edits.split_link], 10):
        if edited := edit(tuned, rng):
            Program.model_validate(edited.program.model_dump())  # Which refuses a cycle.
            assert edited.program != tuned.program
            assert (edited.program.inputs, edited.program.outputs) == (program.inputs, program.outputs)
            assert convolutional or edited.program.activations[-2:] == ["identity"] * 2
            after = outputs_of(edited, maps)
            if edit in (program_edits.add_link, program_edits.split_link):
                torch.testing.assert_close(after, before)
            tuned, before = edited, after


def test_a_program_computes_its_neurons_in_order():
    links = [(0, 0), (1, 2), (2, 1), (2, 3), (3, 2)]
    program = Program(inputs=2, outputs=2, activations=["relu", "tanh", "identity", "identity"], links=links)
    tuned = Tuned.of(program, [2.0, 1.0, 0.5, -1.0, 3.0], np.array([1.0, 0.0, 0.0, 0.25]), True)
    found = outputs_of(tuned, torch.tensor([[0.5, 4.0], [-3.0, 1.0]]).view(2, 2, 1, 1)).flatten().tolist()
    assert found == pytest.approx([4 + 3 * math.tanh(1), -1.75, 1, 0.25])
