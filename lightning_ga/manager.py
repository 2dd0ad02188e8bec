"""The one evolutionary loop: ids, seeds, budgets, the best so far, callbacks and checkpoints."""

import itertools
import json
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from lightning_ga.core.callbacks import Callback
from lightning_ga.core.errors import RunError
from lightning_ga.core.memory import return_to_system
from lightning_ga.core.records import Candidate, Generation, Individual, Population, Record
from lightning_ga.core.seeds import derive
from lightning_ga.core.settings import Fitness, Stop
from lightning_ga.core.signals import Signals
from lightning_ga.core.work import Job, Outcome
from lightning_ga.executors.base import Executor
from lightning_ga.methods.base import Context, Method
from lightning_ga.networks.layers import Layer
from lightning_ga.storage.checkpoint import State
from lightning_ga.storage.ledger import Ledger


class _BudgetSpent(Exception):
    """Ends the run from within a generation. The argument is the stop reason."""


class PopulationManager:
    def __init__(
        self,
        state: State,
        method: Method,
        layers: Sequence[Layer],
        executor: Executor,
        ledger: Ledger,
        callbacks: Sequence[Callback],
        signals: Signals,
        *,
        seed: int,
        fitness: Fitness,
        stop: Stop,
    ) -> None:
        self._state, self._method, self._layers, self._executor = state, method, layers, executor
        self._ledger, self._callbacks, self._signals = ledger, callbacks, signals
        self._seed, self._fitness, self._stop = seed, fitness, stop
        self._unsaved: list[Record] = []

    def run(self) -> str:
        """Evolve until a reason to stop, and return it. However it ends, every finished individual is saved."""
        self._clock_zero = time.monotonic() - self._state.seconds
        try:
            while not (reason := self._reason_to_stop()):
                generation = self._advance()
                if any([each.on_generation(generation) for each in self._callbacks]):  # noqa: C419 (call them all)
                    return "callback"
        except _BudgetSpent as spent:
            return str(spent)
        finally:
            if self._unsaved:
                self._save(self._state.generation, members=None)
        return reason

    def _reason_to_stop(self) -> str | None:
        state, stop, cost = self._state, self._stop, self._fitness.cost
        # Only between generations, so that the result does not depend on which worker was quickest.
        if (
            stop.target is not None
            and state.best
            and not state.finished
            and cost(state.best.fitness) <= cost(stop.target)
        ):
            return "target"
        if stop.generations is not None and state.generation >= stop.generations:
            return "generations"
        return "seconds" if state.evaluated and self._time_left() <= 0 else None

    def _time_left(self) -> float:
        return (self._stop.seconds or math.inf) - (time.monotonic() - self._clock_zero)

    def _advance(self) -> Generation:
        state, index = self._state, self._state.generation
        self._next_id, self._position = state.next_id, state.position
        draws = itertools.count()
        context = Context(
            generation=index,
            rng=np.random.default_rng(derive(self._seed, "generation", index)),
            layers=self._layers,
            fitness=self._fitness,
            evaluate=self._evaluate,
            fresh=lambda: self._executor.fresh(derive(self._seed, "fresh", index, next(draws))),
        )
        population = (
            self._method.advance(state.population, context) if state.population else self._method.start(context)
        )
        if not isinstance(population, Population):
            raise RunError(f"The method returned a {type(population).__name__} and not a Population.")
        if all(each.diverged for each in population.members):
            raise RunError(
                f"Every individual of generation {index} diverged: its weights or fitness became NaN or infinite. "
                "Lower the learning rate, or set trainer.gradient_clip_val."
            )
        members = tuple(state.records[each.id] for each in sorted(population.members, key=lambda each: each.rank_key))
        with self._signals.held():
            state.generation, state.population = index + 1, population
            state.next_id, state.position = self._next_id, self._position
            state.finished, state.records = {}, {each.id: each for each in members}
            self._save(index, tuple(each.id for each in members))
        return_to_system(population.members[0].weights)
        return Generation(index, members, state.steps, state.seconds)

    def _save(self, generation: int, members: tuple[int, ...] | None) -> None:
        with self._signals.held():
            unsaved, self._unsaved = self._unsaved, []
            self._state.seconds = time.monotonic() - self._clock_zero
            self._ledger.commit(self._state, generation, unsaved, members)
            self._ledger.publish(self._state, None)

    def _evaluate(self, candidates: Iterable[Candidate]) -> list[Individual]:
        state = self._state
        by_id = dict(enumerate(candidates, self._next_id))
        self._next_id += len(by_id)
        jobs = self._jobs(by_id)
        places = {job.id: place for place, job in enumerate(jobs)}
        # Untrained weights are let go as soon as they are trained: they are as large as the population.
        by_id = {id: replace(candidate, weights=None) for id, candidate in by_id.items()}
        # A job that diverges spends fewer steps than planned, which may leave room for another.
        while affordable := self._affordable(jobs):
            if state.evaluated and self._time_left() <= 0:
                raise _BudgetSpent("seconds")
            for each in self._callbacks:
                each.on_evaluate(state.generation, affordable)
            for outcome in self._executor.run(jobs, affordable, self._time_left, self._report_steps):
                self._accept(by_id[outcome.job.id], outcome)
                jobs[places[outcome.job.id]] = replace(outcome.job, weights=None)
                return_to_system(outcome.trained.weights)
        if any(id not in state.finished for id in by_id):
            raise _BudgetSpent("steps")
        return [state.finished[id] for id in by_id]

    def _jobs(self, candidates: Mapping[int, Candidate]) -> list[Job]:
        """Longest first, so that the workers finish together."""
        jobs = []
        for id, candidate in sorted(candidates.items(), key=lambda item: -item[1].phi):
            if (phi := int(candidate.phi)) < 1:
                raise RunError(f"The method asked for φ = {phi}, and a fine-tune takes at least one step.")
            jobs.append(Job(id, derive(self._seed, "individual", id), phi, candidate.weights, self._position))
            self._position += phi
        return jobs

    def _affordable(self, jobs: Sequence[Job]) -> dict[int, int]:
        """The id and φ of the jobs to run: those for which all earlier ones are sure to leave a step."""
        state = self._state
        first = min((job.id for job in jobs), default=0)
        spent = state.steps - sum(state.records[id].steps for id in state.finished if id >= first)
        affordable = {}
        for job in jobs:
            if job.id in state.finished:
                spent += state.records[job.id].steps
            elif spent < (self._stop.steps or math.inf):
                affordable[job.id] = job.phi
                spent += job.phi
        return affordable

    def _report_steps(self, individual: int, steps: int) -> None:
        for each in self._callbacks:
            each.on_steps(individual, steps)

    def _accept(self, candidate: Candidate, outcome: Outcome) -> None:
        state, job, trained, score = self._state, outcome.job, outcome.trained, outcome.score
        diverged = score.fitness is None
        parent_a, parent_b, *_ = *map(int, candidate.parents), None, None
        record = Record(
            id=job.id,
            generation=state.generation,
            parent_a=parent_a,
            parent_b=parent_b,
            operators="+".join(candidate.operators),
            phi=job.phi,
            steps=trained.steps,
            fitness=score.fitness,
            train_error=score.train_error,
            test_error=score.test_error,
            seconds=trained.seconds + score.seconds,
            status="diverged" if diverged else "ok",
            details=json.loads(json.dumps(dict(candidate.details), default=lambda value: value.tolist())),
            metrics=dict(score.metrics),
        )
        individual = Individual(
            id=job.id,
            generation=state.generation,
            phi=job.phi,
            fitness=math.nan if score.fitness is None else score.fitness,
            cost=self._fitness.cost(score.fitness),
            weights={} if diverged else trained.weights,
        )
        with self._signals.held():
            state.finished[job.id], state.records[job.id] = individual, record
            state.evaluated += 1
            state.steps += trained.steps
            self._unsaved.append(record)
            if state.best is None or individual.rank_key < (self._fitness.cost(state.best.fitness), state.best.id):
                state.best, state.best_checkpoint = record, {} if diverged else trained.checkpoint
        for each in self._callbacks:
            each.on_individual(record)
