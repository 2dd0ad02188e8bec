"""Measures a lane's running statistics again, as `training.statistics` does under a Trainer."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from lightning_ga.compat import foreach
from lightning_ga.worker.training.statistics import tracking_norms


class Statistics:
    """A recording has each norm's momentum built in, so the batches' statistics are summed and divided at the end."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._sums = {
            each: [torch.zeros_like(tensor, dtype=torch.float32) for tensor in _statistics(each)]
            for each in tracking_norms(module)
            if each.training
        }
        self._calls = {each: sums[0].new_zeros(()) for each, sums in self._sums.items()}

    @contextmanager
    def measuring(self) -> Iterator[None]:
        """Around all the steps. Afterwards the module has their mean statistics, and its other buffers as before."""
        before = [(each, each.clone()) for each in self._module.buffers()]
        for norm, sums in self._sums.items():
            foreach.zero_([*sums, self._calls[norm]])
        yield
        with torch.no_grad():
            for buffer, value in before:
                buffer.copy_(value)
            for norm, sums in self._sums.items():
                for statistic, total in zip(_statistics(norm), sums, strict=True):
                    statistic.copy_(torch.where(self._calls[norm] > 0, total / self._calls[norm], statistic))

    @contextmanager
    def summing(self) -> Iterator[None]:
        """Around one step's Python."""
        with ExitStack() as stack, torch.no_grad():
            for norm in self._sums:
                stack.enter_context(norm.register_forward_hook(self._add))
                stack.callback(setattr, norm, "momentum", norm.momentum)
                norm.momentum = 1.0
            yield

    def _add(self, norm: Any, *_: Any) -> None:
        foreach.add_(self._sums[norm], _statistics(norm))
        self._calls[norm].add_(1)


def _statistics(norm: Any) -> list[Tensor]:
    return [norm.running_mean, norm.running_var]
