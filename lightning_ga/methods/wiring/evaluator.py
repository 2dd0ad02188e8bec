"""Scores neuron graphs that need no training: many at once, and without a Trainer."""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional

from lightning_ga.core.errors import InputError
from lightning_ga.core.records import GENES_KEY, Weights, as_genes
from lightning_ga.core.work import Job, Outcome, Progress, Score
from lightning_ga.methods.wiring.graph import padded
from lightning_ga.methods.wiring.module import NeuronGraph
from lightning_ga.worker.data.loaders import leaves
from lightning_ga.worker.export import to_checkpoint
from lightning_ga.worker.scoring import deviation
from lightning_ga.worker.scoring.scorer import Pass
from lightning_ga.worker.training.fine_tune import weights_of

if TYPE_CHECKING:
    from lightning_ga.worker.worker import Worker

Structure = Mapping[str, Any]
# Examples are taken in slices, so that the neurons' values for a whole batch of graphs stay in the processor's cache.
_VALUES_AT_ONCE = 2**19
_EXAMPLES_IN_A_BATCH = 2**16


class GraphEvaluator:
    """The `Evaluator` of neuron graphs. It leaves jobs with φ above 0 to a Trainer."""

    def __init__(self, worker: Worker) -> None:
        self._worker, self._fitness, self._device = worker, worker.config.fitness, worker.factory.data_device
        module = worker.factory.new_module()
        assert isinstance(module, NeuronGraph)
        if self._fitness.is_training_loss or self._fitness.mode != "min":
            raise InputError("fitness: a neuron graph minimises error, val_loss, sse, sae, exponential or prechelt.")
        self._kinds: dict[tuple[bool, float], tuple[NeuronGraph, dict[str, Any]]] = {}
        self._examples = []
        for plan in worker.scorer.passes:
            batches = [batch for feed in leaves(worker.scorer.feeds(plan)) for batch in feed]
            longest = max(values.shape[1:2] for values, _ in batches)
            values = torch.cat([_lengthened(each, *longest) for each, _ in batches])
            goals = module.goals(torch.cat([each for _, each in batches]))
            self._examples.append((values.to(self._device), goals.to(self._device)))

    @property
    def batch_size(self) -> int:
        """Enough graphs to be worth a message to a worker."""
        return min(256, max(8, _EXAMPLES_IN_A_BATCH // sum(len(goals) for _, goals in self._examples)))

    def evaluate(self, jobs: Sequence[Job], wanted: Collection[int], report: Progress) -> dict[int, Outcome]:
        """Only the fittest can be the best ever. So it alone gets a checkpoint, and it comes first."""
        scores = zip(jobs, self._scores([(job.structure, job.weights or {}) for job in jobs]), strict=True)
        scored = [(job, score) for job, score in scores if job.id in wanted]
        fittest, _ = min(scored, key=lambda each: self._fitness.cost(each[1].fitness))
        checkpoints = {fittest.id: self._checkpoint(fittest.structure, fittest.weights or {})}
        return {
            job.id: Outcome(job.id, {}, checkpoints.get(job.id, {}), 0, 0.0, score=score, is_unchanged=True)
            for job, score in sorted(scored, key=lambda each: each[0] is not fittest)
        }

    def release(self) -> None:
        self._examples.clear()

    @torch.no_grad()
    def _scores(self, graphs: Sequence[tuple[Structure, Weights]]) -> list[Score]:
        started, scorer = time.perf_counter(), self._worker.scorer
        groups = defaultdict(list)
        for place, (structure, _) in enumerate(graphs):
            # By size too, or one large graph would make all the others pay for its padding.
            groups[structure["recurrent"], structure["steepness"], (structure["hidden"] // 4).bit_length()].append(
                place
            )
        measured: list[list[tuple[Pass, dict[str, float], float | None]]] = [[] for _ in graphs]
        for places in groups.values():
            module, _ = self._kind(graphs[places[0]][0])
            weights = padded([graphs[each][1]["weight"] for each in places]).to(self._device)
            for plan, examples in zip(scorer.passes, self._examples, strict=True):
                values, errors = self._measure(plan, module, weights, *examples)
                for slot, place in enumerate(places):
                    measured[place].append((plan, {self._fitness.metric: values[slot]} if values else {}, errors[slot]))
        seconds = (time.perf_counter() - started) / len(graphs) / len(scorer.passes)
        return [Score.combined([scorer.to_score(*each, seconds) for each in passes]) for passes in measured]

    def _checkpoint(self, structure: Structure, weights: Weights) -> dict[str, Any]:
        _, like = self._kind(structure)
        state = {key: torch.tensor(each) for key, each in weights.items()}
        return like | {
            "state_dict": state | {"importance": torch.zeros_like(state["weight"])},
            "hyper_parameters": like["hyper_parameters"] | dict(structure),
            GENES_KEY: like[GENES_KEY] | as_genes(structure),
        }

    def _kind(self, structure: Structure) -> tuple[NeuronGraph, dict[str, Any]]:
        """A module that evaluates such graphs, and its checkpoint. Building one takes longer than scoring a batch."""
        kind, factory = (structure["recurrent"], structure["steepness"]), self._worker.factory
        if kind not in self._kinds:
            with factory.varied(as_genes(structure)):
                module = factory.new_module()
                assert isinstance(module, NeuronGraph)
                self._kinds[kind] = module, to_checkpoint(factory, module, weights_of(module), {})
        return self._kinds[kind]

    def _measure(
        self, plan: Pass, module: NeuronGraph, weights: Tensor, values: Tensor, goals: Tensor
    ) -> tuple[list[float], Sequence[float | None]]:
        """Each graph's fitness metric, if this pass takes it, and its error."""
        wrong: Any = 0
        sums: Any = 0
        takes_metric = bool(plan.step or plan.measures_deviation)
        step = max(1, _VALUES_AT_ONCE // weights[..., 0].numel())
        for inputs, wanted in zip(values.split(step), goals.split(step), strict=True):
            outputs = module.forward_many(weights, inputs)
            if plan.counts_errors:
                missed = (
                    outputs.argmax(2) != wanted.argmax(1) if goals.shape[1] > 1 else (outputs > 0.5) != (wanted > 0.5)
                )
                wrong += missed.flatten(1).sum(1)
            if takes_metric:
                sums += deviation.sums((wanted - outputs).flatten(1), self._fitness.metric)
        errors = [each / len(goals) for each in wrong.tolist()] if plan.counts_errors else [None] * len(weights)
        if not takes_metric:
            return [], errors
        span = 1.0 if module.classifies else float(goals.max() - goals.min())
        is_mean = not self._fitness.is_deviation  # The module's val_loss.
        return (
            sums / goals.numel() if is_mean else deviation.scaled(sums, self._fitness.metric, goals.numel(), span)
        ).tolist(), errors


def _lengthened(values: Tensor, steps: int = 0) -> Tensor:
    """Batches of sequences may each be padded to their own length."""
    return functional.pad(values, (0, 0, 0, steps - values.shape[1]), value=torch.nan) if values.dim() == 3 else values
