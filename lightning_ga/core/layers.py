"""A layer as the operators see it: numbered units, each owning parts of some tensors."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from lightning_ga.core.records import Weights


@dataclass(frozen=True, eq=False)
class Layer:
    """One layer of the module. Its units are what crossover and mutation act on: neurons or filters."""

    name: str
    kind: str
    units: int
    owners: Mapping[str, Tensor] = field(repr=False)
    """For each key of the state dict, the unit of every element, in a shape that broadcasts to the tensor's."""
    symmetry: tuple[tuple[str, int], ...] = field(default=(), repr=False)
    """The keys and axes along which the units can be reordered, leaving the network's function unchanged."""

    def is_in(self, *networks: Weights) -> bool:
        """Whether all still have this layer. Training may prune or replace one."""
        shapes = [[getattr(each.get(key), "shape", None) for key in self.owners] for each in networks]
        return all(
            each == shapes[0]
            and shape is not None
            and all(n in (1, m) for n, m in zip(owner.shape, shape, strict=False))
            for each in shapes
            for shape, owner in zip(each, self.owners.values(), strict=True)
        )

    def blend(self, base: Weights, donor: Weights, donated: Tensor) -> dict[str, Tensor]:
        """This layer's tensors, with the units marked in `donated` from `donor` and the rest from `base`."""
        return {key: torch.where(donated[owner], donor[key], base[key]) for key, owner in self.owners.items()}

    def reordered(self, weights: Weights, order: Tensor) -> Weights:
        """The same function, with unit `order[i]` in place `i`."""
        changed = dict(weights)
        for key, axis in self.symmetry:
            blocks = changed[key].unflatten(axis, (self.units, -1))  # A flattened map gives a unit several columns.
            changed[key] = blocks.index_select(axis, order.to(blocks.device)).flatten(axis, axis + 1)
        return changed

    def unit_rows(self, weights: Weights) -> Tensor:
        """A row for each unit, of the weights into it and out of it."""
        parts = [weights[key].movedim(axis, 0) for key, axis in self.symmetry if "running_" not in key]
        return torch.cat([each.reshape(self.units, -1).float() for each in parts], 1)
