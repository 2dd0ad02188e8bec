"""Every use of a private or experimental name of torch or Lightning. tests/test_compat.py tries each.

pyproject.toml bounds both libraries from above, so that a new release is tried here first.
"""

import functools
import importlib.metadata
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx as make_fx
from torch.utils._pytree import tree_flatten as tree_flatten
from torch.utils._pytree import tree_leaves as tree_leaves
from torch.utils._pytree import tree_map as tree_map
from torch.utils._pytree import tree_unflatten as tree_unflatten

ConvBase = nn.modules.conv._ConvNd
NormBase = nn.modules.batchnorm._NormBase
"""The base of the norms that may keep running statistics."""
UNSAFE_VIEW = torch.ops.aten._unsafe_view.default
TRAINER_ATTRIBUTE = "_trainer"
"""Where a LightningModule holds its Trainer. The public setter would pass a stand-in on to its submodules."""

_FOREACH = "add add_ addcmul_ div lerp_ maximum_ mul mul_ norm sqrt_ sub_ zero_"
foreach = SimpleNamespace(**{name: getattr(torch, f"_foreach_{name}") for name in _FOREACH.split()})
"""Operations on a list of tensors, each in one kernel."""

_entry_points = functools.cache(importlib.metadata.entry_points)


def free_cublas_workspaces() -> None:
    """Make the next matrix product on each CUDA stream allocate its workspace anew."""
    torch._C._cuda_clearCublasWorkspaces()


def replace_convolution(layer: nn.Conv2d, convolve: Callable[..., torch.Tensor]) -> None:
    """Have one layer call `convolve(maps, weight, bias)`."""
    vars(layer)["_conv_forward"] = convolve


def inner_schedulers(scheduler: Any) -> list[Any]:
    """Those within a sequential or chained scheduler."""
    return list(getattr(scheduler, "_schedulers", ()))


def has_step_hooks(optimizer: Any) -> bool:
    """Whether any code is registered to run before or after the optimizer's step."""
    return any(getattr(optimizer, f"_optimizer_step_{when}_hooks", None) for when in ("pre", "post"))


def end_workers(loader: Any) -> None:
    """End a DataLoader's persistent workers. Left to the garbage collector, that takes five seconds for each."""
    if (running := getattr(loader, "_iterator", None)) is not None:
        with suppress(RuntimeError):  # A scheduler's SIGTERM may have reached them first.
            running._shutdown_workers()


def combined_like(combined: Any, loaders: Any) -> Any:
    """A CombinedLoader of `loaders`, in the mode of `combined`."""
    return type(combined)(loaders, combined._mode)


def hparams_name(module: Any) -> str | None:
    """The one argument of the module that holds all its hyperparameters, if it has such an argument."""
    return getattr(module, "_hparams_name", None)


def as_cli_arguments(arguments: dict[str, Any], class_path: str | None, package: str) -> dict[str, Any]:
    """Hyperparameters in LightningCLI's form, from which `load_from_checkpoint` builds nested objects."""
    return {**arguments, "_class_path": class_path, "_instantiator": f"{package}.cli.instantiate_module"}


def set_length(trainer: Any, steps: int, epochs: int | None, batches: int | None = None) -> None:
    """Change a built Trainer's `max_steps`, `max_epochs` and, if given, `num_training_batches`."""
    loop = trainer.fit_loop
    loop.epoch_loop.max_steps, loop.max_epochs, loop.max_batches = steps, epochs, batches or loop.max_batches


@contextmanager
def known_plugins(environment: type) -> Iterator[None]:
    """Each new Trainer searches every installed package for plugins, which takes longer than ten small steps.

    Within this block it gets the first search's result. `environment` is the `LightningEnvironment` of its package.
    """
    registry: Any = sys.modules[environment.__module__.partition(".plugins")[0] + ".utilities.registry"]
    search, registry.entry_points = registry.entry_points, _entry_points
    try:
        yield
    finally:
        registry.entry_points = search
