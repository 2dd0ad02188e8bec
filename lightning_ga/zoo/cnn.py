"""One convolutional network with the training techniques that Dias et al. (2017) survey, each an argument."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.lr_scheduler import ExponentialLR, StepLR

from lightning_ga.core.shapes import halved
from lightning_ga.zoo.any_images import BatchNorm, ImageClassifier, chosen, pooled, require


def local_contrast_norm(maps: Tensor) -> Tensor:
    """(x − μ) / max(1, σ), over each map's zero-padded 3×3 windows."""
    mean, mean_square = (functional.avg_pool2d(each, 3, 1, 1) for each in (maps, maps.square()))
    # Clamped before the root, whose gradient is infinite at 0.
    return (maps - mean) * (mean_square - mean.square()).clamp(min=1).rsqrt()


def receptive_field_(weight: Tensor) -> Tensor:
    """He's initialisation, with a kernel's corners twice as large as its centre. The total variance stays."""
    rows, columns = (torch.arange(size) - (size - 1) / 2 for size in weight.shape[2:])
    distance = rows[:, None].hypot(columns)
    factor = 1 + distance / distance.max().clamp(min=0.5)
    with torch.no_grad():
        return nn.init.kaiming_normal_(weight).mul_(factor / factor.square().mean().sqrt())


class CNN(ImageClassifier):
    """A convolution and a pooling for each of `channels`, then a hidden dense layer. docs/zoo.md has the arguments."""

    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        channels: Sequence[int] = (16, 32),
        kernel: int = 3,
        dilation: int = 1,
        hidden: int = 128,
        standardise: bool = True,
        local_contrast: bool = False,
        batch_norm: bool = True,
        dropout: float = 0.0,
        init: str = "he",
        optimizer: str = "adam",
        lr: float | None = None,
        momentum: float = 0.9,
        schedule: str = "constant",
        decay: float = 0.5,
        decay_steps: int = 1000,
        shape: Sequence[int] | None = None,
        classes: int | None = None,
        statistics: Sequence[Sequence[float]] | None = None,
    ) -> None:
        """`statistics` has each channel's mean and deviation, which lightning-ga measures on the training data."""
        super().__init__()
        self.save_hyperparameters()
        size, count = self.settle()
        require(
            "channels",
            isinstance(channels, list | tuple) and all(map(_is_count, channels)),
            "a list of whole numbers above 0",
            channels,
        )
        require("kernel", _is_count(kernel) and kernel % 2 == 1, "an odd whole number", kernel)
        for key, value in (("dilation", dilation), ("hidden", hidden), ("decay_steps", decay_steps)):
            require(key, _is_count(value), "a whole number above 0", value)
        require("dropout", 0 <= dropout < 1, "at least 0 and below 1", dropout)
        require("decay", 0 < decay <= 1, "above 0 and at most 1", decay)
        self._schedule = chosen("schedule", schedule, ("constant", "step", "exponential"))
        is_he = chosen("init", init, ("he", "receptive_field")) == "he"

        pairs = torch.tensor(statistics if standardise and statistics else [[0.0, 1.0]], dtype=torch.float32)
        for name, each in zip(("mean", "deviation"), pairs.T, strict=True):
            self.register_buffer(name, each.reshape(-1, 1, 1).clone(), persistent=False)
        self.convolutions, self.norms = nn.ModuleList(), nn.ModuleList()
        for filters in channels:
            layer = nn.Conv2d(size[0], filters, kernel, 1, dilation * (kernel // 2), dilation, bias=not batch_norm)
            nn.init.kaiming_normal_(layer.weight) if is_he else receptive_field_(layer.weight)
            self.convolutions.append(layer)
            self.norms.append(BatchNorm(filters) if batch_norm else nn.Identity())
            size = halved((filters, *size[1:]))
        self.dense1, self.dense2 = nn.Linear(math.prod(size), hidden), nn.Linear(hidden, count)

    def arguments_for(self, datamodule: LightningDataModule, loader: Any) -> dict[str, Any]:
        arguments = super().arguments_for(datamodule, loader)
        return arguments | {"statistics": self.hparams["statistics"] or self._measure(loader)}

    def forward(self, images: Any) -> Tensor:
        maps = (self.as_maps(images) - self.mean) / self.deviation
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            maps = norm(convolution(maps))
            half = halved((0, maps.shape[2], maps.shape[3]))
            # Pooling before the ReLU gives the same, from a quarter of the values.
            maps = (
                pooled(local_contrast_norm(maps.relu()), half)
                if self.hparams["local_contrast"]
                else pooled(maps, half).relu()
            )
        rate = self.hparams["dropout"]
        values = self.dense1(functional.dropout(maps.flatten(1), rate, self.training)).relu()
        logits: Tensor = self.dense2(functional.dropout(values, rate, self.training))
        return logits

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer: Any = super().configure_optimizers()
        decay, steps = self.hparams["decay"], self.hparams["decay_steps"]
        if self._schedule == "constant":
            return optimizer  # type: ignore[no-any-return]
        is_stepped = self._schedule == "step"
        scheduler = StepLR(optimizer, steps, decay) if is_stepped else ExponentialLR(optimizer, decay ** (1 / steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def _measure(self, loader: Any) -> list[list[float]]:
        sums: Any = 0
        for images, _ in self.sample(loader):
            values = self.as_maps(images).transpose(0, 1).flatten(1).double()
            sums += torch.stack([torch.ones_like(values).sum(1), values.sum(1), values.square().sum(1)])
        mean, mean_square = sums[1:] / sums[0]
        deviation = (mean_square - mean.square()).clamp(min=0).sqrt()
        is_constant = deviation <= 1e-6 * mean.abs()
        return [
            [float(f"{each:.6g}") for each in pair]
            for pair in zip(mean, deviation.masked_fill(is_constant, 1), strict=True)
        ]


def _is_count(value: Any) -> bool:
    return type(value) is int and value > 0
