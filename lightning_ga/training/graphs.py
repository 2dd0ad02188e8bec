"""Scores neuron graphs that need no training: many at once, and without a Trainer."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from lightning_ga.core.errors import InputError
from lightning_ga.core.records import GENES_KEY, Weights, as_genes
from lightning_ga.core.work import Score
from lightning_ga.networks.graph import padded
from lightning_ga.training import deviation
from lightning_ga.training.data import leaves
from lightning_ga.training.export import to_checkpoint
from lightning_ga.training.fine_tune import weights_of
from lightning_ga.training.kit import Kit
from lightning_ga.training.scoring import Pass
from lightning_ga.zoo.neuron_graph import NeuronGraph

Structure = Mapping[str, Any]
# Examples are taken in slices, so that the neurons' values for a whole batch of graphs stay in the processor's cache.
_VALUES_AT_ONCE = 2**19
_EXAMPLES_IN_A_BATCH = 2**16


class GraphScorer:
    def __init__(self, kit: Kit) -> None:
        self._kit, self._fitness, self._device = kit, kit.workshop.problem.fitness, kit.workshop.data_device
        module = kit.workshop.new_module()
        assert isinstance(module, NeuronGraph)
        if self._fitness.is_training_loss or self._fitness.mode != "min":
            raise InputError("fitness: a neuron graph minimises error, val_loss, sse, sae, exponential or prechelt.")
        self._kinds: dict[tuple[bool, float], tuple[NeuronGraph, dict[str, Any]]] = {}
        self._examples = []
        for plan in kit.scorer.passes:
            batches = [batch for feed in leaves(kit.scorer.feeds(plan)) for batch in feed]
            longest = max(values.shape[1:2] for values, _ in batches)
            values = torch.cat([_lengthened(each, *longest) for each, _ in batches])
            goals = module.goals(torch.cat([each for _, each in batches]))
            self._examples.append((values.to(self._device), goals.to(self._device)))

    @property
    def batch_size(self) -> int:
        """Enough graphs to be worth a message to a worker."""
        return min(256, max(8, _EXAMPLES_IN_A_BATCH // sum(len(goals) for _, goals in self._examples)))

    @torch.no_grad()
    def scores(self, graphs: Sequence[tuple[Structure, Weights]]) -> list[Score]:
        started, scorer = time.perf_counter(), self._kit.scorer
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

    def checkpoint(self, structure: Structure, weights: Weights) -> dict[str, Any]:
        _, like = self._kind(structure)
        state = {key: torch.tensor(each) for key, each in weights.items()}
        return like | {
            "state_dict": state | {"importance": torch.zeros_like(state["weight"])},
            "hyper_parameters": like["hyper_parameters"] | dict(structure),
            GENES_KEY: like[GENES_KEY] | as_genes(structure),
        }

    def _kind(self, structure: Structure) -> tuple[NeuronGraph, dict[str, Any]]:
        """A module that evaluates such graphs, and its checkpoint. Building one takes longer than scoring a batch."""
        kind, workshop = (structure["recurrent"], structure["steepness"]), self._kit.workshop
        if kind not in self._kinds:
            with workshop.varied(as_genes(structure)):
                module = workshop.new_module()
                assert isinstance(module, NeuronGraph)
                self._kinds[kind] = module, to_checkpoint(workshop, module, weights_of(module))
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
