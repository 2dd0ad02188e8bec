"""A run folder's layout and its small files. Nothing here needs torch."""

import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from lightning_ga.core.errors import InputError
from lightning_ga.core.records import Record
from lightning_ga.storage.files import write_text
from lightning_ga.storage.history import History

FORMAT = 1
_LOCK = ".lock"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.config = self.path / "config.yaml"
        self.individuals = self.path / "individuals.csv"
        self.best = self.path / "best.ckpt"
        self.report = self.path / "report.html"
        self.checkpoint = self.path / "checkpoint.pt"
        self.previous_checkpoint = self.path / "checkpoint.previous.pt"
        self.history = History(self.path / "history.jsonl")
        self._manifest = self.path / "run.json"
        self._result = self.path / "result.json"

    @classmethod
    def existing(cls, path: Path) -> "RunFolder":
        folder = cls(path)
        if not folder._manifest.is_file():
            raise InputError(f"{path} is not a run folder: it has no run.json.")
        if (found := folder.manifest().get("format")) != FORMAT:
            raise InputError(
                f"{path} has format {found}, and this version reads format {FORMAT}. Upgrade lightning-ga."
            )
        return folder

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = filelock.FileLock(self.path / _LOCK, blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InputError(f"{self.path} is in use by another lightning-ga process.") from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from None
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def created(self, config: str, keep_folder: bool, **manifest: Any) -> Iterator[None]:
        """Make a new run here and hold its lock. If it fails before anything is trained, remove its files."""
        self._refuse_if_used()
        with self.locked():
            self._refuse_if_used()
            try:
                write_text(self.config, config, durable=True)
                self._write(self._manifest, {"format": FORMAT, "uid": uuid.uuid4().hex, **manifest}, durable=True)
                yield
            except Exception:
                if not self.history.size():
                    self._remove(keep_folder)
                raise

    def manifest(self) -> dict[str, Any]:
        """What identifies the run: its format, id, name, settings without credentials, and MLflow store."""
        return self._read(self._manifest)

    def update_manifest(self, **changes: Any) -> None:
        self._write(self._manifest, self.manifest() | changes, durable=True)

    def result(self) -> dict[str, Any]:
        """Empty if the file is missing or damaged: resuming makes it again."""
        with suppress(InputError, FileNotFoundError):
            return self._read(self._result)
        return {}

    def write_result(self, result: dict[str, Any]) -> None:
        self._write(self._result, result)

    def records(self) -> list[Record]:
        return sorted(
            (each for entry in self.history.entries() for each in entry.individuals), key=lambda each: each.id
        )

    def _refuse_if_used(self) -> None:
        if self._manifest.exists():
            raise InputError(
                f"{self.path} already holds a run. Continue it with `lightning-ga resume`, or choose another folder."
            )
        if self.path.exists():
            names = {each.name for each in self.path.iterdir()} if self.path.is_dir() else {self.path.name}
            # All that a driver leaves if it is killed while making the folder.
            leftovers = {_LOCK, "config.yaml", ".config.yaml.draft", ".run.json.draft"} if _LOCK in names else set()
            if names - leftovers:
                raise InputError(f"{self.path} exists and is not an empty folder. Choose another.")

    def _remove(self, keep_folder: bool) -> None:
        own = (
            self.config,
            self.individuals,
            self.report,
            self.path / "history.jsonl",
            self._manifest,
            self._result,
            self.path / _LOCK,
        )
        for path in own:
            path.unlink(missing_ok=True)
        if not keep_folder and not any(self.path.iterdir()):
            self.path.rmdir()

    @staticmethod
    def _read(path: Path) -> dict[str, Any]:
        try:
            return dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError):
            raise InputError(f"{path} is damaged.") from None

    @staticmethod
    def _write(path: Path, content: dict[str, Any], durable: bool = False) -> None:
        write_text(path, json.dumps(content, indent=2) + "\n", durable)
