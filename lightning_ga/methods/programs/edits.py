"""The five mutations of a layer's program. Each keeps the weights that it does not touch, or returns None."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from lightning_ga.methods.programs.program import ACTIVATIONS, Activation, Program

Link = tuple[int, int]


@dataclass(frozen=True)
class Tuned:
    """A program with its weights."""

    program: Program
    weights: dict[Link, NDArray[np.float32]]
    biases: list[float]
    is_last: bool
    """The outputs of the last program stay linear."""

    @staticmethod
    def of(program: Program, weight: Any, bias: Any, is_last: bool) -> Tuned:
        return Tuned(program, dict(zip(program.links, np.asarray(weight), strict=True)), bias.tolist(), is_last)

    def tensors(self) -> dict[str, NDArray[np.float32]]:
        weight = np.array([self.weights[each] for each in self.program.links], np.float32)
        return {"weight": weight.reshape(-1, *self.program.kernel), "bias": np.array(self.biases, np.float32)}

    def edited(self, weights: dict[Link, Any], neurons: list[tuple[Activation, float]] | None = None) -> Tuned:
        neurons = neurons or self.neurons
        changes = {"links": sorted(weights), "activations": [each for each, _ in neurons]}
        program = self.program.model_copy(update=changes)
        return replace(self, program=program, weights=weights, biases=[each for _, each in neurons])

    @property
    def neurons(self) -> list[tuple[Activation, float]]:
        return list(zip(self.program.activations, self.biases, strict=True))

    def renumbered(self, first: int, by: int) -> dict[Link, Any]:
        """The weights, with the neurons from `first` on moved `by` places."""
        column = self.program.inputs + first
        return {(s + by * (s >= column), t + by * (t >= first)): each for (s, t), each in self.weights.items()}


def add_link(tuned: Tuned, rng: Generator) -> Tuned | None:
    """It weighs nothing, so the outputs stay."""
    program = tuned.program
    sources = np.array([program.sources(each) for each in range(len(program.activations))])
    free = np.arange(sources[-1]) < sources[:, None]
    for source, target in program.links:
        free[target, source] = False
    if not free.any():
        return None
    target, source = rng.choice(np.argwhere(free)).tolist()
    return tuned.edited(tuned.weights | {(source, target): np.zeros(program.kernel, np.float32)})


def delete_link(tuned: Tuned, rng: Generator) -> Tuned | None:
    """Remove a random link."""
    if not tuned.weights:
        return None
    doomed = tuned.program.links[rng.integers(len(tuned.weights))]
    return tuned.edited({link: each for link, each in tuned.weights.items() if link != doomed})


def split_link(tuned: Tuned, rng: Generator) -> Tuned | None:
    """A neuron that copies the link's source is put right after that source, so the outputs stay."""
    if not tuned.weights:
        return None
    program = tuned.program
    source, target = program.links[rng.integers(len(tuned.weights))]
    place = max(0, source - program.inputs + 1)
    impulse = np.zeros(program.kernel, np.float32)
    impulse.flat[impulse.size // 2] = 1
    weights, neurons = tuned.renumbered(place, 1), tuned.neurons
    weights[program.inputs + place, target + 1] = weights.pop((source, target + 1))
    neurons.insert(place, ("identity", 0.0))
    return tuned.edited(weights | {(source, place): impulse}, neurons)


def delete_neuron(tuned: Tuned, rng: Generator) -> Tuned | None:
    """Remove a random hidden neuron, with its links."""
    if not tuned.program.hidden:
        return None
    place, neurons = int(rng.integers(tuned.program.hidden)), tuned.neurons
    column = tuned.program.inputs + place
    unlinked = tuned.edited({(s, t): each for (s, t), each in tuned.weights.items() if s != column and t != place})
    del neurons[place]
    return tuned.edited(unlinked.renumbered(place + 1, -1), neurons)


def change_activation(tuned: Tuned, rng: Generator) -> Tuned | None:
    """Give a random neuron another activation function. The network's outputs keep theirs."""
    neurons = tuned.neurons
    if not (changeable := tuned.program.hidden if tuned.is_last else len(neurons)):
        return None
    old, bias = neurons[place := int(rng.integers(changeable))]
    others = [each for each in ACTIVATIONS if each != old]
    neurons[place] = others[rng.integers(len(others))], bias
    return tuned.edited(tuned.weights, neurons)


EDITS = (add_link, delete_link, split_link, delete_neuron, change_activation)
