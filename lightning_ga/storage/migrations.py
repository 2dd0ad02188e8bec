"""Reads what earlier formats stored as the current format would have it. The files themselves are not rewritten."""

from typing import Any

# Formats 1 and 2 name classes by these modules.
_MOVED = {
    "zoo.block_graph": "methods.cnn.module",
    "zoo.neuron_graph": "methods.wiring.module",
    "zoo.program_chain": "methods.programs.module",
    "methods.cooperative": "methods.programs.cooperative",
    "operators.selection": "methods.selection",
    **{f"operators.{name}": f"methods.weights.{name}" for name in ("crossover", "mutation")},
    **{f"methods.{name}": f"methods.weights.{name}" for name in ("sgd", "strong", "weight_ga")},
    **{f"methods.{name}": f"methods.wiring.{name}" for name in ("epnet", "gnarl", "maniezzo", "neat")},
    **{f"methods.{name}": f"methods.cnn.{name}" for name in ("cgp_cnn", "codeepneat")},
}
_KEYS_OF_THE_GA = {
    *("name", "population", "elite", "founders", "shared_ancestor", "cull_above", "selection", "crossover"),
    *("crossover_rate", "align", "mutation", "mutation_rate", "mutation_strength", "phi", "genes"),
    *("gene_mutation_rate", "inherit", "schedule", "average", "soup"),
}


def current_settings(stored: Any) -> Any:
    """Settings, or anything that holds them, as they are named today."""
    if isinstance(stored, dict):
        if stored.get("name") in ("recommended", "weight_ga") and stored.get("inherit") in ("optimizer", "schedule"):
            stored = stored | {"inherit": "line"}
        if stored.get("name") == "recommended" and stored.keys() == _KEYS_OF_THE_GA:
            stored = stored | {"name": "weight_ga"}  # Up to format 3 the default was that GA, with all keys stored.
        return {key: _path(each) if key == "class_path" else current_settings(each) for key, each in stored.items()}
    return list(map(current_settings, stored)) if isinstance(stored, list) else stored


def current_fields(kind: str, stored: dict[str, Any]) -> dict[str, Any]:
    """The fields of a checkpoint's `Record`, `Individual` or other part."""
    if kind == "Individual" and "kinds" in stored.get("carry", ()):
        return stored | {"carry": _carry(stored["carry"], stored["phi"])}
    return current_record(stored) if kind == "Record" else stored


def _carry(stored: dict[str, Any], phi: int) -> dict[str, Any]:
    """Up to format 2, a carry had the state of optimizers and schedulers, and no count of steps or epochs.

    Nor had a line a length. A module that plans from one gets that of a hundred fine-tunes.
    """
    line = {"kinds": stored["kinds"], "optimizers": stored["optimizers"], "planned": 100 * phi}
    line["scheduler_steps"] = [after.get("last_epoch", 0) for _, after in stored.get("schedules", ())]
    return {"line": line} | {key: stored[key] for key in stored.keys() & {"weights"}}


def current_record(stored: dict[str, Any]) -> dict[str, Any]:
    """A `Record`'s fields. Up to format 2, only its operator told that a method made it once the run had stopped."""
    return {"concludes": stored["operators"] in ("soup", "final"), **stored}


def _path(stored: Any) -> Any:
    module, _, name = str(stored).rpartition(".")
    package, _, inner = module.partition(".")
    return f"{package}.{_MOVED[inner]}.{name}" if package == "lightning_ga" and inner in _MOVED else stored
