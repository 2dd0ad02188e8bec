"""What a module must be like for its steps to run outside the Trainer's loop, and how close the results must come."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch
from lightning.pytorch import LightningModule

from lightning_ga.core.records import Weights
from lightning_ga.worker.scoring.scorer import Pass

if TYPE_CHECKING:
    from lightning_ga.worker.worker import Worker

_TRANSFER_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")
_TRAINING_HOOKS = (
    *_TRANSFER_HOOKS,
    *(f"on_{what}_{when}" for what in ("fit", "train", "train_epoch", "train_batch") for when in ("start", "end")),
    *(
        "backward",
        "on_before_backward",
        "on_after_backward",
        "configure_gradient_clipping",
        "on_save_checkpoint",
        "configure_callbacks",
    ),
    *("optimizer_step", "on_before_optimizer_step", "optimizer_zero_grad", "on_before_zero_grad"),
)
_SCORING_HOOKS = [
    f"on_{stage}_{event}"
    for stage in ("validation", "test")
    for event in ("start", "end", "epoch_start", "epoch_end", "batch_start", "batch_end", "model_eval")
]
# Rounding moves a weight by far less than this share of its whole update, and a real difference by more.
_TOLERANCE = 0.02


class Unsupported(Exception):
    """The module needs the Trainer's own loop. The message says why, as the end of a sentence about the module."""


def require_plain_training(worker: Worker) -> None:
    """Raise `Unsupported` if any of the user's code but `training_step` would run during a fine-tune."""
    factory = worker.factory
    settings, module, datamodule = factory.config.trainer, factory.new_module(), worker.data.datamodule()
    hooks = [name for name in _TRAINING_HOOKS if factory.overrides(module, name)]
    hooks += [name for name in _TRANSFER_HOOKS if factory.overrides(datamodule, name)]
    if not module.automatic_optimization:
        raise Unsupported("it optimises manually")
    if hooks:
        raise Unsupported(f"{hooks[0]} is overridden, and only the Trainer's own loop calls it")
    if settings.callbacks or settings.plugins:
        raise Unsupported("trainer.callbacks and trainer.plugins need the Trainer's own loop")


def require_tensors_only(module: LightningModule) -> None:
    """Raise `Unsupported` if the module has extra state."""
    if not all(isinstance(each, torch.Tensor) for each in module.state_dict().values()):
        raise Unsupported("its state dict holds more than tensors")


def is_plain_pass(worker: Worker, plan: Pass) -> bool:
    """Whether a scoring pass consists of its steps alone."""
    module = worker.factory.new_module()
    has_hooks = plan.step and any(worker.factory.overrides(module, name) for name in _SCORING_HOOKS)
    return not (has_hooks or plan.measures_deviation)


def weights_agree(start: Weights, expected: Weights, found: Weights) -> bool:
    """Whether two fine-tunes from `start` differ by no more than rounding."""
    if found.keys() != expected.keys():
        return False
    # Over all tensors at once: Adam turns the rounding noise in a dead gradient into a full step.
    moved, apart = (
        sum(float((expected[key].double() - other[key].double()).square().sum()) for key in expected)
        for other in (start, found)
    )
    return apart <= _TOLERANCE**2 * moved


def logs_agree(expected: Mapping[str, float], found: Mapping[str, float]) -> bool:
    """Whether two scoring passes logged the same, but for rounding."""
    return found.keys() == expected.keys() and all(
        math.isclose(found[name], value, rel_tol=1e-3, abs_tol=1e-6) for name, value in expected.items()
    )
