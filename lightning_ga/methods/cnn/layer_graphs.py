"""CoDeepNEAT's genomes: NEAT's link genes without weights, between nodes that carry settings."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter
from random import Random
from typing import Any, TypedDict

from numpy.random import Generator

from lightning_ga.core.records import Genes
from lightning_ga.core.shapes import Shape
from lightning_ga.methods.cnn.blocks import IMAGE, Architecture, Block
from lightning_ga.methods.genes import Distribution, draw_genes, perturb_genes
from lightning_ga.methods.wiring import genomes
from lightning_ga.methods.wiring.genomes import Genome, Innovations

INPUT, OUTPUT, FIRST_NODE = 0, 1, 2
FIRST_INNOVATIONS = 2, 3
"""The next link and node after those of a minimal graph."""
# Two random minimal graphs then lie about 2 apart, so that a few species start under NEAT's threshold of 3.
_SETTINGS_COEFFICIENT = 5.0


class LayerGraph(TypedDict):
    """The genome of a blueprint or a module."""

    links: Genome
    nodes: dict[int, Genes]
    settings: Genes
    """Those of the whole graph. `merge` says how a node joins several inputs."""


@dataclass(frozen=True)
class Space:
    """The values that a node's settings and a whole graph's may take."""

    node: Mapping[str, Distribution]
    whole: Mapping[str, Distribution]

    def minimal(self, count: int, rng: Generator) -> list[LayerGraph]:
        links = {0: (INPUT, FIRST_NODE, 0.0, True), 1: (FIRST_NODE, OUTPUT, 0.0, True)}
        drawn = zip(draw_genes(self.node, count, rng), draw_genes(self.whole, count, rng), strict=True)
        return [{"links": links, "nodes": {FIRST_NODE: node}, "settings": whole} for node, whole in drawn]

    def distance(self, a: LayerGraph, b: LayerGraph) -> float:
        """NEAT's, with the mean difference in settings for that in weight."""
        pairs = [(self.node, a["nodes"][each], b["nodes"][each]) for each in a["nodes"].keys() & b["nodes"].keys()]
        pairs.append((self.whole, a["settings"], b["settings"]))
        apart = statistics.fmean(pool[name].apart(x[name], y[name]) for pool, x, y in pairs for name in pool)
        return genomes.distance(a["links"], b["links"], 1, 1, 0) + _SETTINGS_COEFFICIENT * apart

    def perturb(self, graph: LayerGraph, rate: float, rng: Generator) -> LayerGraph:
        nodes = {number: perturb_genes(self.node, each, rate, rng) for number, each in graph["nodes"].items()}
        return {**graph, "nodes": nodes, "settings": perturb_genes(self.whole, graph["settings"], rate, rng)}

    def repaired(self, graph: LayerGraph, rng: Generator) -> LayerGraph:
        """A node's choice that is no longer one, such as an extinct species, is drawn again."""
        choices = {name: each for name, each in self.node.items() if each.choice}
        nodes = {
            number: {
                **node,
                **{name: each.at(rng.random()) for name, each in choices.items() if node[name] not in each.extremes},
            }
            for number, node in graph["nodes"].items()
        }
        return {**graph, "nodes": {**nodes}}

    def add_node(self, graph: LayerGraph, innovations: Innovations, rng: Generator) -> LayerGraph:
        links = genomes.split_link(graph["links"], innovations, genomes.quick(rng))
        new = {target for _, target, _, _ in links.values()} - {OUTPUT, *graph["nodes"]}
        nodes = graph["nodes"] | {each: draw_genes(self.node, 1, rng)[0] for each in new}
        return {**graph, "links": links, "nodes": nodes}

    def add_link(self, graph: LayerGraph, innovations: Innovations, rng: Generator) -> LayerGraph:
        return {**graph, "links": genomes.add_link(graph["links"], 0, 1, False, 0.0, innovations, genomes.quick(rng))}


def cross(fitter: LayerGraph, other: LayerGraph, rng: Random) -> LayerGraph:
    """A child whose input would no longer reach its output keeps the links of the fitter."""
    links = genomes.cross(fitter["links"], other["links"], rng)
    return {
        "links": links if wiring(links) else fitter["links"],
        "nodes": {node: rng.choice((each, other["nodes"].get(node, each))) for node, each in fitter["nodes"].items()},
        "settings": {name: rng.choice((each, other["settings"][name])) for name, each in fitter["settings"].items()},
    }


def wiring(links: Genome) -> dict[int, list[int]]:
    """What each node on a path from the input to the output reads, in an order in which they can be laid out."""
    enabled = sorted(gene[:2] for gene in links.values() if gene[3])
    live = genomes.reachable(INPUT, enabled) & genomes.reachable(OUTPUT, [each[::-1] for each in enabled])
    reads = {node: [source for source, target in enabled if target == node and source in live] for node in sorted(live)}
    return {node: reads[node] for node in TopologicalSorter(reads).static_order() if node != INPUT}


def pointers(blueprint: LayerGraph) -> list[int]:
    """The module species that its network holds."""
    return sorted({blueprint["nodes"][each]["module"] for each in wiring(blueprint["links"]) if each != OUTPUT})


def assemble(blueprint: LayerGraph, modules: Mapping[int, LayerGraph], image: Shape, classes: int) -> Architecture:
    """`modules` has one for each species, which is repeated wherever the blueprint points at that."""
    blocks: dict[int, Block] = {}

    def add(op: Any, *inputs: int, **settings: Any) -> int:
        blocks[len(blocks) + 1] = Block(op=op, inputs=list(inputs), **settings)
        return len(blocks)

    def lay_out(graph: LayerGraph, source: int, expand: Callable[[Genes, int], int]) -> int:
        outputs = {INPUT: source}
        for node, sources in wiring(graph["links"]).items():
            inputs = [outputs[each] for each in sources]
            merged = add(graph["settings"]["merge"], *inputs) if len(inputs) > 1 else inputs[0]
            outputs[node] = merged if node == OUTPUT else expand(graph["nodes"][node], merged)
        return outputs[OUTPUT]

    def layer(node: Genes, source: int) -> int:
        maps = add("conv", source, filters=node["filters"], kernel=node["kernel"], scale=node["scale"])
        return add("dropout", add("max_pool", maps) if node["pool"] else maps, rate=node["dropout"])

    output = lay_out(blueprint, IMAGE, lambda node, source: lay_out(modules[node["module"]], source, layer))
    return Architecture.ending_at(output, blocks, image, classes)
