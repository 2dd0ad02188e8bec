"""The parts with which a worker trains and scores, set up once and varied by each job's genes."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from lightning.pytorch import LightningModule

from lightning_ga.core.errors import InputError
from lightning_ga.core.records import Genes, Weights, genes_of
from lightning_ga.core.seeds import derive
from lightning_ga.core.work import Job, Trained
from lightning_ga.training import statistics
from lightning_ga.training.data import Data
from lightning_ga.training.export import to_checkpoint
from lightning_ga.training.fine_tune import FineTuner, weights_of
from lightning_ga.training.scoring import Scorer
from lightning_ga.training.workshop import Workshop, do_nothing


@dataclass(frozen=True)
class Kit:
    workshop: Workshop
    data: Data
    tuner: FineTuner
    scorer: Scorer

    @contextmanager
    def varied(self, genes: Genes) -> Iterator[Kit]:
        """A kit that trains as `genes` say. All individuals are scored on the same data, whatever their genes."""
        with self.workshop.varied(genes):
            if not self.data_genes(genes):
                yield self
                return
            data = Data(self.workshop, genes_of("data", genes), for_scoring=False)
            try:
                if data.training_size != self.data.training_size:
                    raise InputError(
                        f"method.genes: {dict(genes)} changes the number of training examples. A gene that moves "
                        "the split could train on the validation data."
                    )
                yield replace(self, data=data, tuner=FineTuner(self.workshop, data))
            finally:
                data.release()

    def data_genes(self, genes: Genes) -> Genes:
        """Those of `genes` on which the training data depends."""
        owners = ("data.", "model.") if self.data.comes_from_module else "data."
        return {name: value for name, value in genes.items() if name.startswith(owners)}

    def train(self, job: Job, report: Callable[[int], None] = do_nothing) -> Trained:
        """The job has weights, and the kit is varied by its genes."""
        started = time.perf_counter()
        assert job.weights is not None
        if not job.phi:
            return self.finished(job, self._untrained(job), job.weights, 0, started)
        fit = self.tuner.fit(job.weights, job.phi, job.seed, self.feeds(job, job.phi), report, job=job)
        weights = {} if fit.diverged else weights_of(fit.module)
        return replace(self.finished(job, fit.module, weights, fit.steps, started), carry=fit.carry)

    def finished(self, job: Job, module: LightningModule, weights: Weights, steps: int, started: float) -> Trained:
        if statistics.are_stale(job, weights):
            feeds = self.feeds(job, statistics.STEPS)
            weights = statistics.remeasured(self.workshop, self.tuner, weights, derive(job.seed, "statistics"), feeds)
        checkpoint = to_checkpoint(self.workshop, module, weights) if weights else {}
        return Trained(weights, checkpoint, steps, time.perf_counter() - started)

    def _untrained(self, job: Job) -> LightningModule:
        """A module to make a checkpoint from. Its own hook for that may expect it to have been fitted."""
        module = self.workshop.new_module()
        if self.workshop.overrides(module, "on_save_checkpoint"):
            module = self.tuner.fit(job.weights, 1, job.seed, self.feeds(job, 1)).module
            module.load_state_dict(job.weights or {}, strict=module.strict_loading)
        return module

    def feeds(self, job: Job, steps: int) -> Any:
        """The training loaders for the job's first `steps`."""
        if job.tuning.with_validation and (both := self.data.with_validation()):
            return both.feed(job.seed, 0, 0)
        batches = self.workshop.problem.trainer.accumulate_grad_batches
        return self.data.training_feeds(job.seed, job.position * batches, steps * batches)
