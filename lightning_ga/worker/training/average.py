"""The mean of the weights over the last steps of a fine-tune."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim import Optimizer

from lightning_ga.compat import foreach
from lightning_ga.core.work import Job

_MOST_SAMPLES = 100  # Neighbouring steps are too alike to add much to an average.


class WeightAverage:
    """Averages the parameters that the optimizers train, over the share of steps in `tuning.average`."""

    def __init__(self, optimizers: Sequence[Optimizer], job: Job) -> None:
        groups = [group for each in optimizers for group in each.param_groups]
        self._parameters = [each for group in groups for each in group["params"] if each.requires_grad]
        self._mean: list[Tensor] = []
        self._samples = self._steps = 0
        averaged = math.ceil(job.tuning.average * job.phi)
        self.sampled = range(job.phi, job.phi - averaged, -max(1, math.ceil(averaged / _MOST_SAMPLES)))
        """The steps, counted from 1, after which the weights join the average."""

    def after_step(self, steps: int) -> None:
        is_new, self._steps = steps > self._steps, steps
        if is_new and steps in self.sampled:
            self._sample()

    @torch.no_grad()
    def take(self) -> None:
        """Put the averaged weights, if there are any, in place of the last ones."""
        for parameter, mean in zip(self._parameters, self._mean, strict=False):
            parameter.copy_(mean)

    @torch.no_grad()
    def _sample(self) -> None:
        self._samples += 1
        wide = [each if each.dtype.itemsize >= 4 else each.float() for each in self._parameters]
        if self._mean:
            foreach.lerp_(self._mean, wide, 1 / self._samples)
        else:
            self._mean = [each.clone() for each in wide]
