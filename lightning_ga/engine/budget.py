"""A run's limits set against what it has spent: whether to go on, and which jobs to start."""

import math
import time
from collections.abc import Sequence

from lightning_ga.core.budget import Budget
from lightning_ga.core.records import Record
from lightning_ga.core.settings import Fitness, Stop
from lightning_ga.core.work import Job
from lightning_ga.storage.checkpoint import State

_LEAST_PATIENCE, _REAL_GAIN, _DOUBTED_SHARE = 5, 0.003, 0.1


class BudgetTracker:
    """Compares a run's `State` with its `stop` settings."""

    def __init__(self, state: State, stop: Stop, fitness: Fitness, workers: int) -> None:
        """Starts the clock, from the seconds that `state` has spent."""
        self._state, self._stop, self._fitness = state, stop, fitness
        self._workers = workers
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
        if stop.patience and state.best and state.plateau and not state.finished:
            is_auto, gained = stop.patience == "auto", state.plateau[0]
            patience = max(_LEAST_PATIENCE, gained // 2) if is_auto else int(stop.patience)
            if state.generation - 1 - (gained if is_auto else state.best.generation) >= patience:
                return "plateau"
        return "seconds" if self.is_out_of_time else None

    def note_gain(self, generation: int) -> None:
        """Call this as a generation closes. A loss on its way to 0 shrinks by a steady share, and gains nothing."""
        state = self._state
        cost = self._fitness.cost(state.best.fitness if state.best else None)
        _, before, first = state.plateau or (0, math.inf, cost)
        if cost < before - _REAL_GAIN * max(abs(cost), abs(first) / 10):
            state.plateau = generation, cost, first

    def budget(self) -> Budget:
        """As at the generation's start, so that a replay plans the same."""
        state = self._state
        steps, work = self._spent_before(0)
        is_timed = state.training_seconds and state.steps
        pace = (state.training_seconds / state.steps, state.scoring_seconds / state.evaluated) if is_timed else None
        return Budget(
            self._stop, steps, round(work, 3), state.seconds, state.scoring_work, pace, self._timing(), self._workers
        )

    def _timing(self) -> tuple[float, float] | None:
        """The trial's, corrected by how long the run has really taken."""
        state = self._state
        if not state.timing:
            return None
        step, rest = state.timing
        rest += step * state.scoring_work
        expected = state.steps * step + state.evaluated * rest
        taken = state.training_seconds + state.scoring_seconds
        # The first fine-tunes also set up their lanes, so they count for less than a whole run's.
        doubt = _DOUBTED_SHARE * (self._stop.seconds or 0) * self._workers
        factor = (taken + doubt) / (expected + doubt) if expected else 1
        return factor * step, factor * rest

    def affordable(self, jobs: Sequence[Job]) -> dict[int, int]:
        """The id and φ of the jobs to run: those for which all earlier ones are sure to leave a step."""
        state, stop = self._state, self._stop
        steps, work = self._spent_before(min((job.id for job in jobs), default=0))
        affordable = {}
        for job in jobs:
            if job.id in state.finished:
                steps, work = steps + state.records[job.id].steps, work + self._work_of(state.records[job.id])
            elif (steps < (stop.steps or math.inf) and round(work) < (stop.work or math.inf)) or (
                not job.phi and job.tuning.inherit == "weights" and jobs[0].tuning.inherit == "line"
            ):  # The weights that lines start from are scored whatever those spend.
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
