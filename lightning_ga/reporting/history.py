"""A run's history, read once, and what follows from it."""

from functools import cached_property
from typing import Any

from lightning_ga.core.records import Record
from lightning_ga.core.settings import Fitness
from lightning_ga.core.summary import curves
from lightning_ga.storage.folder import RunFolder


class RunHistory:
    """A run's records by id, with its generations, its winner and that winner's ancestry."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self.manifest = folder.manifest()
        self.entries = folder.history.entries()
        born = (each for entry in self.entries for each in entry.individuals)
        self.records = {each.id: each for each in sorted(born, key=lambda each: each.id)}
        self.fitness: dict[str, Any] = self.manifest["settings"]["fitness"]
        self._fitness = Fitness.model_validate(self.fitness)

    @property
    def winner(self) -> Record | None:
        best = self.records[self.entries[-1].best] if self.entries else None
        return best if best and best.status == "ok" else None

    @cached_property
    def generations(self) -> list[dict[str, Any]]:
        return [
            {key: getattr(entry, key) for key in ("generation", "steps", "seconds", "diversity")}
            | {"members": list(entry.members)}
            | curves([self.records[id] for id in entry.members])
            for entry in self.entries
            if entry.members
        ]

    @cached_property
    def best_checkpoint(self) -> dict[str, Any]:
        """Empty if the file is gone."""
        import torch

        return dict(torch.load(self._folder.best, weights_only=True)) if self._folder.best.exists() else {}

    def cost(self, record: Record) -> float:
        return self._fitness.cost(record.fitness)

    def parents(self, record: Record) -> list[Record]:
        return [self.records[id] for id in (record.parent_a, record.parent_b) if id in self.records]

    @cached_property
    def ancestry(self) -> list[Record]:
        """The winner and all its ancestors, oldest first."""
        found, ahead = {}, [self.winner] if self.winner else []
        while ahead:
            if (record := ahead.pop()).id not in found:
                found[record.id] = record
                ahead += self.parents(record)
        return [found[id] for id in sorted(found)]

    @cached_property
    def line(self) -> list[Record]:
        """The winner's descent through leading parents, oldest first."""
        line = [self.winner] if self.winner else []
        while line and line[-1].parent_a in self.records:
            line.append(self.parents(line[-1])[0])
        return line[::-1]

    def schedule(self) -> list[dict[str, Any]]:
        """Each fine-tune on the winner's line: the step at which it began, its length and its genes."""
        rows, start = [], 0
        for each in self.line:
            if each.steps:
                rows.append(
                    {"id": each.id, "generation": each.generation, "start": start, "phi": each.phi, **each.genes}
                )
                start += each.steps
        return rows

    @property
    def elite(self) -> int:
        """How many members count as the elite. Just the best, under a method that names none."""
        return int(self.manifest["settings"]["method"].get("elite") or 1)

    def operator_successes(self) -> dict[str, tuple[int, int]]:
        """For each operator: its children that were born into the elite, and all its children."""
        elites = {
            id
            for entry in self.entries
            for id in (entry.best, *(entry.members or ())[: self.elite])
            if self.records[id].generation == entry.generation
        }
        counts: dict[str, tuple[int, int]] = {}
        for each in self.records.values():
            for operator in each.operators.split("+") if each.parent_a is not None else ():
                won, born = counts.get(operator, (0, 0))
                counts[operator] = won + (each.id in elites), born + 1
        return counts
