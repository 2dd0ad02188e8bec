"""A run's limits set against what it has spent: whether to go on, and which jobs to start."""

import math
import time
from collections.abc import Sequence

from lightning_ga.core.budget import Budget
from lightning_ga.core.records import Record
from lightning_ga.core.settings import Fitness, Stop
from lightning_ga.core.work import Job
from lightning_ga.storage.checkpoint import State


class BudgetTracker:
    """Compares a run's `State` with its `stop` settings."""

    def __init__(self, state: State, stop: Stop, fitness: Fitness) -> None:
        """Starts the clock, from the seconds that `state` has spent."""
        self._state, self._stop, self._fitness = state, stop, fitness
        self._clock_zero = time.monotonic() - state.seconds

    def lift(self) -> None:
        self._stop = Stop(seconds=None)

    def seconds(self) -> float:
        return time.monotonic() - self._clock_zero

    def time_left(self) -> float:
        return (self._stop.seconds or math.inf) - self.seconds()

    @property
    def is_out_of_time(self) -> bool:
        return bool(self._state.evaluated) and self.time_left() <= 0

    @property
    def spent_limit(self) -> str:
        """Which limit left a job unaffordable."""
        return "steps" if self._state.steps >= (self._stop.steps or math.inf) else "work"

    def reason_to_stop(self) -> str | None:
        state, stop, cost = self._state, self._stop, self._fitness.cost
        # Only between generations, so that the result does not depend on which worker was quickest.
        if (best := state.best) and not state.finished:
            error = best.train_error if self._fitness.split == "train" else best.metrics.get("val_error")
            if stop.target is not None and cost(best.fitness) <= cost(stop.target):
                return "target"
            if stop.error is not None and error is not None and error <= stop.error:
                return "target"
        if state.population and state.population.final:
            return "finished"
        if stop.generations is not None and state.generation >= stop.generations:
            return "generations"
        return "seconds" if self.is_out_of_time else None

    def budget(self) -> Budget:
        """As at the generation's start, so that a replay plans the same."""
        state = self._state
        steps, work = self._spent_before(0)
        is_timed = state.training_seconds and state.steps
        pace = (state.training_seconds / state.steps, state.scoring_seconds / state.evaluated) if is_timed else None
        return Budget(self._stop, steps, round(work, 3), state.seconds, state.scoring_work, pace)

    def affordable(self, jobs: Sequence[Job]) -> dict[int, int]:
        """The id and φ of the jobs to run: those for which all earlier ones are sure to leave a step."""
        state, stop = self._state, self._stop
        steps, work = self._spent_before(min((job.id for job in jobs), default=0))
        affordable = {}
        for job in jobs:
            if job.id in state.finished:
                steps, work = steps + state.records[job.id].steps, work + self._work_of(state.records[job.id])
            elif steps < (stop.steps or math.inf) and round(work) < (stop.work or math.inf):
                affordable[job.id] = job.phi
                steps, work = steps + job.phi, work + job.phi + state.scoring_work
        return affordable

    def _spent_before(self, first: int) -> tuple[int, float]:
        """Steps and work, without this generation's individuals from the id `first` on."""
        state = self._state
        later = [state.records[id] for id in state.finished if id >= first]
        return state.steps - sum(each.steps for each in later), state.work - sum(map(self._work_of, later))

    def _work_of(self, record: Record) -> float:
        return record.steps + self._state.scoring_work * (record.status == "ok")
