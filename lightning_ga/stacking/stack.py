"""One module that holds several individuals: each parameter and buffer has a leading axis, with a slot for each."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.optim import Optimizer

from lightning_ga.core.records import Weights

Randomness = Literal["different", "same", "error"]


class NotStackable(Exception):
    """Says why, as the end of a sentence about the module."""


class _Caller(nn.Module):
    """`functional_call` runs only `forward`."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, function: Callable[[Any], Any], batch: Any) -> Any:
        return function(batch)


class Stack:
    def __init__(self, module: nn.Module, individuals: Sequence[Weights], optimizers: Sequence[Optimizer] = ()) -> None:
        """Changes `module` in place, so that its own optimizers and schedulers go on working."""
        self.size = len(individuals)
        self._caller, self._optimizers = _Caller(module), optimizers
        named = [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]
        places: dict[int, int] = {}
        self._tensors: list[Tensor] = []
        for key, tensor in named:
            if id(tensor) not in places:
                places[id(tensor)] = len(self._tensors)
                self._tensors.append(tensor)
                slots = [each.get(key, tensor.data).to(tensor.device, tensor.dtype) for each in individuals]
                tensor.data = torch.stack(slots)
        self._places = {f"module.{key}": places[id(tensor)] for key, tensor in named}
        self._keys = list(individuals[0])
        self._map_optimizer_state(lambda each: torch.stack([each] * self.size))

    def map(
        self,
        function: Callable[[Any], Any],
        batch: Any,
        shared: bool,
        randomness: Randomness,
        slots: Tensor | None = None,
    ) -> Any:
        """Call `function` as if the module were each individual in turn, on its slot of `batch` unless `shared`."""

        def one(tensors: list[Tensor], batch: Any) -> Any:
            state = {key: tensors[place] for key, place in self._places.items()}
            return functional_call(self._caller, state, (function, batch), tie_weights=False)

        tensors = self._tensors if slots is None else [each[slots] for each in self._tensors]
        result = vmap(one, in_dims=(0, None if shared else 0), randomness=randomness)(tensors, batch)
        if slots is not None:
            for whole, part in zip(self._tensors, tensors, strict=True):
                if not isinstance(whole, nn.Parameter):
                    whole[slots] = part  # Running statistics were updated in the copy.
        return result

    def weights(self, slot: int) -> Weights:
        return {key: self._tensors[self._places[f"module.{key}"]].data[slot].to("cpu", copy=True) for key in self._keys}

    def finite(self) -> list[bool]:
        sums = [each.data.reshape(self.size, -1).sum(1) for each in self._tensors if each.requires_grad]
        return torch.stack(sums).sum(0).isfinite().tolist()

    def clip_norms(self, most: float) -> None:
        """As `clip_grad_norm_` would for each individual alone."""
        gradients = [each.grad for each in self._tensors if each.grad is not None]
        norms = torch.stack([each.reshape(self.size, -1).norm(dim=1) for each in gradients]).norm(dim=0)
        scales = (most / (norms + 1e-6)).clamp(max=1)
        for each in gradients:
            each.mul_(scales.view(-1, *[1] * (each.dim() - 1)))

    def shrink(self, size: int) -> None:
        """Drop the last slots."""
        self.size = size
        for each in self._tensors:
            each.grad = None
            each.data = each.data[:size]
        self._map_optimizer_state(lambda each: each[:size])

    def _map_optimizer_state(self, change: Callable[[Tensor], Tensor]) -> None:
        for optimizer in self._optimizers:
            for state in optimizer.state.values():
                for name, value in state.items():
                    if isinstance(value, Tensor) and name not in ("step", "mu_product"):  # Counters are shared.
                        state[name] = change(value)
