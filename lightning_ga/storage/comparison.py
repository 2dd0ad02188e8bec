"""A comparison's folder: its plan, a run folder for each config and seed, and the tables made from those."""

import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lightning_ga.core.errors import InputError
from lightning_ga.storage.files import LOCK, read_json, write_json
from lightning_ga.storage.folder import FORMAT, RunFolder, require_format
from lightning_ga.storage.migrations import current_settings


class ComparisonFolder:
    """The paths within a comparison's folder, and its plan."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.report = self.path / "report.html"
        self.runs_table, self.summary_table = self.path / "runs.csv", self.path / "summary.csv"
        self._plan = self.path / "comparison.json"

    def exists(self) -> bool:
        return self._plan.is_file()

    def plan(self) -> dict[str, Any]:
        """`configs` by name and without credentials, `seeds`, the budget's `unit`, its `terms` in words, and `by`."""
        plan = dict(current_settings(read_json(self._plan)))
        require_format(self.path, plan)
        return plan

    def update_plan(self, **changes: Any) -> None:
        before = self.plan() if self.exists() else {"format": FORMAT, "uid": uuid.uuid4().hex}
        write_json(self._plan, before | changes, durable=True)

    def require_unused(self) -> None:
        if self.path.exists() and (not self.path.is_dir() or any(each.name != LOCK for each in self.path.iterdir())):
            raise InputError(f"{self.path} exists, and is neither a comparison nor an empty folder. Choose another.")

    def config(self, name: str) -> Path:
        return self.path / f"{name}.yaml"

    def run(self, name: str, seed: int) -> RunFolder:
        return RunFolder(self.path / "runs" / f"{name}-seed{seed}")

    def runs(self) -> Iterator[tuple[str, RunFolder]]:
        plan = self.plan()
        return ((name, self.run(name, seed)) for name in plan["configs"] for seed in plan["seeds"])

    def is_finished(self, run: RunFolder) -> bool:
        """A run that failed is tried again, unless it diverged: that is its result."""
        reason = run.result().get("stop_reason")
        return reason not in (None, "interrupted") and (reason != "failed" or run.manifest().get("diverged", False))

    def write_result(self, result: dict[str, Any]) -> None:
        write_json(self.path / "result.json", result)
