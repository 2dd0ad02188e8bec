"""One worker's hold on a problem: everything is set up once, then jobs are trained and scored."""

import gc
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from lightning_ga.core.errors import InputError, RunError
from lightning_ga.core.records import Genes, Weights
from lightning_ga.core.seeds import derive
from lightning_ga.core.work import Job, Problem, Progress, Score, Stacking, Survey, Trained
from lightning_ga.replay.runner import LaneRunner
from lightning_ga.replay.trial import reason_of, try_replaying
from lightning_ga.stacking.jobs import StackRunner
from lightning_ga.stacking.trial import Trial, is_faster_stacked
from lightning_ga.stepping.conditions import Unsupported
from lightning_ga.stepping.guard import StaleRecording
from lightning_ga.training.data import Data
from lightning_ga.training.fine_tune import FineTuner
from lightning_ga.training.gene_trial import try_genes
from lightning_ga.training.graphs import GraphScorer, Structure
from lightning_ga.training.isolation import isolated, seed_all
from lightning_ga.training.kit import Kit
from lightning_ga.training.origins import Origins
from lightning_ga.training.scoring import Scorer
from lightning_ga.training.survey import survey
from lightning_ga.training.workshop import Workshop, do_nothing

_OUT_OF_MEMORY = re.compile(r"can't allocate memory|DataLoader worker .* signal: Killed")


class Session:
    def open(self, problem: Problem, device: int, known: Survey | None) -> Survey:
        """Set up the model and the data. The first worker makes the survey, and the others are given it."""
        self._problem = problem
        gc.freeze()  # What lives now lives on, so collecting after each job takes a millisecond and not 200.
        with self._working(show_warnings=known is None):
            seed_all(derive(problem.seed, "module"))
            workshop = Workshop(problem, device)
            self._data = data = Data(workshop)
            if arguments := known.arguments if known else data.model_arguments():
                workshop.set_arguments(arguments)
            tuner = FineTuner(workshop, data)
            self._origins = Origins(workshop, data, tuner)
            found = known or survey(workshop, data, tuner, self._origins.initial(derive(problem.seed, "survey")))
            workshop.layout = found.layout
            self._scorer = Scorer(
                workshop, data, tuner.optimizers, found.classifier, found.widening, found.logs_fitness
            )
            self._kit = Kit(workshop, data, tuner, self._scorer)
            if problem.needs.graphs:
                self._graphs = GraphScorer(self._kit)
            if problem.replaying != "never":
                self._lanes = LaneRunner(self._kit, found.weight_bytes, self._ready)
            self._survey = known or self._tried_further(found)
            if self._survey.stacking:
                self._stacks = StackRunner(self._survey.stacking)
        gc.freeze()
        return self._survey

    def fresh(self, seed: int) -> Weights:
        with self._working():
            return self._origins.fresh(seed)

    def train(self, job: Job, report: Callable[[int], None]) -> Trained:
        with self._working(), self._kit.varied(job.variation) as kit:
            return kit.train(self._ready(job), report)

    def score(self, weights: Weights, scoring_pass: int, genes: Genes | None = None) -> Score:
        with self._working(), self._kit.workshop.varied(genes or {}):
            return self._scorer.score(weights, scoring_pass)

    def run_stack(self, jobs: Sequence[Job], report: Progress) -> list[tuple[Trained, Score]]:
        def report_all(steps: int) -> None:
            report({job.id: min(steps, job.phi) for job in jobs})

        try:
            with self._working(), self._kit.varied(jobs[0].variation) as kit:
                return self._stacks.run(kit, list(map(self._ready, jobs)), report_all)
        except Exception as error:
            # The trial saw three steps, and a later one may do what a stack cannot.
            if self._problem.stacking == "always" and not isinstance(error, StaleRecording):
                raise
        return [self._run_alone(job) for job in jobs]

    def run_lanes(self, jobs: Sequence[Job], report: Progress) -> list[tuple[Trained, Score]]:
        assert self._survey.replaying
        with self._working():
            results = self._lanes.run(jobs, self._survey.replaying.passes, report)
        for job in jobs:
            # The trial saw three steps, and a later one may do what cannot be replayed.
            if isinstance(error := results.get(job.id), Exception):
                if self._problem.replaying == "always":
                    raise RunError(f"A step could not be replayed, because {reason_of(error)}. Use auto.") from error
                del results[job.id]
        return [results.get(job.id) or self._run_alone(job) for job in jobs]  # type: ignore[misc]

    def score_graphs(
        self, graphs: Sequence[tuple[Structure, Weights]], wanted: Sequence[int]
    ) -> tuple[list[Score], int, dict[str, Any]]:
        """The scores, and the place and checkpoint of the fittest that is `wanted`: no other can be the best ever."""
        with self._working(collect=False):
            scores = self._graphs.scores(graphs)
            fittest = min(wanted, key=lambda each: self._problem.fitness.cost(scores[each].fitness))
            return scores, fittest, self._graphs.checkpoint(*graphs[fittest])

    def _run_alone(self, job: Job) -> tuple[Trained, Score]:
        trained = self.train(job, do_nothing)
        passes = range(self._survey.passes if trained.weights else 0)
        return trained, Score.combined([self.score(trained.weights, each, job.variation) for each in passes])

    def _ready(self, job: Job) -> Job:
        if job.tuning.inherit == "schedule" and self._survey.reads_phi:  # Such a schedule ends with its fine-tune.
            job = replace(job, tuning=replace(job.tuning, inherit="optimizer"))
        weights = self._origins.initial(job.origin or job.seed) if job.weights is None else job.weights
        return replace(
            job,
            weights={
                key: torch.tensor(each) if isinstance(each, np.ndarray) else each for key, each in weights.items()
            },
        )

    def close(self) -> None:
        for part in ("_lanes", "_data", "_scorer"):
            if hasattr(self, part):  # Opening may have failed half-way.
                getattr(self, part).release()
        vars(self).clear()
        gc.unfreeze()

    def forget(self) -> None:
        """Make room for another problem."""
        self.close()
        gc.collect()

    @contextmanager
    def _working(self, show_warnings: bool = False, collect: bool = True) -> Iterator[None]:
        try:
            with isolated(self._problem.threads, show_warnings):
                yield
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, MemoryError | torch.OutOfMemoryError) or _OUT_OF_MEMORY.search(str(error)):
                raise RunError(
                    "A worker ran out of memory. Lower executor.workers or executor.cache_mb, or the batch size."
                ) from error
            raise
        if collect:
            gc.collect()  # A Trainer's reference cycles would keep a dozen dead models alive.

    def _tried_further(self, found: Survey) -> Survey:
        weights = self._origins.initial(derive(self._problem.seed, "survey"))
        notices = try_genes(self._kit, weights, lambda: self._origins.fresh(0))
        found = replace(found, notices=(*found.notices, *notices))
        if not self._problem.needs.model:
            found = self._try_replaying(found)
            return found if found.replaying else replace(found, stacking=self._try_stacking(found))
        graphs = self._graphs.batch_size if self._problem.needs.graphs else 0
        return replace(found, layers=(), untouched=(), graphs_at_once=graphs)

    def _trial_weights(self) -> list[Weights]:
        return [self._origins.initial(derive(self._problem.seed, "trial", each)) for each in range(3)]

    def _try_replaying(self, found: Survey) -> Survey:
        required = self._problem.replaying == "always"
        if not (required or (self._problem.replaying == "if possible" and self._problem.trainer.accelerator == "cuda")):
            return found
        try:
            return replace(found, replaying=try_replaying(self._kit, self._lanes, self._trial_weights()))
        except Unsupported as reason:
            self._lanes.release()
            if required:
                raise InputError(f"executor.name: the steps cannot be replayed, because {reason}. Use auto.") from None
            return replace(found, why_not_replayed=str(reason))

    def _try_stacking(self, found: Survey) -> Stacking | None:
        required = self._problem.stacking == "always"
        if not (required or (self._problem.stacking == "if faster" and is_faster_stacked(self._problem, found))):
            return None
        try:
            return Trial(self._kit).run(self._trial_weights(), found.reads_phi, certain=not required)
        except Unsupported as reason:
            if required:
                raise InputError(f"executor.name: the module cannot be stacked, because {reason}. Use auto.") from None
            return None
