"""A network of single neurons with any wiring, and the one evaluator for all of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lightning_ga.core.records import Candidate, Individual

BIAS = 0


@dataclass(frozen=True, eq=False)
class Graph:
    """A row for each neuron, the hidden ones first. The columns are the bias, the inputs, and those neurons again."""

    weight: NDArray[np.float32]
    """0 wherever there is no link."""
    links: NDArray[np.bool_]
    outputs: int
    recurrent: bool = False
    """If not, a neuron reads only those before it."""
    steepness: float = 1.0

    @staticmethod
    def empty(inputs: int, hidden: int, outputs: int, recurrent: bool = False, steepness: float = 1.0) -> Graph:
        shape = hidden + outputs, 1 + inputs + hidden + outputs
        return Graph(np.zeros(shape, np.float32), np.zeros(shape, bool), outputs, recurrent, steepness)

    @staticmethod
    def of(individual: Individual) -> Graph:
        weight, links = (np.asarray(individual.weights[key]) for key in ("weight", "links"))
        structure = individual.structure
        return Graph(weight, links, len(weight) - structure["hidden"], structure["recurrent"], structure["steepness"])

    @property
    def hidden(self) -> int:
        return len(self.weight) - self.outputs

    @property
    def first_neuron(self) -> int:
        """The column of neuron 0."""
        return int(self.weight.shape[1]) - len(self.weight)

    def possible(self) -> NDArray[np.bool_]:
        """Where a link may be."""
        rows, columns = self.weight.shape
        return np.ones((rows, columns), bool) if self.recurrent else np.tri(rows, columns, self.first_neuron - 1, bool)

    def with_links(self, links: NDArray[np.bool_], weight: NDArray[Any] | None = None) -> Graph:
        chosen = self.weight if weight is None else weight
        return replace(self, weight=np.where(links, chosen, 0).astype(np.float32), links=links)

    def with_neuron(self, place: int) -> Graph:
        """A hidden neuron with no links is put in that place."""
        parts: list[Any] = [self.weight, self.links]
        weight, links = (np.insert(np.insert(each, place, 0, 0), self.first_neuron + place, 0, 1) for each in parts)
        return replace(self, weight=weight, links=links)

    def without_neurons(self, places: NDArray[np.int64]) -> Graph:
        parts: list[Any] = [self.weight, self.links]
        weight, links = (np.delete(np.delete(each, places, 0), self.first_neuron + places, 1) for each in parts)
        return replace(self, weight=weight, links=links)

    def candidate(
        self,
        parents: tuple[int, ...],
        operators: tuple[str, ...],
        phi: int = 0,
        annealing: bool = False,
        **details: Any,
    ) -> Candidate:
        """For a `zoo.NeuronGraph`."""
        structure = {"hidden": self.hidden, "recurrent": self.recurrent, "steepness": self.steepness}
        details |= {"hidden": self.hidden, "links": int(np.count_nonzero(self.links))}
        weights = {"weight": self.weight, "links": self.links}
        return Candidate(
            phi, weights, parents, operators, details, structure=structure | ({"annealing": True} if annealing else {})
        )


def padded(weights: Sequence[Any]) -> Tensor:
    """Weight matrices of any sizes as one tensor. The smaller ones get hidden neurons with no links."""
    most, first = max(map(len, weights)), weights[0].shape[1] - len(weights[0])
    stacked = np.zeros((len(weights), most, first + most), np.float32)
    for slot, each in zip(stacked, map(np.asarray, weights), strict=True):
        start = most - len(each)
        slot[start:, :first], slot[start:, first + start :] = each[:, :first], each[:, first:]
    return torch.from_numpy(stacked)


def activate(weight: Tensor, inputs: Tensor, outputs: int, steepness: float, recurrent: bool, linear: bool) -> Tensor:
    """The outputs, shaped (graphs, examples, outputs), of graphs stacked along the first axis of `weight`.

    `inputs` is (examples, features), or (examples, time, features) with NaN after a sequence's end.
    Neurons are sigmoid, but for the outputs if those are `linear`.
    """
    neurons = weight.shape[1]
    hidden, first = neurons - outputs, weight.shape[2] - neurons
    bias, from_inputs, between = weight[:, :, :1], weight[:, :, 1:first], weight[:, :, first:]

    def fire(net: Tensor, is_output: bool) -> Tensor:
        return net if linear and is_output else (net * steepness).sigmoid()

    if not recurrent:
        net, values = bias + from_inputs @ inputs.T, []
        for place in range(neurons):
            values.append(fire(net[:, :1], place >= hidden))
            net = torch.addcmul(net[:, 1:], between[:, place + 1 :, place, None], values[-1])
        return torch.cat(values[hidden:], 1).mT
    state = weight.new_zeros(len(weight), neurons, len(inputs))
    for step in inputs.unbind(1) if inputs.dim() == 3 else [inputs]:
        net = bias + from_inputs @ step.nan_to_num().T
        # All hidden neurons at once, from the last state. Then the outputs, which see the new hidden values.
        inner = fire(net[:, :hidden] + between[:, :hidden] @ state, False)
        outer = fire(net[:, hidden:] + between[:, hidden:] @ torch.cat([inner, state[:, hidden:]], 1), True)
        state = torch.where(step[:, 0].isnan(), state, torch.cat([inner, outer], 1))
    return state[:, hidden:].mT
