"""How far apart the networks of a population are."""

import math
from collections.abc import Callable, Hashable, Sequence

import torch

from lightning_ga.core.layers import Layer
from lightning_ga.core.records import Individual, Weights

# Larger populations and tensors are sampled at even intervals.
_MOST_NETWORKS, _MOST_ELEMENTS, _RUNS = 32, 20_000, 8


def diversity(
    members: Sequence[Individual], layers: Sequence[Layer], structure_key: Callable[[Individual], Hashable] | None
) -> float | None:
    """0 for clones, and near 1 for strangers. Where structure evolves, the share of distinct structures."""
    if len(members) < 2:
        return None
    if not members[0].structure:
        return _of_weights([each.weights for each in members], layers)
    distinct = {structure_key(each) if structure_key else repr(each.structure) for each in members}
    return (len(distinct) - 1) / (len(members) - 1)


def _sampled(values: torch.Tensor) -> torch.Tensor:
    """In a few runs, because a large tensor lies on the disk."""
    if len(values) <= _MOST_ELEMENTS:
        return values
    return values.unfold(0, _MOST_ELEMENTS // _RUNS, len(values) // _RUNS).flatten()


def _of_weights(networks: Sequence[Weights], layers: Sequence[Layer]) -> float | None:
    """Their deviation from their mean, as a share of their size."""
    sample = networks[:: math.ceil(len(networks) / _MOST_NETWORKS)]
    spread = size = 0.0
    for key in (key for layer in layers if layer.is_in(*sample) for key in layer.owners if "running_" not in key):
        values = torch.stack([_sampled(each[key].flatten()) for each in sample]).double().numpy()
        stride = sample[0][key].numel() / max(1, values.shape[1])
        spread += stride * float(values.var(0, ddof=1).sum())
        size += stride * float((values**2).mean(0).sum())
    return math.sqrt(spread / size) if size else None
