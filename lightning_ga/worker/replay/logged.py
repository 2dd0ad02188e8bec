"""Stands in for `self.log` in a scoring pass, and keeps its sums as tensors."""

from collections import defaultdict
from typing import Any

import torch
from lightning.pytorch.utilities.data import extract_batch_size
from torch import Tensor
from torchmetrics import Metric

from lightning_ga.worker.replay.conditions import Unsupported


class LoggedMeans:
    """The mean of each logged value over a pass, weighted by the batches' sizes as Lightning does."""

    def __init__(self) -> None:
        self._latest: dict[str, Tensor] = {}
        self._sizes: dict[str, int | None] = {}
        self._sums: dict[str, Any] = defaultdict(float)
        self._examples: dict[str, int] = defaultdict(int)
        self._metrics: dict[str, Metric] = {}

    def log(self, name: str, value: Any, *, reduce_fx: Any = "mean", batch_size: int | None = None, **_: Any) -> None:
        if isinstance(value, Metric):
            self._metrics[name] = value
            return
        if reduce_fx not in ("mean", torch.mean):
            raise Unsupported(f"'{name}' is not logged as a mean")
        self._latest[name], self._sizes[name] = torch.as_tensor(value).reshape(()), batch_size

    def add(self, batch: Any) -> None:
        """Count what was logged since the last call, for `batch`."""
        latest, self._latest = self._latest, {}
        examples = None
        for name, value in latest.items():
            size = self._sizes[name] or (examples := examples or extract_batch_size(batch))
            self._sums[name] += value.to(torch.promote_types(value.dtype, torch.float32)) * size
            self._examples[name] += size

    def means(self) -> dict[str, Tensor]:
        means = {name: total / self._examples[name] for name, total in self._sums.items()}
        return means | {name: each.compute().reshape(()) for name, each in self._metrics.items()}
