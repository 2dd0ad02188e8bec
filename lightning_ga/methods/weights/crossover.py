"""Mixing two parents' weights."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.random import Generator

from lightning_ga.core.layers import Layer
from lightning_ga.core.records import Weights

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


def uniform(a: Weights, b: Weights, layers: Sequence[Layer], rng: Generator) -> tuple[Weights, dict[str, Any]]:
    """Each unit comes from either parent, by the toss of a coin."""
    child, picks = dict(a), {}
    for layer in layers:
        donated = rng.random(layer.units) < 0.5
        child |= layer.blend(a, b, torch.from_numpy(donated))
        picks[layer.name] = np.packbits(donated).tobytes().hex()
    return child, {"_picks": picks}


def average(a: Weights, b: Weights, layers: Sequence[Layer], rng: Generator) -> tuple[Weights, dict[str, Any]]:
    """The child is the mean of its parents."""
    return towards(a, b, layers, 0.5), {"share_b": 0.5}


def towards(a: Weights, b: Weights, layers: Sequence[Layer], share: float) -> Weights:
    """`a`, with its evolving weights moved `share` of the way to those of `b`."""
    return {**a, **{key: torch.lerp(a[key], b[key], share) for layer in layers for key in layer.owners}}


BY_NAME: dict[str, Crossover] = {"one_point": one_point, "uniform": uniform, "average": average}
