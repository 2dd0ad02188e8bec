"""Writes a file whole or not at all, and keeps two processes from writing to one folder."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import filelock

from lightning_ga.core.errors import InputError, RunError

LOCK = ".lock"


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
    """Replace the file by this text, in UTF-8. `durable` waits until it is on the disk."""
    with replacing(path, durable=durable) as file:
        file.write(text.encode())


def write_json(path: Path, content: dict[str, Any], durable: bool = False) -> None:
    """Replace the file by this JSON object."""
    write_text(path, json.dumps(content, indent=2) + "\n", durable)


def read_json(path: Path) -> dict[str, Any]:
    """The JSON object in a file, or an `InputError` that calls the file damaged."""
    try:
        return dict(json.loads(path.read_bytes()))
    except ValueError, TypeError:
        raise InputError(f"{path} is damaged.") from None


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder's lock, or raise `InputError` at once if another process does."""
    lock = filelock.FileLock(folder / LOCK, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"{folder} is in use by another lightning-ga process.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()
