"""The state from which a run goes on, in a file that holds no pickled code."""

import pickle
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lightning_ga.core.errors import RunError
from lightning_ga.core.records import Individual, Population, Record, Transient
from lightning_ga.storage.files import replacing
from lightning_ga.storage.migrations import current_fields
from lightning_ga.storage.tensors import TensorFiles, is_large


@dataclass
class State:
    """All that a run needs to go on."""

    # As at the start of the generation under way, which is replayed on resuming.
    generation: int = 0
    population: Population | None = None
    next_id: int = 0
    position: int = 0
    # As now.
    finished: dict[int, Individual] = field(default_factory=dict)
    """The individuals of the generation under way that need no training when it is replayed."""
    records: dict[int, Record] = field(default_factory=dict)
    """Those of the population and of `finished`."""
    best: Record | None = None
    best_checkpoint: Mapping[str, Any] = field(default_factory=dict)
    incomplete: Individual | None = None
    """The best, while it lacks its errors or its Trainer's state."""
    ensemble: dict[str, Any] | None = None
    """The summary of ensemble.ckpt, until training goes on."""
    plateau: tuple[int, float, float] | None = None
    """The last generation that brought a real gain, the best cost then, and that of generation 0."""
    timing: tuple[float, float] | None = None
    """As in the `ModelInfo` with which the run began."""
    evaluated: int = 0
    steps: int = 0
    seconds: float = 0.0
    diverged: int = 0
    training_seconds: float = 0.0
    scoring_seconds: float = 0.0
    concluded_at: int = 0
    """How many had been evaluated when the method last concluded."""
    history_size: int = 0
    signature: dict[str, Any] = field(default_factory=dict)
    scoring_work: float = 0.0

    @property
    def work(self) -> float:
        """Steps, and the scoring for fitness counted as steps."""
        return self.steps + (self.evaluated - self.diverged) * self.scoring_work


_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (State, Population, Individual, Record)}
_KINDS["array"] = lambda data, dtype, shape: np.frombuffer(data, dtype).reshape(shape).copy()
_SCALARS = {type(None), bool, int, float, str}


class Damaged(Exception):
    """The file is missing, or is not a whole checkpoint."""


def encode(value: Any) -> Any:
    """A `State`, or any part of one, in plain types. It shares only its tensors with `value`."""
    if type(value) in _SCALARS:
        return value
    if is_dataclass(value) and type(value) in _KINDS.values():
        return {"__kind__": type(value).__name__} | {
            each.name: encode(getattr(value, each.name)) for each in fields(value)
        }
    if isinstance(value, Transient):
        return None
    if isinstance(value, Mapping):
        return {encode(key): encode(each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(encode, value))
    if isinstance(value, torch.Tensor | torch.dtype | torch.device | torch.Size) or type(value) is bytes:
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":  # Quicker than a tensor's own entry in the file.
        return {"__kind__": "array", "data": value.tobytes(), "dtype": value.dtype.str, "shape": value.shape}
    if type(value).__module__ == "numpy" and value.shape == ():
        return value.item()
    raise RunError(
        f"A {type(value).__name__} cannot be checkpointed. Keep numbers, text and tensors, in lists and dicts."
    )


def filed(encoded: Any, files: TensorFiles, names: set[str]) -> Any:
    """What `encode` gave, with each large tensor put into `files`. The `names` of those files are added."""
    if is_large(encoded):
        names.add(name := files.put(encoded))
        return {"__kind__": "file", "name": name, "dtype": encoded.dtype, "shape": tuple(encoded.shape)}
    if isinstance(encoded, dict):
        return {key: filed(each, files, names) for key, each in encoded.items()}
    return type(encoded)(filed(each, files, names) for each in encoded) if type(encoded) in (list, tuple) else encoded


def _decode(value: Any, files: TensorFiles) -> Any:
    if isinstance(value, dict):
        decoded = {key: _decode(each, files) for key, each in value.items() if key != "__kind__"}
        kind = value.get("__kind__")
        if kind == "file":
            return files.get(**decoded)
        return _KINDS[kind](**current_fields(kind, decoded)) if kind else decoded
    return type(value)(_decode(each, files) for each in value) if type(value) in (list, tuple) else value


def save_tensors(path: Path, content: Any, keep_as: Path | None = None, durable: bool = False) -> None:
    """`torch.save`, whole or not at all. The arguments are those of `files.replacing`."""
    with replacing(path, keep_as, durable) as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:  # torch reports a failed write as a fault of its own.
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def load(path: Path, files: TensorFiles) -> State:
    """The state in a checkpoint file, or `Damaged`."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch.load does not verify checksums.
                raise Damaged
        state = _decode(torch.load(path, map_location="cpu", weights_only=True), files)
    except (
        OSError,
        zipfile.BadZipFile,
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        ValueError,
        KeyError,
        TypeError,
    ) as error:
        raise Damaged from error
    if not isinstance(state, State):
        raise Damaged
    return state
