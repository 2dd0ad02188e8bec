"""Finds the layers of a module that can evolve."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase

from torch import Tensor, nn
from torch.nn.utils.parametrize import ParametrizationList, type_before_parametrizations

from lightning_ga.core.errors import InputError, suggest
from lightning_ga.core.layers import Layer
from lightning_ga.core.settings import LayerFilter
from lightning_ga.worker.checks.units import divide


def discover(
    root: nn.Module, trained: Collection[Tensor], feeders: Mapping[str, str | None], patterns: LayerFilter
) -> tuple[Layer, ...]:
    """The layers made of the `trained` parameters and their running statistics, narrowed by `patterns`."""
    keys = _keys_by_tensor(root, patterns)
    trained_ids = {id(each) for each in trained}
    layers: dict[str, Layer] = {}
    home: dict[int, str] = {}
    # Norms go last, so that their feeders are there to be joined.
    for path, module in sorted(root.named_modules(), key=lambda item: bool(feeders.get(item[0]))):
        tensors = {name: each for name, each in _own_tensors(module, trained_ids).items() if id(each) in keys}
        for units in divide(module, tensors):
            name = ".".join(filter(None, (path, units.suffix))) or "module"
            # A tied weight's bias joins the layer that has the weight; a norm joins its feeder.
            tied = [home[id(tensors[each])] for each in units.owners if id(tensors[each]) in home]
            host = layers.get(tied[0] if tied else feeders.get(path) or name)
            if host is None or host.units != units.count:
                kind = "Parameter" if units.suffix in tensors else type_before_parametrizations(module).__name__
                host = Layer(name, kind, units.count, {})
            owners = dict(host.owners)
            for each, owner in units.owners.items():
                if id(tensors[each]) not in home:
                    home[id(tensors[each])] = host.name
                    owners |= dict.fromkeys(keys[id(tensors[each])], owner)
            if owners:
                layers[host.name] = Layer(host.name, host.kind, host.units, owners)
    if not layers:
        raise InputError("No layer can evolve: every parameter is frozen, in no optimizer, or left out by `layers`.")
    return tuple(layers.values())


def _own_tensors(module: nn.Module, trained_ids: set[int]) -> dict[str, Tensor]:
    if isinstance(module, ParametrizationList):
        return {}  # Its tensors count as those of the module that it parametrizes.
    parameters: dict[str, Tensor] = dict(module.named_parameters(recurse=False))
    for name, stand_ins in getattr(module, "parametrizations", {}).items():
        parameters |= stand_ins.named_parameters(f"parametrizations.{name}", recurse=False)
    own = {name: each for name, each in parameters.items() if id(each) in trained_ids and each.numel()}
    if own or (module.training and not parameters):
        buffers = dict(module.named_buffers(recurse=False))
        own |= {name: buffers[name] for name in ("running_mean", "running_var") if name in buffers}
    return own


def _keys_by_tensor(root: nn.Module, patterns: LayerFilter) -> dict[int, list[str]]:
    """Each selected tensor's keys in the state dict: several if it is tied."""
    keys = defaultdict(list)
    for key, tensor in root.state_dict(keep_vars=True).items():
        keys[id(tensor)].append(key)
    every_key = [key for names in keys.values() for key in names]
    for setting, listed in (("include", patterns.include), ("exclude", patterns.exclude)):
        for pattern in listed:
            if not _matches(every_key, [pattern]):
                paths = {key.rpartition(".")[0] or key for key in every_key}
                raise InputError(f"layers.{setting}: '{pattern}' matches nothing. {suggest(pattern, paths)}")
    return {
        tensor: names
        for tensor, names in keys.items()
        if _matches(names, patterns.include or ["*"]) and not _matches(names, patterns.exclude)
    }


def _matches(keys: Sequence[str], patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(key, each) or fnmatchcase(key, f"{each}.*") for key in keys for each in patterns)
