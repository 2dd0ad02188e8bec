"""Finds, downloads and reads the four IDX files of MNIST and its look-alikes."""

import gzip
import hashlib
import http.client
import math
import os
import struct
import urllib.request
import zlib
from pathlib import Path
from typing import Any

import platformdirs
import torch
from torch import Tensor

from lightning_ga.core.errors import InputError

_NAMES = [f"{split}-{kind}-ubyte" for split in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]
_TIMEOUT = 30


class IdxSet:
    """One data set in MNIST's format."""

    def __init__(self, name: str, source: Any, root: Path | str | None, mirror: str | None) -> None:
        """`source` is torchvision's class for the data set, which knows its layout, address and checksums."""
        self._name, self._source, self._root, self._mirror = (name, source, root and Path(root).expanduser(), mirror)

    def read(self) -> list[tuple[Tensor, Tensor]]:
        """Images and labels, for training and then for testing."""
        paths = self.locate()
        pairs = []
        for images_path, labels_path in (paths[:2], paths[2:]):
            images, labels = self._read(images_path, 3), self._read(labels_path, 1)
            if len(images) != len(labels):
                raise InputError(
                    f"{images_path} has {len(images):,} images, but {labels_path} has {len(labels):,} labels."
                )
            pairs.append((images, labels))
        return pairs

    def locate(self) -> list[Path]:
        """The four files, all from the first folder that has them, downloaded if none does."""
        for folder in self._folders():
            found = [_find(folder, name) for name in _NAMES]
            if all(found):
                return [each for each in found if each]
        target = self._root / self._name if self._root else self._cache()
        return [_find(target, name) or self._download(target / f"{name}.gz") for name in _NAMES]

    def _cache(self) -> Path:
        return platformdirs.user_cache_path("lightning-ga") / self._name

    def _folders(self) -> list[Path]:
        raw = Path(self._source.__name__, "raw")
        folders = [self._root / self._name, self._root / raw, self._root] if self._root else []
        if shared := os.environ.get("LIGHTNING_GA_DATA"):
            folders += [Path(shared, self._name), Path(shared, self._name, raw), Path(shared, raw)]
        return [*folders, self._cache()]

    def _searched(self) -> str:
        return f"Folders searched: {', '.join(map(str, self._folders()))}."

    def _read(self, path: Path, dimensions: int) -> Tensor:
        try:
            return _parse(path.read_bytes(), path.suffix == ".gz", dimensions)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot read {path}: {error}. {self._searched()} Replace the file, or delete it to have it downloaded."
            ) from None

    def _download(self, path: Path) -> Path:
        url = f"{(self._mirror or self._source.mirrors[0]).rstrip('/')}/{path.name}"
        try:
            with urllib.request.urlopen(url, timeout=_TIMEOUT) as response:
                content = response.read()
            # Another mirror may have compressed the same data differently.
            if (
                not self._mirror
                and hashlib.md5(content, usedforsecurity=False).hexdigest() != dict(self._source.resources)[path.name]
            ):
                raise ValueError("its checksum is wrong")
            _parse(content, True, 3 if "images" in path.name else 1)
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_name(f".{path.name}.{os.getpid()}")
            draft.write_bytes(content)
            draft.replace(path)
        except (OSError, ValueError, http.client.HTTPException) as error:
            # Name what a nearly complete folder lacks, which need not be the first download.
            nearest = min(([name for name in _NAMES if not _find(each, name)] for each in self._folders()), key=len)
            raise InputError(
                f"{self._name}: found no {', '.join(nearest)} (plain or .gz), and downloading {url} failed: {error}. "
                f"{self._searched()} Put the four IDX files in one of them, or point data.init_args.root or "
                "$LIGHTNING_GA_DATA at yours."
            ) from None
        return path


def _find(folder: Path, name: str) -> Path | None:
    names = (name, f"{name}.gz", name.replace("-idx", ".idx"))  # Some unpackers write the last.
    return next((folder / each for each in names if (folder / each).is_file()), None)


def _parse(content: bytes, gzipped: bool, dimensions: int) -> Tensor:
    try:
        content = gzip.decompress(content) if gzipped else content
        magic, *shape = struct.unpack_from(f">{1 + dimensions}I", content)
    except EOFError, zlib.error, gzip.BadGzipFile, struct.error:
        raise ValueError("it is truncated or damaged") from None
    if magic != 0x800 + dimensions or not all(shape):
        raise ValueError("it is not an IDX file of the right kind")
    start = 4 * (1 + dimensions)
    if len(content) != start + math.prod(shape):
        raise ValueError(f"it is truncated or damaged, with {len(content):,} bytes for {start + math.prod(shape):,}")
    return torch.frombuffer(bytearray(content), dtype=torch.uint8, offset=start).view(shape)
