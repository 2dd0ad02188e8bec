"""A layer as a small program: ordered neurons with forward links, between ports of a fixed width."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Literal, Self, get_args

from pydantic import model_validator

from lightning_ga.core.base_config import BaseConfig, Count, Whole, key_errors
from lightning_ga.core.shapes import Shape, halved

Activation = Literal["identity", "relu", "tanh"]
ACTIVATIONS: tuple[Activation, ...] = get_args(Activation)


class Program(BaseConfig):
    """One layer's neurons and links, without their weights."""

    inputs: Count
    outputs: Count
    convolutional: bool = False
    """If so, a neuron is a channel and a link a 3×3 kernel, and the outputs are max-pooled."""
    activations: list[Activation]
    """One for each neuron, the hidden ones first."""
    links: list[tuple[Whole, Whole]]
    """From a source to a neuron. The sources are the inputs, and then the hidden neurons."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.hidden < 0:
            raise key_errors({"activations": f"needs one for each of the {self.outputs} outputs."})
        for source, target in self.links:
            if target >= len(self.activations) or source >= self.sources(target):
                raise key_errors({"links": f"[{source}, {target}] does not lead forwards to a neuron."})
        if len(set(self.links)) < len(self.links):
            raise key_errors({"links": "holds a link twice."})
        return self

    @property
    def hidden(self) -> int:
        return len(self.activations) - self.outputs

    @property
    def kernel(self) -> tuple[int, ...]:
        return (3, 3) if self.convolutional else ()

    @property
    def parameters(self) -> int:
        return len(self.links) * math.prod(self.kernel) + len(self.activations)

    def sources(self, neuron: int) -> int:
        """How many it may read: the inputs and the hidden neurons before it."""
        return self.inputs + min(neuron, self.hidden)

    def stages(self) -> list[range]:
        """Runs of neurons that can fire together, because none reads another. The outputs are the last."""
        latest = dict.fromkeys(range(self.hidden), 0) | {target: source for source, target in sorted(self.links)}
        starts = [0]
        for neuron in range(self.hidden):
            if latest[neuron] >= self.inputs + starts[-1]:
                starts.append(neuron)
        bounds = dict.fromkeys([*starts, self.hidden, len(self.activations)])
        return list(itertools.starmap(range, itertools.pairwise(bounds)))


def input_widths(image: Shape, ports: Iterable[tuple[int, bool]]) -> Iterator[int]:
    """For a chain of programs, each given as its outputs and whether it is convolutional."""
    shape = image
    for outputs, convolutional in ports:
        yield shape[0] if convolutional else math.prod(shape)
        shape = halved((outputs, *shape[1:])) if convolutional else (outputs, 1, 1)
