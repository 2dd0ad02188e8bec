"""A data set of tensors whose augmentation can run where the tensors are."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.data import Dataset


class AugmentedTensors(Dataset[tuple[Tensor, ...]]):
    """Gives whole batches, so its DataLoader needs `collate_fn=list`. `augment` changes a batch of the first tensor."""

    def __init__(self, tensors: tuple[Tensor, ...], augment: Callable[[Tensor], Tensor]) -> None:
        self.tensors, self.augment = tensors, augment

    def __len__(self) -> int:
        return len(self.tensors[0])

    def __getitem__(self, index: int) -> tuple[Tensor, ...]:
        return tuple(each[0] for each in self.__getitems__([index]))

    def __getitems__(self, indices: list[int]) -> list[Tensor]:
        inputs, *rest = (each.index_select(0, torch.tensor(indices)) for each in self.tensors)
        return [self.augment(inputs), *rest]
