"""A layer as the operators see it: numbered units, each owning parts of some tensors."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from lightning_ga.core.records import Weights


@dataclass(frozen=True, eq=False)
class Layer:
    name: str
    kind: str
    units: int
    owners: Mapping[str, Tensor] = field(repr=False)
    """For each key of the state dict, the unit of every element, in a shape that broadcasts to the tensor's."""

    def blend(self, base: Weights, donor: Weights, donated: Tensor) -> dict[str, Tensor]:
        """This layer's tensors, with the units marked in `donated` from `donor` and the rest from `base`."""
        return {key: torch.where(donated[owner], donor[key], base[key]) for key, owner in self.owners.items()}
