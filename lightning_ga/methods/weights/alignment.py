"""Reordering one network's units to match another's, which leaves its function unchanged.

This is the weight matching of S. Ainsworth, J. Hayase and S. Srinivasa, "Git Re-Basin", ICLR 2023.
"""

from collections.abc import Sequence

import torch

from lightning_ga.core.layers import Layer
from lightning_ga.core.records import Weights

_MOST_SWEEPS = 8


def align(target: Weights, weights: Weights, layers: Sequence[Layer]) -> tuple[Weights, dict[str, list[int]]]:
    """`weights` reordered to lie nearer to `target`, and for each layer that changed, the old place of each unit."""
    orders = {layer.name: torch.arange(layer.units) for layer in layers if layer.symmetry}
    if not orders:
        return weights, {}
    from scipy.optimize import linear_sum_assignment

    for _ in range(_MOST_SWEEPS):
        settled = True
        for layer in filter(lambda each: each.symmetry, layers):
            likeness = layer.unit_rows(target) @ layer.unit_rows(weights).T
            order = torch.from_numpy(linear_sum_assignment(likeness.nan_to_num().numpy(), maximize=True)[1])
            if likeness[torch.arange(layer.units), order].sum() > likeness.diagonal().sum():
                weights, orders[layer.name] = layer.reordered(weights, order), orders[layer.name][order]
                settled = False
        if settled:
            break
    return weights, {name: each.tolist() for name, each in orders.items() if not each.diff().eq(1).all()}
