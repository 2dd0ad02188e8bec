"""The built-in measures of how far a module's outputs lie from their targets, as in Dias et al. (2017)."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from lightning_ga.core.settings import DEVIATIONS
from lightning_ga.worker.scoring.classification import NotAClassifier


class Deviation:
    """Targets of the outputs' own shape are taken as they are, and class numbers as one-hot rows."""

    def __init__(self) -> None:
        # As with the error, only the whole pass can tell probabilities from logits.
        self._sums: Any = 0
        self._sums_as_logits: Any = 0
        self._are_logits: Any = False
        self._count, self._low, self._high = 0, math.inf, -math.inf

    def add(self, outputs: Tensor, targets: Tensor) -> None:
        are_classes, outputs = not targets.is_floating_point(), outputs.float()
        if outputs.numel() == targets.numel():
            targets, squashed = targets.reshape(outputs.shape), outputs.sigmoid()
        elif are_classes and outputs.dim() == 2 and len(outputs) == targets.numel():
            targets, squashed = functional.one_hot(targets.flatten(), outputs.shape[1]), outputs.softmax(1)
        else:
            raise NotAClassifier(
                f"forward gives shape {list(outputs.shape)} for targets of shape {list(targets.shape)}"
            )
        self._sums += _all_sums(targets - outputs)
        self._count += outputs.numel()
        low, high = (0.0, 1.0) if are_classes else map(float, targets.aminmax())
        self._low, self._high = min(self._low, low), max(self._high, high)
        if are_classes:
            self._sums_as_logits += _all_sums(targets - squashed)
            self._are_logits |= ((outputs < 0) | (outputs > 1)).any()

    def measures(self) -> dict[str, float]:
        if not self._count:
            return {}
        totals = zip(DEVIATIONS, self._sums_as_logits if self._are_logits else self._sums, strict=True)
        return {name: float(scaled(total, name, self._count, self._high - self._low)) for name, total in totals}


def sums(errors: Tensor, name: str) -> Tensor:
    """Along the last axis: of absolute errors, of their exponentials, or under any other name of their squares."""
    terms = (
        errors.abs()
        if name == "sae"
        else errors.abs().cpu().double().exp()
        if name == "exponential"
        else errors.square()
    )
    return terms.sum(-1).cpu().double()


def scaled(total: Tensor, name: str, count: int, span: float) -> Tensor:
    """Prechelt's measure is a percentage, of `count` targets that lie within `span`. The others are plain sums."""
    return 100 * span * total / count if name == "prechelt" else total


def _all_sums(errors: Tensor) -> Tensor:
    return torch.stack([sums(errors.flatten(), name) for name in DEVIATIONS])
