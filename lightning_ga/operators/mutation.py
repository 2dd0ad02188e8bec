"""Changing one layer's weights."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from numpy.random import Generator

from lightning_ga.core.records import Weights
from lightning_ga.networks.layers import Layer

Mutation = Callable[[Weights, Layer, Callable[[], Weights], Generator], tuple[Weights, Mapping[str, Any]]]
"""(weights, layer, fresh, rng) -> the new weights, and what to log. `fresh()` initialises a new network."""


def redraw_unit(
    weights: Weights, layer: Layer, fresh: Callable[[], Weights], rng: Generator
) -> tuple[Weights, dict[str, Any]]:
    """The paper's mutation: one kernel or row is drawn again by the module's own initialiser."""
    unit = int(rng.integers(layer.units))
    redrawn = layer.blend(weights, fresh(), torch.arange(layer.units) == unit)
    return {**weights, **redrawn}, {"mutated": f"{layer.name}[{unit}]"}
