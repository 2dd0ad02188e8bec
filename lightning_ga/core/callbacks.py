"""Hooks into a run. They are called in the driver's process."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning_ga.core.records import Generation, Record
from lightning_ga.core.settings import Fitness, Stop


@dataclass(frozen=True)
class Plan:
    """What is about to run."""

    folder: Path
    model: str
    method: str
    fitness: Fitness
    stop: Stop
    hardware: str
    generation: int
    """The first generation to run: above 0 on resuming."""
    outline: str = ""
    """What the method plans, if it tells."""
    seconds: float | None = None
    """About how long that will take, if it can be told."""


class Callback:
    """Subclass this and override any of the hooks."""

    def on_notice(self, text: str) -> None:
        """There is something that the user should know."""

    def on_start(self, plan: Plan) -> None:
        """Everything is built and checked, and training begins."""

    def on_evaluate(self, generation: int, phis: dict[int, int]) -> None:
        """These individuals, given as id and φ, are about to be trained."""

    def on_steps(self, individual: int, steps: int) -> None:
        """An individual has trained this many steps. May be called from another thread."""

    def on_individual(self, record: Record) -> None:
        """An individual has been trained and scored."""

    def on_generation(self, generation: Generation) -> bool | None:
        """A generation is finished and saved. Return True to stop the run."""
        return None

    def on_result(self, result: dict[str, Any]) -> None:
        """The run has stopped, for whatever reason, and best.ckpt is final. `result` is the content of result.json."""

    def on_end(self, result: dict[str, Any]) -> None:
        """The report is written too, and MLflow has had its time to catch up."""
