"""Sets up the model and data once, then trains and scores jobs. Every executor runs this one class."""

import copy
import gc
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch

from lightning_ga.core import wire
from lightning_ga.core.errors import InputError, RunError
from lightning_ga.core.records import GENES_KEY, Genes, Weights, genes_of
from lightning_ga.core.seeds import derive
from lightning_ga.core.work import Job, ModelInfo, Outcome, Progress, Score, WorkerConfig
from lightning_ga.worker import evaluators, one_by_one
from lightning_ga.worker.checks.genes import try_genes
from lightning_ga.worker.checks.inspection import inspect_model
from lightning_ga.worker.data.loaders import Data
from lightning_ga.worker.factory import ModuleFactory
from lightning_ga.worker.initializer import WeightInitializer
from lightning_ga.worker.isolation import isolated, seed_all
from lightning_ga.worker.lines.keeper import LineKeeper
from lightning_ga.worker.restore import verified
from lightning_ga.worker.scoring.scorer import Scorer
from lightning_ga.worker.training.fine_tune import FineTuner

_OUT_OF_MEMORY = re.compile(r"can't allocate memory|DataLoader worker .* signal: Killed")


class Worker:
    """An executor calls the methods from `open` to `forget`. The attributes and the rest serve its evaluators."""

    def open(self, config: WorkerConfig, device: int, known: ModelInfo | None) -> ModelInfo:
        """Set up the model and the data. The first worker inspects the model, and the others are told what it found."""
        self.config = config
        wire.let_multiprocessing_send_scripts()
        gc.freeze()  # What lives now lives on, so collecting after each job takes a millisecond and not 200.
        with self._working(show_warnings=known is None):
            seed_all(derive(config.seed, "module"))
            self.factory = factory = ModuleFactory(config, device)
            self.data = data = Data(factory)
            if arguments := known.arguments if known else data.model_arguments():
                factory.set_arguments(arguments)
            self.tuner = tuner = FineTuner(factory, data)
            self.lines = LineKeeper(factory)
            self.initializer = WeightInitializer(factory, data, tuner)
            weights = {} if known else self.initializer.initial(derive(config.seed, "survey"))
            self.info = info = known or inspect_model(factory, data, tuner, weights)
            factory.layout, self.lines.plans_from_length = info.layout, info.reads_phi
            if not info.scores_test:
                data.loaders.pop("test", None)
            self.scorer = Scorer(
                factory, data, tuner.optimizers, info.classifier, info.eval_batch_multiplier, info.logs_fitness
            )
            self.scorer.module_of_line = self._module_of_line
            if known:
                self.evaluator = evaluators.build(self)
            else:
                self.info = replace(info, notices=(*info.notices, *try_genes(self, weights)))
                self.evaluator, self.info = evaluators.choose(self)
        gc.freeze()
        return self.info

    def fresh(self, seed: int) -> Weights:
        """The weights of a newly initialised network."""
        with self._working():
            return self.initializer.fresh(seed)

    def evaluate(self, jobs: Sequence[Job], wanted: Collection[int], report: Progress) -> list[Outcome]:
        """Train and score the `wanted` jobs. The others only fill their places in a batch."""
        with self._working(collect=any(job.phi for job in jobs)):
            return evaluators.evaluate_or_fall_back(self, jobs, wanted, report)

    def train(self, job: Job, report: Callable[[int], None]) -> Outcome:
        """Train one job under a Trainer. With `score`, this lets several workers share a generation's last jobs."""
        with self._working(), self.varied(job.variation) as worker:
            return one_by_one.train(worker, self.ready(job), report)

    def score(self, trained: Job, scoring_pass: int) -> Score:
        """The part of a score that one pass gives, for a job that has the weights and the carry of its outcome."""
        self.factory.logger.individual = trained.id
        with self._working(), self.factory.varied(trained.variation):
            return self.scorer.score(trained.weights or {}, scoring_pass, trained.carry)

    def verify(self, checkpoint: Mapping[str, Any], fitness: float) -> Mapping[str, Any]:
        """The winner's checkpoint, made to refuse any way of loading it that would not give this fitness."""
        with self._working(), self.factory.varied(checkpoint.get(GENES_KEY, {})):
            return verified(self, checkpoint, fitness)

    def close(self) -> None:
        """End the loaders' workers, and let go of the model and the data."""
        for part in ("evaluator", "data", "scorer"):
            if hasattr(self, part):  # Opening may have failed half-way.
                getattr(self, part).release()
        vars(self).clear()
        gc.unfreeze()

    def forget(self) -> None:
        """Make room for another run."""
        self.close()
        gc.collect()

    def ready(self, job: Job) -> Job:
        """The job with its weights as tensors, new ones if it has none."""
        if job.carry.get("ended") and job.phi:
            job = replace(job, carry={})
        weights = self.initializer.initial(job.origin or job.seed) if job.weights is None else job.weights
        tensors = {key: torch.tensor(each) if isinstance(each, np.ndarray) else each for key, each in weights.items()}
        return replace(job, weights=tensors)

    @contextmanager
    def varied(self, genes: Genes) -> Iterator[Self]:
        """A worker that trains as `genes` say. All individuals are scored on the same data, whatever their genes."""
        with self.factory.varied(genes):
            if not self.data_genes(genes):
                yield self
                return
            varied = copy.copy(self)
            varied.data = Data(self.factory, genes_of("data", genes), for_scoring=False)
            try:
                if varied.data.training_size != self.data.training_size:
                    raise InputError(
                        f"method.genes: {dict(genes)} changes the number of training examples. A gene that moves "
                        "the split could train on the validation data."
                    )
                varied.tuner = FineTuner(self.factory, varied.data)
                yield varied
            finally:
                varied.data.release()

    def data_genes(self, genes: Genes) -> Genes:
        """Those of `genes` on which the training data depends."""
        owners = ("data.", "model.") if self.data.comes_from_module else "data."
        return {name: value for name, value in genes.items() if name.startswith(owners)}

    def feeds(self, job: Job, steps: int) -> Any:
        """The training loaders for the job's first `steps`."""
        if job.tuning.with_validation and (both := self.data.with_validation()):
            return both.feed(job.seed, 0, 0)
        batches = self.config.trainer.accumulate_grad_batches
        return self.data.training_feeds(job.seed, job.position * batches, steps * batches)

    @contextmanager
    def _module_of_line(self, weights: Weights, carry: Mapping[str, Any]) -> Iterator[Any]:
        module = self.lines.open(Job(0, 0, 0, weights, 0, carry=carry), self.data, self.tuner).module
        attributes, device = dict(vars(module)), module.device
        yield module
        vars(module).clear()  # A line that cannot be copied may train on.
        vars(module).update(attributes)
        module.to(device)

    @contextmanager
    def _working(self, show_warnings: bool = False, collect: bool = True) -> Iterator[None]:
        try:
            with isolated(self.config, show_warnings):
                yield
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, MemoryError | torch.OutOfMemoryError) or _OUT_OF_MEMORY.search(str(error)):
                raise RunError(
                    "A worker ran out of memory. Lower executor.workers or executor.cache_mb, or the batch size."
                ) from error
            raise
        if collect:
            gc.collect()  # A Trainer's reference cycles would keep a dozen dead models alive.
