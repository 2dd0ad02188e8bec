"""The channels-last memory layout, in which the CPU convolves and pools about twice as fast."""

from typing import Any

import torch
from torch import Tensor, nn

from lightning_ga.core.work import Layout


def convolutions(module: nn.Module) -> list[nn.Module]:
    return [each for each in module.modules() if isinstance(each, nn.Conv2d | nn.ConvTranspose2d)]


def apply_layout(module: nn.Module, layout: Layout) -> None:
    if layout == "plain":
        return
    for layer in convolutions(module):
        for parameter in layer.parameters():
            if not nn.parameter.is_lazy(parameter) and parameter.dim() == 4:
                parameter.data = parameter.data.to(memory_format=torch.channels_last)
    if layout == "channels_last_within":
        # Most modules flatten their last feature map with `view`, which needs the plain layout.
        convolutions(module)[-1].register_forward_hook(_plain_output)


def _plain_output(layer: nn.Module, inputs: Any, output: Tensor) -> Tensor:
    return output.contiguous()
