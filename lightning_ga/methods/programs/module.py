"""The module for networks in which each layer is a small program that evolves."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_ga.core.base_config import checked
from lightning_ga.core.shapes import halved
from lightning_ga.methods.programs.program import Program, input_widths
from lightning_ga.zoo.any_images import ImageClassifier, pooled, require


class ProgramChain(ImageClassifier):
    """`programs` are laid out as in `networks.programs`. Without any, each class has one link."""

    def __init__(
        self,
        programs: Sequence[dict[str, Any]] = (),
        shape: Sequence[int] | None = None,
        classes: int | None = None,
        optimizer: str = "adam",
        lr: float | None = 0.01,
        momentum: float = 0.9,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        image, count = self.settle()
        plans = [checked(Program, each, f"model.init_args.programs.{place}") for place, each in enumerate(programs)]
        if not plans:
            pixels = math.prod(image)
            links = [(each * pixels // count, each) for each in range(count)]
            plans = [Program(inputs=pixels, outputs=count, activations=["identity"] * count, links=links)]
        widths = input_widths(image, [(each.outputs, each.convolutional) for each in plans])
        for place, (each, width) in enumerate(zip(plans, widths, strict=True)):
            require(
                f"programs.{place}.inputs", each.inputs == width, f"{width}, to follow what precedes it", each.inputs
            )
        ends_well = plans[-1].outputs == count and not plans[-1].convolutional
        require(f"programs.{len(plans) - 1}.outputs", ends_well, f"{count} dense ones", plans[-1].outputs)
        self.programs = nn.Sequential(*map(_Program, plans))

    def forward(self, images: Any) -> Tensor:
        logits: Tensor = self.programs(self.as_maps(images)).flatten(1)
        return logits


class _Program(nn.Module):
    """Takes and gives maps. Those of a dense program have one pixel."""

    sources: Tensor
    targets: Tensor
    is_relu: Tensor
    is_tanh: Tensor

    def __init__(self, plan: Program) -> None:
        super().__init__()
        self._plan, self._stages = plan, plan.stages()
        sources, targets = torch.tensor(plan.links, dtype=torch.int64).view(-1, 2).T.contiguous()
        masks = {f"is_{name}": [each == name for each in plan.activations] for name in ("relu", "tanh")}
        for name, each in {"sources": sources, "targets": targets, **masks}.items():
            self.register_buffer(name, torch.as_tensor(each), persistent=False)
        fan_in = targets.bincount()[targets].view(-1, *[1] * len(plan.kernel)) * math.prod(plan.kernel)
        self.weight = nn.Parameter(torch.randn(len(plan.links), *plan.kernel) / fan_in.sqrt())
        self.bias = nn.Parameter(torch.zeros(len(plan.activations)))

    def forward(self, maps: Tensor) -> Tensor:
        plan = self._plan
        empty = self.weight.new_zeros(len(plan.activations), plan.inputs + plan.hidden, *plan.kernel)
        matrix = empty.index_put((self.targets, self.sources), self.weight)
        values = [maps if plan.convolutional else maps.flatten(1)]
        for stage in self._stages:
            own, known = slice(stage.start, stage.stop), torch.cat(values, 1) if values[1:] else values[0]
            weight, bias = matrix[own, : known.shape[1]], self.bias[own]
            net = (
                functional.conv2d(known, weight, bias, padding=1)
                if plan.kernel
                else functional.linear(known, weight, bias)
            )
            is_relu, is_tanh = (each[own].view(-1, *[1] * len(plan.kernel)) for each in (self.is_relu, self.is_tanh))
            values.append(torch.where(is_tanh, net.tanh(), torch.where(is_relu, net.relu(), net)))
        outputs = values[-1]
        return pooled(outputs, halved((0, maps.shape[2], maps.shape[3]))) if plan.kernel else outputs[..., None, None]
