"""Lightning checkpoints: the one that a trained module becomes, and the one that a population starts from."""

import dataclasses
import enum
import pickle
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule

from lightning_ga import compat
from lightning_ga.core.classes import holds_class_path
from lightning_ga.core.errors import InputError
from lightning_ga.core.records import GENES_KEY, Weights
from lightning_ga.core.signatures import signature
from lightning_ga.worker.factory import ModuleFactory


class NotPlain(Exception):
    """The value cannot be stored without pickling code."""


def plain(value: Any) -> Any:
    """`value` in the types that `torch.load(weights_only=True)` accepts."""
    if isinstance(value, torch.Tensor):
        return value.detach().cpu()
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, Mapping):
        return {plain(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(plain, value))
    if value is None or type(value) in (bool, int, float, str, bytes, torch.dtype, torch.device):
        return value
    if isinstance(value, str) and not isinstance(value, enum.Enum):
        return str.__str__(value)
    raise NotPlain(type(value).__name__)


def plain_items(values: Mapping[Any, Any]) -> dict[Any, Any]:
    """Leaves out what is not plain."""
    kept = {}
    for key, value in values.items():
        try:
            kept[key] = plain(value)
        except NotPlain:
            continue
    return kept


def to_checkpoint(factory: ModuleFactory, module: LightningModule, weights: Weights) -> dict[str, Any]:
    """A checkpoint for `load_from_checkpoint`. An argument that is an object is left for its caller to pass."""
    model = factory.model
    checkpoint: dict[str, Any] = {
        "state_dict": dict(weights),
        "pytorch-lightning_version": str(factory.pl.__version__),
    }
    # The arguments as saved, not as the module may have changed them since.
    arguments = plain_items(module.hparams_initial)
    given = model.init_args if type(module).__name__ == model.name else {}
    accepted = signature(type(module)).parameters
    if (all_in_one := compat.hparams_name(module)) in accepted:
        checkpoint["hparams_name"] = all_in_one
    elif holds_class_path(given) or any(_needs_building(module.hparams_initial.get(name)) for name in given):
        arguments = compat.as_cli_arguments(given, model.class_path, factory.pl.__name__)
    else:
        arguments = {**given, **arguments}
    checkpoint["hyper_parameters"] = arguments
    if factory.model_genes:
        checkpoint[GENES_KEY] = factory.model_genes
    module.on_save_checkpoint(checkpoint)
    state_dict = checkpoint.pop("state_dict")
    return {**plain_items(checkpoint), "state_dict": state_dict}


def _needs_building(value: Any) -> bool:
    return isinstance(value, enum.Enum | PurePath) or dataclasses.is_dataclass(value) or callable(value)


def read_weights(path: str, expected: Weights) -> Weights:
    """The weights in a Lightning checkpoint or a bare state dict, checked against the module's."""
    try:
        saved = torch.load(Path(path), map_location="cpu", weights_only=True)
    except OSError as error:
        raise InputError(f"start_from: cannot read {path}: {error.strerror}.") from None
    except pickle.UnpicklingError, RuntimeError, EOFError, IndexError, KeyError:
        raise InputError(
            f"start_from: {path} is not a checkpoint that torch.load(weights_only=True) opens. If you trust "
            "it, load it yourself and save its state_dict alone."
        ) from None
    weights = saved.get("state_dict", saved) if isinstance(saved, dict) else {}
    wrong = [
        key
        for key in {**expected, **weights}
        if key not in weights or key not in expected or np.shape(weights[key]) != np.shape(expected[key])
    ]
    if wrong:
        raise InputError(
            f"start_from: {path} does not fit the model. Missing, extra or of another shape: "
            f"{', '.join(map(str, wrong[:5]))}{', ...' if wrong[5:] else ''}."
        )
    return dict(weights)
