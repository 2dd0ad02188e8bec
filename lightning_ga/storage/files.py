"""Writes a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from lightning_ga.core.errors import RunError


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failed write, as on a full disk, into a message."""
    try:
        yield
    except OSError as error:
        raise RunError(
            f"Cannot write {path}: {error.strerror}. The last checkpoint is whole: make room, then resume the run."
        ) from None


@contextmanager
def replacing(path: Path, keep_as: Path | None = None, durable: bool = False) -> Iterator[BinaryIO]:
    """Write beside `path`, then take its place. `durable` waits for the disk, to survive a power cut."""
    draft = path.with_name(f".{path.name}.draft")
    with writing(path):
        try:
            with draft.open("wb") as file:
                yield file
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            if keep_as and path.exists():
                path.replace(keep_as)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def write_text(path: Path, text: str, durable: bool = False) -> None:
    with replacing(path, durable=durable) as file:
        file.write(text.encode())
