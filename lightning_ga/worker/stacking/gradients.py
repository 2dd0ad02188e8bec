"""A stack's losses and gradients from the module's own `training_step`.

`vmap` costs more than a small model's arithmetic. So once a shape of batch has become common, the tensor operations
of its step are recorded and replayed from then on. They are the same operations, and give the same bits. Now and
then the module's own step runs again, to check that the recording still holds.
"""

import functools
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torch.fx import GraphModule

from lightning_ga.compat import UNSAFE_VIEW, make_fx, tree_flatten, tree_unflatten
from lightning_ga.core.batches import loss_of
from lightning_ga.worker.stacking.stack import Randomness, Stack
from lightning_ga.worker.stepping.guard import Guard, Unavailable, with_index, without_trainer

STEPS_BEFORE_RECORDING = 100
_MOST_RECORDINGS = 64
_ATEN = torch.ops.aten
_AS_METHODS = {
    _ATEN.view.default: "view",
    UNSAFE_VIEW: "view",
    _ATEN.expand.default: "expand",
    _ATEN.permute.default: "permute",
    _ATEN.transpose.int: "transpose",
    _ATEN.unsqueeze.default: "unsqueeze",
    _ATEN.squeeze.dim: "squeeze",
}


class Recordings:
    """Kept by a worker from stack to stack."""

    def __init__(self) -> None:
        self.seen: Counter[Any] = Counter()
        self.graphs: dict[Any, Callable[..., Any] | None] = {}
        self.guards: dict[Any, Guard] = {}


class Gradients:
    """Call it with a stack's tensors and batch, for one step's results."""

    def __init__(self, module: LightningModule, stack: Stack, recordings: Recordings, randomness: Randomness) -> None:
        self._module, self._stack, self._recordings, self._randomness = module, stack, recordings, randomness
        self._step = with_index(module.training_step)

    def __call__(
        self, tensors: list[Tensor], batch: Any, index: int, check: bool
    ) -> tuple[Tensor, list[Tensor | None]]:
        """Each slot's loss, and the gradient of each of `tensors` that is trained. `check` tests the recording."""
        leaves, structure = tree_flatten(batch)
        shapes = tuple(np.shape(each) for each in leaves)
        seen, graphs, guards = self._recordings.seen, self._recordings.graphs, self._recordings.guards
        if (graph := graphs.get(shapes)) and not check:
            return graph(tensors, leaves)  # type: ignore[no-any-return]
        compute = functools.partial(self._compute, tensors, batch, index)
        if graph:
            return guards[shapes].again(self._module, compute)
        seen[shapes] += 1
        if seen[shapes] != STEPS_BEFORE_RECORDING or len(graphs) == _MOST_RECORDINGS:
            return compute()
        guards[shapes] = guard = Guard()
        result = guard.first(self._module, compute)
        if not guard.objection:
            graphs[shapes] = self._record(tensors, leaves, structure)
        return result

    def _compute(self, tensors: list[Tensor], batch: Any, index: Any) -> tuple[Tensor, list[Tensor | None]]:
        def loss(own: Any) -> Any:
            return loss_of(self._step(own, index)).reshape(())

        with without_trainer(self._module), torch.enable_grad():
            inputs = [
                each.detach().requires_grad_(trained)
                for each, trained in zip(tensors, self._stack.trained, strict=True)
            ]
            losses = self._stack.map(loss, inputs, batch, False, self._randomness)
            # The slots are independent, so the sum gives each its own gradient.
            wanted = [each for each in inputs if each.requires_grad]
            return losses.detach(), list(torch.autograd.grad(losses.sum(), wanted, allow_unused=True))

    def _record(self, tensors: list[Tensor], leaves: list[Tensor], structure: Any) -> Callable[..., Any] | None:
        """None if the step uses `batch_idx`, or cannot be recorded for another reason."""

        def step(tensors: list[Tensor], leaves: list[Tensor]) -> Any:
            return self._compute(tensors, tree_unflatten(leaves, structure), Unavailable("batch_idx"))

        devices = [each.device for each in tensors[:1] if each.is_cuda]
        with suppress(Exception), torch.random.fork_rng(devices):
            graph = make_fx(step)([each.clone() for each in tensors], [each.clone() for each in leaves])
            return _tightened(graph)
        return None


def _tightened(graph: GraphModule) -> Callable[..., Any]:
    """Most recorded operations only reshape, and calling one as a method is quicker."""
    for node in list(graph.graph.nodes):
        if node.target is _ATEN.detach.default:
            node.replace_all_uses_with(node.args[0])
            graph.graph.erase_node(node)
        elif node.target in _AS_METHODS:
            node.op, node.target = "call_method", _AS_METHODS[node.target]
    graph.recompile()
    return graph.forward
