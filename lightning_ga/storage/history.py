"""history.jsonl: every individual and generation of a run, one line for each time that it was saved."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lightning_ga.core.errors import InputError
from lightning_ga.core.records import Record
from lightning_ga.storage.files import writing
from lightning_ga.storage.migrations import current_record


@dataclass(frozen=True)
class HistoryEntry:
    """One line of the file."""

    generation: int
    individuals: tuple[Record, ...]
    """Those evaluated since the last entry, or the winner again with the errors that it lacked."""
    members: tuple[int, ...] | None
    """The population's ids, best first. None if the entry closes no generation."""
    best: int
    """The best individual ever seen. This and what follows are for the whole run so far."""
    evaluated: int
    steps: int
    seconds: float
    timestamp: float
    work: float | None = None
    diversity: float | None = None
    """The population's, if it has several members."""


class History:
    """Reads the file, and adds to its end."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self, start: int = 0) -> Iterator[tuple[HistoryEntry, int]]:
        """The entries from byte `start` on, each with the byte where it ends."""
        if not self._path.exists():
            return
        with self._path.open("rb") as file:
            file.seek(start)
            for line in file:
                if not line.endswith(b"\n"):
                    return  # Still being written, or cut short by a crash.
                start += len(line)
                try:
                    fields = json.loads(line)
                    fields["individuals"] = tuple(Record(**current_record(each)) for each in fields["individuals"])
                    fields["members"] = fields["members"] and tuple(fields["members"])
                    entry = HistoryEntry(**fields)
                except ValueError, TypeError, KeyError:
                    raise InputError(f"{self._path} is damaged before byte {start}.") from None
                yield entry, start

    def entries(self) -> list[HistoryEntry]:
        return [entry for entry, _ in self.read()]

    def size(self) -> int:
        return self._path.stat().st_size if self._path.exists() else 0

    def cut(self, size: int) -> None:
        """Drop what was written after the checkpoint that knew `size` bytes."""
        if self.size() > size:
            os.truncate(self._path, size)

    def append(self, *entries: HistoryEntry) -> int:
        """Add entries, and return the new size."""
        with writing(self._path), self._path.open("ab") as file:
            file.writelines(json.dumps(each, default=vars).encode() + b"\n" for each in entries)
            file.flush()
            os.fsync(file.fileno())
            return file.tell()
