"""The module for convolutional networks whose architecture evolves."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_ga.core.base_config import checked
from lightning_ga.core.shapes import Shape
from lightning_ga.methods.cnn.blocks import CONVOLUTIONS, Architecture, Block
from lightning_ga.zoo.any_images import BatchNorm, ImageClassifier, pooled, require
from lightning_ga.zoo.warping import warp

_UNEVOLVED = ({"op": "conv", "inputs": [0], "filters": 16, "kernel": 3}, {"op": "max_pool", "inputs": [1]})


class BlockGraph(ImageClassifier):
    """`blocks` are laid out as in `networks.blocks`. `augment` warps the training images."""

    def __init__(
        self,
        blocks: Sequence[dict[str, Any]] = _UNEVOLVED,
        shape: Sequence[int] | None = None,
        classes: int | None = None,
        optimizer: str = "adam",
        lr: float | None = None,
        momentum: float = 0.9,
        augment: float = 0.0,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        require("augment", 0 <= augment <= 5, "from 0 to 5", augment)
        plans = [checked(Block, each, f"model.init_args.blocks.{place}") for place, each in enumerate(blocks)]
        for place, each in enumerate(plans):
            require(f"blocks.{place}.inputs", max(each.inputs) <= place, "0 or earlier blocks", each.inputs)
        self.architecture = network = Architecture(*self.settle(), plans)
        self.blocks = nn.ModuleList(
            _Block(each, network.shapes[each.inputs[0]][0], shape)
            for each, shape in zip(plans, network.shapes[1:], strict=True)
        )
        self.dense = nn.Linear(math.prod(network.shapes[-1]), network.classes)
        self._last_reader = {source: place for place, each in enumerate(plans) for source in each.inputs}

    def forward(self, images: Any) -> Tensor:
        maps, augment = self.as_maps(images), self.hparams["augment"]
        outputs = {0: warp(maps, augment) if augment and self.training else maps}
        for place, (plan, block) in enumerate(zip(self.architecture.blocks, self.blocks, strict=True)):
            outputs[place + 1] = block(*(outputs[each] for each in plan.inputs))
            outputs = {source: each for source, each in outputs.items() if self._last_reader.get(source) != place}
        logits: Tensor = self.dense(outputs[len(self.blocks)].flatten(1))
        return logits


class _Block(nn.Module):
    def __init__(self, plan: Block, channels: int, shape: Shape) -> None:
        super().__init__()
        self._op, self._rate, self._shape = plan.op, plan.rate, shape
        if plan.op in CONVOLUTIONS:
            layers = _convolution(channels, plan)
            if plan.op == "res":
                layers += [nn.ReLU(inplace=True), *_convolution(plan.filters or 0, plan)]
            self.layers = nn.Sequential(*layers)

    def forward(self, first: Tensor, *others: Tensor) -> Tensor:
        if self._op == "conv":
            return functional.relu(self.layers(first), inplace=True)
        if self._op == "res":
            return self._sum(self.layers(first), first).relu_()
        if self._op == "dropout":
            return functional.dropout(first, self._rate, self.training)
        maps = [pooled(each, self._shape, average=self._op == "avg_pool") for each in (first, *others)]
        return torch.cat(maps, 1) if self._op == "concat" else self._sum(*maps)

    def _sum(self, *maps: Tensor) -> Tensor:
        """Missing channels count as zeros."""
        first, *others = (
            functional.pad(each, (0, 0, 0, 0, 0, missing)) if (missing := self._shape[0] - each.shape[1]) else each
            for each in maps
        )
        return sum(others, first)


def _convolution(channels: int, plan: Block) -> list[nn.Module]:
    assert plan.filters and plan.kernel
    layer = nn.Conv2d(channels, plan.filters, plan.kernel, padding=plan.kernel // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight).data.mul_(plan.scale)
    return [layer, BatchNorm(plan.filters)]
