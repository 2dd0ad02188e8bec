"""The base of the classifiers that fit themselves to whatever images they are given."""

import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn, optim
from torch.nn import functional

from lightning_ga.core.batches import LABEL_KEYS, label_key, length
from lightning_ga.core.errors import InputError, suggest
from lightning_ga.core.shapes import Shape
from lightning_ga.zoo.classifier import Classifier

_RATES = {"sgd": 0.01, "nesterov": 0.01, "adagrad": 0.01, "rmsprop": 0.001, "adam": 0.002}
_SAMPLED_BATCHES = 1000


def chosen(key: str, name: Any, valid: Collection[str]) -> str:
    """One of the `valid` names, in any letter case, for the model's argument `key`."""
    if str(name).lower() not in valid:
        raise InputError(f"model.init_args.{key}: no '{name}'. {suggest(str(name), valid)}")
    return str(name).lower()


def require(key: str, holds: bool, wanted: str, value: Any) -> None:
    """Refuse the model's argument `key` unless the condition `holds`."""
    if not holds:
        raise InputError(f"model.init_args.{key}: should be {wanted}; got {value!r}.")


def pooled(maps: Tensor, target: Shape, average: bool = False) -> Tensor:
    """`target` has the height and width of `maps` after some halvings."""
    window = maps.shape[2] // target[1], maps.shape[3] // target[2]
    return maps if window == (1, 1) else (functional.avg_pool2d if average else functional.max_pool2d)(maps, window)


class BatchNorm(nn.BatchNorm2d):
    """A last batch of one image may come down to a single value, which has no statistics of its own."""

    def forward(self, input: Tensor) -> Tensor:
        if input.numel() > self.num_features:
            return super().forward(input)
        return functional.batch_norm(input, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)


class ImageClassifier(Classifier):
    """A subclass saves the hyperparameters `shape`, `classes`, `optimizer`, `lr` and `momentum`, then calls `settle`.

    Where the first two are None, lightning-ga reads them from the data. Until then they are MNIST's.
    """

    def settle(self) -> tuple[Shape, int]:
        shape, classes, lr, momentum = (self.hparams[each] for each in ("shape", "classes", "lr", "momentum"))
        self._optimizer = chosen("optimizer", self.hparams["optimizer"], _RATES)
        require("shape", shape is None or (len(shape) == 3 and min(shape) > 0), "[channels, height, width]", shape)
        require("classes", classes is None or classes > 1, "at least 2", classes)
        require("lr", lr is None or lr >= 0, "at least 0", lr)
        require("momentum", 0 <= momentum < 1, "at least 0 and below 1", momentum)
        channels, height, width = shape or (1, 28, 28)
        return (channels, height, width), classes or 10

    def arguments_for(self, datamodule: LightningDataModule, loader: Any) -> dict[str, Any]:
        shape = list(self.as_maps(self.examples(next(iter(loader), None))[0]).shape[1:])
        if (given := self.hparams["shape"]) and list(given) != shape:
            raise InputError(f"model.init_args.shape: the model is for images of {given}, and the data's are {shape}.")
        classes = self.hparams["classes"] or getattr(datamodule, "num_classes", None)
        if not isinstance(classes, int):
            # The rarest class may come last.
            batches = map(self.examples, loader) if length(loader) else self.sample(loader)
            classes = max(2, 1 + max(int(labels.max()) for _, labels in batches))
        return {"shape": given or shape, "classes": classes}

    def sample(self, loader: Any) -> Iterator[tuple[Tensor, Tensor]]:
        return map(self.examples, itertools.islice(loader, _SAMPLED_BATCHES))

    def examples(self, batch: Any) -> tuple[Tensor, Tensor]:
        images = labels = None
        if key := label_key(batch):
            images, labels = _images_in(batch), batch[key]
        elif isinstance(batch, list | tuple) and len(batch) == 2:
            images, labels = batch
        if not (isinstance(images, Tensor) and images.dim() in (3, 4) and isinstance(labels, Tensor)):
            raise InputError(
                f"data: a {type(self).__name__} needs batches of (images, labels), or dicts with the images and one of "
                f"{', '.join(LABEL_KEYS)}. Images are shaped (batch, channels, height, width), or lack the channels."
            )
        if labels.is_floating_point() or labels.numel() != len(images):
            raise InputError(
                f"data: a {type(self).__name__} needs one whole class number for each image; "
                f"got {labels.dtype} of shape {list(labels.shape)}."
            )
        return images, labels.flatten().long()

    def as_maps(self, images: Any) -> Tensor:
        """Bytes are divided by 255."""
        maps: Tensor = _images_in(images) if isinstance(images, Mapping) else images
        maps = maps[:, None] if maps.dim() == 3 else maps
        return maps.to(self.dtype) / 255 if maps.dtype == torch.uint8 else maps.to(self.dtype)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        name, lr, momentum = self._optimizer, self.hparams["lr"], self.hparams["momentum"]
        lr = _RATES[name] if lr is None else lr
        if name in ("sgd", "nesterov"):
            return optim.SGD(self.parameters(), lr, momentum, nesterov=name == "nesterov" and momentum > 0)
        kinds: dict[str, Any] = {"adagrad": optim.Adagrad, "rmsprop": optim.RMSprop, "adam": optim.Adam}
        return kinds[name](self.parameters(), lr)  # type: ignore[no-any-return]


def _images_in(batch: Mapping[str, Any]) -> Any:
    """None unless just one entry can be the images."""
    found = [each for each in batch.values() if isinstance(each, Tensor) and each.dim() > 2]
    return found[0] if len(found) == 1 else None
