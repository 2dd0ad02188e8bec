"""Changing one layer's weights."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from numpy.random import Generator

from lightning_ga.core.layers import Layer
from lightning_ga.core.records import Weights

Mutation = Callable[[Weights, Layer, Callable[[], Weights], Generator], tuple[Weights, Mapping[str, Any]]]
"""(weights, layer, fresh, rng) -> the new weights, and what to log. `fresh()` initialises a new network."""


def redraw_unit(
    weights: Weights, layer: Layer, fresh: Callable[[], Weights], rng: Generator
) -> tuple[Weights, dict[str, Any]]:
    """The paper's mutation: one kernel or row is drawn again by the module's own initialiser."""
    unit = int(rng.integers(layer.units))
    redrawn = layer.blend(weights, fresh(), torch.arange(layer.units) == unit)
    return {**weights, **redrawn}, {"mutated": f"{layer.name}[{unit}]"}


def gaussian(
    weights: Weights, layer: Layer, fresh: Callable[[], Weights], rng: Generator, heat: float
) -> tuple[Weights, dict[str, Any]]:
    """Noise on every weight of the layer. Its deviation is a random share of `heat` times the layer's own scale."""
    keys = [key for key in layer.owners if not key.endswith(("running_mean", "running_var"))]
    count = sum(weights[key].numel() for key in keys)
    scale = math.sqrt(sum(float(weights[key].float().square().sum()) for key in keys) / max(1, count))
    deviation = rng.random() * heat * (scale or 1.0)
    seed, noisy = int(rng.integers(2**63)), {}
    for key in keys:
        # Tied weights are equal, and get equal noise.
        first = next(index for index, other in enumerate(keys) if torch.equal(weights[other], weights[key]))
        noise = torch.randn(weights[key].shape, generator=torch.Generator().manual_seed(seed ^ first))
        noisy[key] = weights[key] + (deviation * noise).to(weights[key].dtype)
    return {**weights, **noisy}, {"mutated": layer.name, "deviation": deviation}


BY_NAME: dict[str, Callable[..., Any]] = {"redraw": redraw_unit, "gaussian": gaussian}


def temperature(cost: float, first: float, ideal: float) -> float:
    """The share of the way from the `first` cost to the `ideal` one that is left. 1 if the ideal is not one."""
    return min(1.0, (cost - ideal) / (first - ideal)) if ideal <= cost and ideal < first else 1.0
