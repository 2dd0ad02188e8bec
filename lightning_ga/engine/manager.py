"""The one evolutionary loop: ids, seeds, the best so far, callbacks and checkpoints."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from lightning_ga.core.callbacks import Callback
from lightning_ga.core.errors import AllDiverged, RunError
from lightning_ga.core.frozen import packed, unpacked
from lightning_ga.core.memory import return_to_system
from lightning_ga.core.model_info import ModelInfo
from lightning_ga.core.records import Candidate, Generation, Individual, Population, Record, ranked
from lightning_ga.core.seeds import derive
from lightning_ga.core.settings import Fitness, Stop
from lightning_ga.core.signals import Signals
from lightning_ga.core.work import Job, Outcome
from lightning_ga.engine.budget import BudgetTracker
from lightning_ga.engine.checkpointer import Checkpointer
from lightning_ga.engine.conclusion import choose_ensemble, complete_best
from lightning_ga.executors.base import Executor
from lightning_ga.methods.base import Context, Method
from lightning_ga.methods.diversity import diversity
from lightning_ga.storage.checkpoint import State

# Estimates for small networks: a replayed fine-tune's set-up in steps, and a whole run's time over that of its steps.
_JOB_WORK, _BESIDES_STEPS = 40, 1.3


class _BudgetSpent(Exception):
    """Ends the run from within a generation. The argument is the stop reason."""


class PopulationManager:
    """Asks the method for each generation, has the executor train its candidates, and saves the result."""

    def __init__(
        self,
        state: State,
        method: Method,
        info: ModelInfo,
        executor: Executor,
        checkpointer: Checkpointer,
        callbacks: Sequence[Callback],
        signals: Signals,
        *,
        seed: int,
        fitness: Fitness,
        stop: Stop,
        threads: int,
    ) -> None:
        """`threads` are those that all jobs of a generation may have together."""
        self._state, self._method, self._info, self._executor = state, method, info, executor
        self._checkpointer, self._callbacks, self._signals = checkpointer, callbacks, signals
        self._seed, self._fitness, self._stop = seed, fitness, stop
        self._threads = threads if info.gains_from_threads else 0
        self._budget = BudgetTracker(state, stop, fitness, executor.workers)
        self._unsaved: list[Record] = []
        self._told: set[str] = set()

    def outline(self) -> str:
        """What the method plans, if it tells."""
        outline = getattr(self._method, "outline", None)
        return outline(self._context(0)) if outline and not self._state.generation else ""

    def expected_seconds(self) -> float | None:
        """About how long the rest of the run will take, if that can be told."""
        budget, stop = self._budget.budget(), self._stop
        limits = [stop.seconds - budget.seconds] if stop.seconds else []
        if budget.timing and (steps := min(filter(None, (stop.steps, stop.work)), default=0)):
            limits.append(_BESIDES_STEPS * (steps - budget.steps) * budget.timing[0] / min(budget.workers, 2))
        return max(0, min(limits)) if limits and budget.timing else None

    def run(self) -> str:
        """Evolve until a reason to stop, and return it. However it ends, every finished individual is saved."""
        self._budget = BudgetTracker(self._state, self._stop, self._fitness, self._executor.workers)
        try:
            reason = self._evolve()
        finally:
            with self._signals.held():
                if self._unsaved:
                    self._save(self._state.generation)
                self._checkpointer.flush(self._state)
        if reason != "target":
            self._conclude()
        self._finish()
        return reason

    def _finish(self) -> None:
        state, parts = self._state, (self._info, self._executor, self._threads)
        before, snapshots = state.best_checkpoint, getattr(self._method, "snapshots", None)
        completed = [state.best] if complete_best(state, *parts) and state.best else []
        if state.best_checkpoint is not before:
            self._checkpointer.export_again()
        ensemble = None
        if snapshots and state.population and state.best and not state.ensemble:
            chosen = snapshots(state.population, self._context(state.generation))
            ensemble = choose_ensemble(chosen, self._fitness.cost(state.best.fitness), *parts)
        with self._signals.held():
            if ensemble:
                self._checkpointer.save_ensemble(ensemble)
                state.ensemble = ensemble.summary()
            if completed or ensemble:
                state.records |= {each.id: each for each in completed if each.id in state.records}
                self._checkpointer.commit(state, state.generation - 1, completed, None, None)
                self._checkpointer.flush(state)

    def _evolve(self) -> str:
        try:
            while not (reason := self._reason_to_stop()):
                generation = self._advance()
                if any([each.on_generation(generation) for each in self._callbacks]):  # noqa: C419 (call them all)
                    return "callback"
        except _BudgetSpent as spent:
            return str(spent)
        return reason

    def _reason_to_stop(self) -> str | None:
        state, is_done = self._state, getattr(self._method, "is_done", None)
        reason = self._budget.reason_to_stop()
        if not reason and is_done and state.population and not state.finished:
            return "finished" if is_done(state.population, self._context(state.generation)) else None
        return reason

    def _conclude(self) -> None:
        """Let the method try a few more, outside the budget. All of them are saved, or none."""
        state, conclude = self._state, getattr(self._method, "conclude", None)
        if not (conclude and state.population) or state.concluded_at == state.evaluated:
            return
        before = replace(state, finished=dict(state.finished), records=dict(state.records))
        # Their ids follow those of a generation that the budget cut short, which is then given up.
        self._next_id = max([state.next_id, *(id + 1 for id in state.finished)])
        self._position = state.position + sum(state.records[id].phi for id in state.finished)
        context = self._context(state.generation - (not state.finished), "conclusion")
        context = replace(context, unfinished=ranked(state.finished.values()))
        self._budget.lift()
        try:
            concluded = conclude(state.population, context)
        except BaseException:
            vars(state).update(vars(before))
            raise
        if self._unsaved:
            with self._signals.held():
                state.concluded_at = state.evaluated
                population = concluded if isinstance(concluded, Population) else state.population
                self._close_generation(context.generation, population, is_new=bool(before.finished))
                self._checkpointer.flush(state)

    def _context(self, index: int, purpose: str = "generation") -> Context:
        draws = itertools.count()
        self._generation, self._concludes = index, purpose == "conclusion"
        return Context(
            generation=index,
            rng=np.random.default_rng(derive(self._seed, purpose, index)),
            layers=self._info.layers,
            examples=self._info.examples,
            arguments=self._info.arguments,
            training_steps=self._info.training_steps,
            epoch_steps=self._info.epoch_steps,
            has_schedule=self._info.has_schedule,
            record_work=self._info.record_work,
            job_work=_JOB_WORK if self._info.replaying and not self._info.gains_from_threads else _JOB_WORK / 8,
            gains_from_threads=self._threads > 1,
            shares_loading=self._info.shares_loading,
            own_genes=self._info.own_genes,
            shape_genes=self._info.shape_genes,
            fitness=self._fitness,
            evaluate=self._evaluate,
            fresh=lambda: self._executor.fresh(derive(self._seed, "fresh", index, next(draws))),
            budget=self._budget.budget(),
        )

    def _advance(self) -> Generation:
        state, index = self._state, self._state.generation
        self._next_id, self._position = state.next_id, state.position
        context = self._context(index)
        population = (
            self._method.advance(state.population, context) if state.population else self._method.start(context)
        )
        if not isinstance(population, Population):
            raise RunError(f"The method returned a {type(population).__name__} and not a Population.")
        if all(each.diverged for each in population.members):
            if failed := [state.records[id].details for id in state.finished if state.records[id].status == "failed"]:
                raise AllDiverged(
                    f"No individual of generation {index} is left. The first failed with {failed[0]['failure']}\n"
                    f"{failed[0]['_traceback']}"
                )
            raise AllDiverged(
                f"Every individual of generation {index} diverged: its weights or fitness became NaN or infinite. "
                "Lower the learning rate, or set trainer.gradient_clip_val."
            )
        members = self._close_generation(index, population)
        return_to_system(population.members[0].weights)
        return Generation(index, members, state.steps, state.seconds)

    def _close_generation(self, index: int, population: Population, is_new: bool = True) -> tuple[Record, ...]:
        state = self._state
        members = tuple(state.records[each.id] for each in ranked(population.members))
        alive = [each for each in population.members if not each.diverged]
        spread = diversity(alive, self._info.layers, getattr(self._method, "structure_key", None))
        with self._signals.held():
            state.generation, state.population = index + 1, population
            # A method that plans by the clock may ask for fewer on resuming than had been finished.
            state.next_id = max([self._next_id, *(id + 1 for id in state.finished)])
            state.position = self._position
            self._budget.note_gain(index)
            state.finished, state.records = {}, {each.id: each for each in members}
            self._save(index, tuple(each.id for each in members) if is_new else None, spread)
        return members

    def _save(self, generation: int, members: tuple[int, ...] | None = None, spread: float | None = None) -> None:
        with self._signals.held():
            unsaved, self._unsaved = self._unsaved, []
            self._state.seconds = self._budget.seconds()
            self._checkpointer.commit(self._state, generation, unsaved, members, spread)

    def _evaluate(self, candidates: Iterable[Candidate]) -> list[Individual]:
        state = self._state
        by_id = dict(enumerate(candidates, self._next_id))
        self._next_id += len(by_id)
        jobs = self._jobs(by_id)
        places = {job.id: place for place, job in enumerate(jobs)}
        # Untrained weights are let go as soon as they are trained: they are as large as the population.
        by_id = {id: replace(candidate, weights=None, carry={}) for id, candidate in by_id.items()}
        # A job that diverges spends fewer steps than planned, which may leave room for another.
        while affordable := self._budget.affordable(jobs):
            if self._budget.is_out_of_time:
                raise _BudgetSpent("seconds")
            for each in self._callbacks:
                each.on_evaluate(self._generation, affordable)
            for outcome in self._executor.run(jobs, affordable, self._budget.time_left, self._report_steps):
                place = places[outcome.id]
                frozen = self._info.frozen
                self._accept(by_id[outcome.id], unpacked(jobs[place], frozen), unpacked(outcome, frozen))
                jobs[place] = replace(jobs[place], weights=None, carry={})
                return_to_system(outcome.weights)
        if any(id not in state.finished for id in by_id):
            raise _BudgetSpent(self._budget.spent_limit)
        return [state.finished[id] for id in by_id]

    def _jobs(self, candidates: Mapping[int, Candidate]) -> list[Job]:
        """Longest first, so that the workers finish together."""
        jobs, shared = [], (min(candidates, default=0), self._position)
        for id, each in sorted(candidates.items(), key=lambda item: -item[1].phi):
            if (phi := int(each.phi)) < 0:
                raise RunError(f"The method asked for φ = {phi}, which is below 0.")
            name, position = shared if each.shares_batches else (id, self._position)
            seed = derive(self._seed, "individual", name)
            origin = derive(self._seed, "ancestor") if each.shares_ancestor else derive(self._seed, "individual", id)
            job = Job(
                id, seed, phi, each.weights, position, each.genes, each.tuning, each.carry, origin, each.structure
            )
            jobs.append(
                packed(
                    replace(job, threads=self._threads // len(candidates), shares_batches=each.shares_batches),
                    self._info.frozen,
                )
            )
            self._position += phi
        return jobs

    def _report_steps(self, individual: int, steps: int) -> None:
        for each in self._callbacks:
            each.on_steps(individual, steps)

    def _accept(self, candidate: Candidate, job: Job, outcome: Outcome) -> None:
        state, score = self._state, outcome.score
        diverged = score.fitness is None
        record = outcome.record(job, candidate, self._generation, self._concludes)
        individual = outcome.individual(job, self._generation, self._fitness)
        with self._signals.held():
            state.finished[job.id], state.records[job.id] = individual, record
            state.evaluated += 1
            state.diverged += diverged
            state.steps += outcome.steps
            state.training_seconds += outcome.seconds
            state.scoring_seconds += score.seconds
            self._unsaved.append(record)
            if state.best is None or individual.rank_key < (self._fitness.cost(state.best.fitness), state.best.id):
                state.best, state.best_checkpoint = record, {} if diverged else outcome.checkpoint
                is_from_lane = "line" in outcome.carry and "loops" not in outcome.checkpoint
                carry = {key: each for key, each in individual.carry.items() if key != "weights"}
                carry["lacks_errors"] = job.tuning.fitness_only
                is_incomplete = not diverged and (is_from_lane or job.tuning.fitness_only)
                state.incomplete = replace(individual, carry=carry) if is_incomplete else None
            state.ensemble = None
        self._checkpointer.set_aside(individual, outcome.checkpoint)
        if score.failure and "failure" not in self._told:
            self._told.add("failure")
            text = f"Individual {job.id} failed with {record.details['failure']}. individuals.csv has any others."
            outcome = replace(outcome, notices=(*outcome.notices, text))
        news = [text for text in outcome.notices if text not in self._told]
        self._told.update(news)
        for each in self._callbacks:
            for text in news:
                each.on_notice(text)
            each.on_individual(record)
