"""Mixing two parents' weights."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from numpy.random import Generator

from lightning_ga.core.records import Weights
from lightning_ga.networks.layers import Layer

Crossover = Callable[[Weights, Weights, Sequence[Layer], Generator], tuple[Weights, Mapping[str, Any]]]
"""(a, b, layers, rng) -> the child's weights, and what to log about them."""


def one_point(a: Weights, b: Weights, layers: Sequence[Layer], rng: Generator) -> tuple[Weights, dict[str, Any]]:
    """The paper's crossover: in each layer, the units before a cut come from `a` and the rest from `b`."""
    child, cuts = dict(a), {}
    for layer in layers:
        if layer.units > 1:
            cuts[layer.name] = cut = int(rng.integers(1, layer.units))
            child |= layer.blend(a, b, torch.arange(layer.units) >= cut)
    return child, {"cuts": cuts}
