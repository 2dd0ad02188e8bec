"""Stands in for `self.log` in a scoring pass, and keeps its sums as tensors."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from lightning.pytorch.utilities.data import extract_batch_size
from torch import Tensor

from lightning_ga.worker.stepping.conditions import Unsupported


class LoggedMeans:
    """The mean of each logged value over a pass, weighted by the batches' sizes as Lightning does."""

    def __init__(self) -> None:
        self._latest: dict[str, Tensor] = {}
        self._sizes: dict[str, int | None] = {}
        self._sums: dict[str, Any] = defaultdict(float)
        self._examples: dict[str, int] = defaultdict(int)

    def log(self, name: str, value: Any, *, reduce_fx: Any = "mean", batch_size: int | None = None, **_: Any) -> None:
        if reduce_fx not in ("mean", torch.mean):
            raise Unsupported(f"'{name}' is not logged as a mean")
        self._latest[name], self._sizes[name] = torch.as_tensor(value).reshape(()), batch_size

    def take(self) -> dict[str, Tensor]:
        """What was logged since the last call."""
        latest, self._latest = self._latest, {}
        return latest

    def add(self, values: Mapping[str, Tensor], batch: Any) -> None:
        """Count what `take` gave for `batch`. A stack's values have an axis for its slots."""
        for name, value in values.items():
            size = self._sizes[name] or extract_batch_size(batch)
            self._sums[name] += value.to(torch.promote_types(value.dtype, torch.float32)) * size
            self._examples[name] += size

    def means(self) -> dict[str, Tensor]:
        return {name: total / self._examples[name] for name, total in self._sums.items()}
