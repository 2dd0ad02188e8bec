"""Image data sets, held in memory as tensors."""

import functools
from pathlib import Path

import torch
import torchvision
from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

from lightning_ga.core.augmented import AugmentedTensors
from lightning_ga.core.errors import InputError
from lightning_ga.zoo.idx import IdxSet
from lightning_ga.zoo.warping import warp

Examples = tuple[Tensor, Tensor]
_SCORING_BATCH = 250


class _Images(LightningDataModule):
    def __init__(self, batch_size: int = 32, val_size: int | None = None, augment: float = 0.0) -> None:
        """`val_size` examples are held out of training: by default a tenth, if the Trainer validates at all.

        `augment` is the strength with which training images are warped.
        """
        super().__init__()
        if not 0 <= augment <= 5:
            raise InputError(f"data.init_args.augment: should lie between 0 and 5; got {augment!r}.")
        if not isinstance(batch_size, int) or batch_size < 1:
            raise InputError(f"data.init_args.batch_size: should be a whole number above 0; got {batch_size!r}.")
        self.batch_size, self.val_size, self.augment = batch_size, val_size, augment
        self._sets: dict[str, TensorDataset] = {}

    def read(self) -> tuple[Examples, Examples]:
        """The training and the test examples."""
        raise NotImplementedError

    def setup(self, stage: str | None = None) -> None:
        if self._sets:
            return
        train, test = self.read()
        count, held_out = len(train[1]), self.val_size
        if held_out is None:
            held_out = count // 10 if self.trainer and self.trainer.limit_val_batches else 0
        if not 0 <= held_out < count:
            raise InputError(f"data.init_args.val_size: should lie between 0 and {count - 1}; got {held_out}.")
        self._sets = {
            "train": TensorDataset(*(each[: count - held_out] for each in train)),
            "val": TensorDataset(*(each[count - held_out :] for each in train)),
            "test": TensorDataset(*test),
        }

    def train_dataloader(self) -> DataLoader[tuple[Tensor, ...]]:
        if not self.augment:
            return DataLoader(self._sets["train"], self.batch_size, shuffle=True)
        warped = AugmentedTensors(self._sets["train"].tensors, functools.partial(warp, strength=self.augment))
        return DataLoader(warped, self.batch_size, shuffle=True, collate_fn=list)

    def val_dataloader(self) -> DataLoader[tuple[Tensor, ...]] | list[None]:
        return DataLoader(self._sets["val"], _SCORING_BATCH) if len(self._sets["val"]) else []

    def test_dataloader(self) -> DataLoader[tuple[Tensor, ...]]:
        return DataLoader(self._sets["test"], _SCORING_BATCH)


class Digits(_Images):
    """The 1,797 8×8 digits that ship with scikit-learn (E. Alpaydin and C. Kaynak). A fixed fifth is for testing."""

    def read(self) -> tuple[Examples, Examples]:
        from sklearn.datasets import load_digits

        digits = load_digits()
        order = torch.randperm(len(digits.target), generator=torch.Generator().manual_seed(0))
        images = torch.tensor(digits.images, dtype=torch.float32)[order, None] / 16
        labels = torch.tensor(digits.target, dtype=torch.int64)[order]
        tests = len(labels) // 5
        return (images[tests:], labels[tests:]), (images[:tests], labels[:tests])


class MNIST(_Images):
    """Handwritten digits (Y. LeCun, C. Cortes and C. Burges), with pixels divided by 256."""

    name = "mnist"
    source: type[torchvision.datasets.MNIST] = torchvision.datasets.MNIST

    def __init__(
        self,
        batch_size: int = 32,
        val_size: int | None = None,
        root: Path | str | None = None,
        mirror: str | None = None,
        augment: float = 0.0,
    ) -> None:
        """`root` is searched first. `mirror` is a URL to download the four gzipped IDX files from."""
        super().__init__(batch_size, val_size, augment)
        self._files = IdxSet(self.name, self.source, root, mirror)

    def prepare_data(self) -> None:
        self._files.locate()

    def read(self) -> tuple[Examples, Examples]:
        train, test = ((images[:, None].float().div_(256), labels.long()) for images, labels in self._files.read())
        return train, test


class FashionMNIST(MNIST):
    """Zalando's clothes (H. Xiao, K. Rasul and R. Vollgraf), in the form of MNIST."""

    name = "fashion-mnist"
    source = torchvision.datasets.FashionMNIST
