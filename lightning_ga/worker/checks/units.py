"""Which unit each element of a torch layer's tensors belongs to."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lightning_ga.compat import ConvBase, NormBase

_NORMS = (NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)
# The tensors that stand in for `weight` under parametrizations, weight norm, spectral norm and pruning.
_STAND_IN = re.compile(r"parametrizations\.(\w+)\.original\d*|(weight\w*)_(?:g|v|orig)")


@dataclass
class Units:
    """Some of one module's tensors, cut into `count` units. `suffix` tells several such groups apart."""

    suffix: str
    count: int
    owners: dict[str, Tensor]


def is_norm(module: nn.Module) -> bool:
    """Whether this is a normalisation layer, torch's or one that is named like them."""
    return isinstance(module, _NORMS) or type(module).__name__.endswith(("Norm", "Norm2d"))


def divide(module: nn.Module, tensors: Mapping[str, Tensor]) -> list[Units]:
    """Group the module's own tensors into layers. A tensor that no rule places is a layer by itself."""
    groups: dict[str, Units] = {}
    for name, tensor in tensors.items():
        stand_in = _STAND_IN.fullmatch(name)
        rule = _rule(module, (stand_in[1] or stand_in[2]) if stand_in else name, tensors)
        owner = rule and _shaped(rule[1], rule[2], tensor)
        if rule is None or owner is None:
            groups[name] = _bare(name, tensor)
        else:
            groups.setdefault(rule[0], Units(rule[0], int(rule[1].max()) + 1, {})).owners[name] = owner
    return list(groups.values())


def _rule(module: nn.Module, name: str, tensors: Mapping[str, Tensor]) -> tuple[str, Tensor, int] | None:
    """For a tensor that torch's layers define: its group, the units along it, and the axis where they start."""
    if isinstance(module, nn.RNNBase | nn.RNNCellBase):
        parts = re.fullmatch(r"(?:weight|bias)_(ih|hh|hr)_?(.*)", name)
        if not parts:
            return None
        size = module.hidden_size
        if parts[1] == "hr":  # An LSTM's projection has a column for each unit.
            return parts[2], torch.arange(size), 1
        gates = 4 if isinstance(module, nn.LSTM | nn.LSTMCell) else 3 if isinstance(module, nn.GRU | nn.GRUCell) else 1
        return parts[2], torch.arange(size).repeat(gates), 0
    if isinstance(module, nn.MultiheadAttention):
        heads = torch.arange(module.embed_dim) // module.head_dim
        if name in ("bias_k", "bias_v"):
            return "", heads, 2
        return "", heads.repeat(3) if name.startswith("in_proj") else heads, 0
    if name not in ("weight", "bias", "running_mean", "running_var"):
        return None
    if isinstance(module, ConvBase):
        kernels = torch.arange(module.out_channels)
        if module.transposed and name == "weight":  # Shaped (in, out / groups, ...).
            rows = module.in_channels // module.groups
            return "", kernels.view(module.groups, -1).repeat_interleave(rows, dim=0), 0
        return "", kernels, 0
    if isinstance(module, nn.Linear):
        return "", torch.arange(module.out_features), 0
    if type(module).__name__ == "Conv1D" and hasattr(module, "nf"):  # GPT-2's dense layer, shaped (in, out).
        return "", torch.arange(getattr(module, "nf")), int(name == "weight")  # noqa: B009
    first = next(iter(tensors.values()))
    return ("", torch.arange(len(first)), 0) if first.dim() else None


def _shaped(units: Tensor, axis: int, tensor: Tensor) -> Tensor | None:
    if tensor.shape[axis : axis + units.dim()] != units.shape:
        return None
    return units.view((1,) * axis + tuple(units.shape) + (1,) * (tensor.dim() - axis - units.dim()))


def _bare(name: str, tensor: Tensor) -> Units:
    """Units along the first axis that has more than one entry."""
    shape = [1] * tensor.dim()
    count = 1
    for axis, size in enumerate(tensor.shape):
        if size > 1:
            count = shape[axis] = size
            break
    return Units(name, count, {name: torch.arange(count).view(shape)})
