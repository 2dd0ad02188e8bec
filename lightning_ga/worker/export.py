"""Lightning checkpoints: the one that a trained module becomes, and the one that a population starts from."""

import dataclasses
import enum
import pickle
from collections.abc import Mapping
from inspect import Parameter
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer

from lightning_ga import compat
from lightning_ga.core.classes import holds_class_path
from lightning_ga.core.errors import InputError
from lightning_ga.core.records import ATTRIBUTES_KEY, DROPPED_KEY, GENES_KEY, Weights
from lightning_ga.core.signatures import signature
from lightning_ga.worker.copying import HostTensors
from lightning_ga.worker.factory import ModuleFactory, do_nothing, override

_MISSING_ARGUMENT = "lightning_ga.core.errors.MissingArgument"


class NotPlain(Exception):
    """The value cannot be stored without pickling code."""


def plain(value: Any) -> Any:
    """`value` in the types that `torch.load(weights_only=True)` accepts."""
    if isinstance(value, torch.Tensor):
        return value.detach().cpu() if value.requires_grad or not value.is_cpu else value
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


def to_checkpoint(
    factory: ModuleFactory,
    module: LightningModule,
    weights: Weights,
    carry: Mapping[str, Any],
    trainer: Trainer | None = None,
    to_host: HostTensors | None = None,
) -> dict[str, Any]:
    """A checkpoint to load or to train on from: with the state of `trainer`, or else with new optimizers."""
    checkpoint: dict[str, Any] = {"epoch": 0, "global_step": 0, "optimizer_states": [], "lr_schedulers": []}
    saved = _of_trainer(trainer, weights, to_host or HostTensors()) if trainer else {"state_dict": dict(weights)}
    saved |= _arguments(factory, module) | {"pytorch-lightning_version": str(factory.pl.__version__)}
    extras = {GENES_KEY: factory.model_genes, ATTRIBUTES_KEY: carry.get("attributes")}
    saved = checkpoint | saved | {key: each for key, each in extras.items() if each}
    module.on_save_checkpoint(saved)
    state_dict = saved.pop("state_dict")
    if dropped := _dropped(factory, weights, state_dict):
        saved[DROPPED_KEY] = dropped
    return checkpoint | plain_items(saved) | {"state_dict": state_dict}


def _dropped(factory: ModuleFactory, weights: Weights, saved: Weights) -> dict[str, Any]:
    """A hook may leave out frozen weights. They are lost if they were drawn at random, and not if they were loaded."""
    dropped = {key: each for key, each in weights.items() if key not in saved and torch.is_tensor(each)}
    if dropped and factory.same_when_built is None:
        new = factory.new_module()
        frozen = {key: each for key, each in new.state_dict(keep_vars=True).items() if key in dropped}
        factory.same_when_built = {
            key
            for key, each in frozen.items()
            if not each.requires_grad and torch.equal(each.to(dropped[key]), dropped[key])
        }
    return {key: each for key, each in dropped.items() if key not in (factory.same_when_built or ())}


def _of_trainer(trainer: Trainer, weights: Weights, to_host: HostTensors) -> dict[str, Any]:
    """Lightning's own checkpoint with `weights`, after the callbacks' hooks and before the module's."""
    module = trainer.lightning_module
    override(module, state_dict=lambda *_, **__: dict(weights), on_save_checkpoint=do_nothing)
    try:
        whole = compat.whole_checkpoint(trainer)
    finally:
        del vars(module)["state_dict"], vars(module)["on_save_checkpoint"]
    own = set(map(id, weights.values()))
    return {
        key: compat.tree_map(
            lambda each: to_host(each) if torch.is_tensor(each) and id(each) not in own else each, part
        )
        for key, part in whole.items()
        if "hparams" not in key and "hyper_parameters" not in key
    }


def _arguments(factory: ModuleFactory, module: LightningModule) -> dict[str, Any]:
    """For `load_from_checkpoint`, whose caller has to pass any argument again that is an object."""
    model, checkpoint = factory.model, dict[str, Any]()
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
        # Left out, these would silently get their defaults. A stand-in raises an error that names it.
        if lost := [
            name
            for name, each in module.hparams_initial.items()
            if name not in arguments and name in accepted and accepted[name].default not in (each, Parameter.empty)
        ]:
            stand_ins = {name: {"class_path": _MISSING_ARGUMENT, "init_args": {"name": name}} for name in lost}
            arguments = compat.as_cli_arguments(arguments | stand_ins, None, factory.pl.__name__)
    return checkpoint | {"hyper_parameters": arguments}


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
