"""Finds the layers whose units can be reordered without changing what the network computes."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from lightning_ga.core.layers import Layer
from lightning_ga.worker.checks.tracing import mixing_layers, trace_readers


def with_symmetries(root: nn.Module, layers: Sequence[Layer], run: Callable[[], Tensor]) -> tuple[Layer, ...]:
    """`run` makes a forward pass and returns the loss. The module's weights are overwritten.

    The autograd graph suggests which tensors read a layer's units, and a reordering is then tried on the module.
    """
    root.eval()
    generator = torch.Generator().manual_seed(0)
    for tensor in root.state_dict().values():
        if isinstance(tensor, Tensor) and tensor.is_floating_point():
            # New networks have zeros and ones, whose order would not show.
            tensor += 0.05 * torch.rand(tensor.shape, generator=generator).to(tensor) * (tensor.std(correction=0) == 0)
    weights = {key: each.clone() if isinstance(each, Tensor) else each for key, each in root.state_dict().items()}
    with trace_readers(root) as readers:
        expected = _outputs(root, run)

    def checked(layer: Layer) -> Layer:
        if not readers.get(layer.name) or layer.units < 2:
            return layer
        axes = (*((key, 0) for key in layer.owners), *((f"{name}.weight", 1) for name in readers[layer.name]))
        proposed = replace(layer, symmetry=axes)
        with suppress(AssertionError, KeyError, RuntimeError), torch.no_grad():
            root.load_state_dict(proposed.reordered(weights, torch.arange(layer.units).roll(1)))
            for name, found in _outputs(root, run).items():
                scale = float(expected[name].abs().max())
                assert name == layer.name or torch.allclose(found, expected[name], rtol=0, atol=1e-4 * scale)
            return proposed
        return layer

    return tuple(map(checked, layers))


def _outputs(root: nn.Module, run: Callable[[], Tensor]) -> Mapping[str, Tensor]:
    """The loss and every layer's output, for the same random numbers each time."""
    outputs: dict[str, Tensor] = {}
    names = mixing_layers(root)

    def note(module: nn.Module, _: Any, output: Tensor) -> None:
        outputs[names[module]] = output.detach().clone()

    with ExitStack() as hooks:
        for module in names:
            hooks.enter_context(module.register_forward_hook(note))
        torch.manual_seed(0)
        outputs[" loss"] = run().detach()
    return outputs
