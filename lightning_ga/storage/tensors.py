"""tensors/: the large tensors of a run's checkpoints, each in one file that is named by its content.

So a tensor is written once, however many individuals and checkpoints have it. In memory it is then only a view of its
file, and a population of large networks takes the driver little more than the ones under way.
"""

import hashlib
import os
import threading
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from lightning_ga.core import wire
from lightning_ga.storage.files import replacing, writing

_WORTH_A_FILE = 2**20


def is_large(value: Any) -> bool:
    """Whether this is a tensor that gets a file."""
    return type(value) is Tensor and wire.is_dense(value) and value.nbytes >= _WORTH_A_FILE and value.is_contiguous()


class TensorFiles:
    """Puts tensors into the folder, and takes them out."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._names = WeakTensorKeyDictionary()
        self._sound: set[str] = set()
        """The files that this process has written or verified. Another of the same name may be damaged."""
        self._synced: set[str] = set()

    def put(self, tensor: Tensor) -> str:
        """Write the tensor unless it is there, make it a view of its file, and return that file's name."""
        with self._lock:
            name: str = self._names.get(tensor) or hashlib.sha256(_raw(tensor)).hexdigest()
            if name not in self._sound:
                with writing(self._path):
                    self._path.mkdir(exist_ok=True)
                with replacing(self._path / name) as file:
                    file.write(_raw(tensor))
                self._sound.add(name)
            if tensor not in self._names:
                tensor.data = self._mapped(name, tensor.dtype, tensor.shape)
                self._names[tensor] = name
        return name

    def get(self, name: str, dtype: torch.dtype, shape: Collection[int]) -> Tensor:
        """Raises OSError or ValueError if the file is missing or damaged."""
        with (self._path / name).open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != name:
                raise ValueError(name)
        self._sound.add(name)
        self._names[tensor := self._mapped(name, dtype, shape)] = name
        return tensor

    def names(self) -> set[str]:
        """Those of the files whose tensors are in use."""
        return set(self._names.values())

    def sync(self, names: Collection[str]) -> None:
        """Wait until these files are on the disk."""
        for name in set(names) - self._synced:
            with writing(self._path), (self._path / name).open("rb+") as file:
                os.fsync(file.fileno())
        self._synced = set(names)

    def keep_only(self, names: Collection[str]) -> None:
        """A tensor that is still in use outlives its file, and is written again if a checkpoint needs it."""
        for path in self._path.iterdir() if self._path.exists() else ():
            if path.name not in names:
                with suppress(OSError):  # Windows and NFS keep a file that is mapped.
                    path.unlink()
                    self._sound.discard(path.name)

    def drop_pages(self) -> None:
        """Give back the memory that reading the tensors has taken."""
        with self._lock:
            for tensor, name in list(self._names.items()):
                if name in self._sound:
                    tensor.data = self._mapped(name, tensor.dtype, tensor.shape)

    def _mapped(self, name: str, dtype: torch.dtype, shape: Collection[int]) -> Tensor:
        size = torch.Size(shape)
        return torch.from_file(str(self._path / name), False, size.numel(), dtype=dtype).view(size).detach()


def _raw(tensor: Tensor) -> memoryview:
    return memoryview(tensor.reshape(-1).view(torch.uint8).numpy())
