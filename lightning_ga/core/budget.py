"""How much of a run's budget is left, for a method that plans ahead."""

import math
from dataclasses import dataclass, field

from lightning_ga.core.errors import InputError
from lightning_ga.core.settings import Stop


@dataclass(frozen=True)
class Budget:
    """The limits, and what was spent before the generation under way."""

    stop: Stop = field(default_factory=Stop)
    steps: int = 0
    work: float = 0.0
    seconds: float = 0.0
    scoring: float = 0.0
    """The work of measuring one fitness."""
    pace: tuple[float, float] | None = None
    """The seconds that a step has taken, and those that the rest of an individual has. Unknown at first."""
    timing: tuple[float, float] | None = None
    """The same by the clock while all workers are busy, and known from the start if the method `plans`."""
    workers: int = 1

    @property
    def limits_steps(self) -> bool:
        return bool(self.stop.steps or self.stop.work or self.stop.seconds)

    def require_a_limit_besides_steps(self) -> None:
        """For a method that trains nothing, which would otherwise never stop."""
        if self.stop.steps and not (self.stop.generations or self.stop.work or self.stop.seconds):
            raise InputError("stop.steps: this method takes no steps. Set stop.generations, stop.work or stop.seconds.")

    def steps_left(self, fine_tunes: int) -> int | None:
        """The steps that so many fine-tunes, one after another, can take together. None until that can be told."""
        stop, left = self.stop, []
        if stop.steps:
            left.append(float(stop.steps - self.steps))
        if stop.work:
            left.append(stop.work - self.work - fine_tunes * self.scoring)
        if stop.seconds and self.pace:
            left.append((stop.seconds - self.seconds - fine_tunes * self.pace[1]) / self.pace[0])
        return max(0, math.floor(min(left))) if left else None
