"""One module that holds several individuals: each parameter and buffer has a leading axis, with a slot for each."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.optim import Optimizer

from lightning_ga.core.records import Weights

Randomness = Literal["different", "same", "error"]


class _Caller(nn.Module):
    """`functional_call` runs only `forward`."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, function: Callable[[Any], Any], batch: Any) -> Any:
        return function(batch)


class Stack:
    """Puts several individuals' weights into one module, and takes them out again."""

    def __init__(self, module: nn.Module, individuals: Sequence[Weights], optimizers: Sequence[Optimizer] = ()) -> None:
        """Changes `module` in place, so that its own optimizers and schedulers go on working."""
        self.size = len(individuals)
        self._caller = _Caller(module)
        named = [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]
        places: dict[int, int] = {}
        own: list[Tensor] = []
        for key, tensor in named:
            if id(tensor) not in places:
                places[id(tensor)] = len(own)
                own.append(tensor)
                slots = [each.get(key, tensor.data).to(tensor.device, tensor.dtype) for each in individuals]
                tensor.data = torch.stack(slots)
        self.tensors = [each.data for each in own]
        self.trained = [each.requires_grad for each in own]
        self.parameters = [each for each in own if each.requires_grad]
        self._places = {f"module.{key}": places[id(tensor)] for key, tensor in named}
        self._keys = list(individuals[0])
        for optimizer in optimizers:
            for state in optimizer.state.values():  # Adagrad has some before its first step.
                state |= {name: torch.stack([each] * self.size) for name, each in state.items() if name != "step"}

    def map(
        self, function: Callable[[Any], Any], tensors: list[Tensor], batch: Any, shared: bool, randomness: Randomness
    ) -> Any:
        """Call `function` as if the module held each slot of `tensors`, on that slot of `batch` unless `shared`."""

        def one(tensors: list[Tensor], batch: Any) -> Any:
            state = {key: tensors[place] for key, place in self._places.items()}
            return functional_call(self._caller, state, (function, batch), tie_weights=False)

        return vmap(one, in_dims=(0, None if shared else 0), randomness=randomness)(tensors, batch)

    def step(self, optimizer: Optimizer, shares: Sequence[float]) -> None:
        """Each slot steps at its share of the learning rate. An elementwise step is proportional to that."""
        if min(shares) == 1:
            optimizer.step()
            return
        before = [each.data.clone() for each in self.parameters]
        optimizer.step()
        for parameter, start in zip(self.parameters, before, strict=True):
            weight = start.new_tensor(shares).view(-1, *[1] * (start.dim() - 1))
            torch.lerp(start, parameter.data, weight, out=parameter.data)

    def weights(self, slot: int) -> Weights:
        return {key: self.tensors[self._places[f"module.{key}"]][slot].to("cpu", copy=True) for key in self._keys}

    def finite(self) -> list[bool]:
        return (
            torch.stack([each.data.reshape(self.size, -1).sum(1) for each in self.parameters])
            .sum(0)
            .isfinite()
            .tolist()
        )

    def clip(self, most: float, by_value: bool) -> None:
        """Clip gradients as the Trainer would for each individual alone."""
        # Not in place: autograd may give two parameters one gradient tensor.
        trained: list[Any] = [each for each in self.parameters if each.grad is not None]
        if by_value:
            for each in trained:
                each.grad = each.grad.clamp(-most, most)
            return
        norms = torch.stack([each.grad.reshape(self.size, -1).norm(dim=1) for each in trained]).norm(dim=0)
        scales = (most / (norms + 1e-6)).clamp(max=1)
        for each in trained:
            each.grad = each.grad * (scales.view(-1, *[1] * (each.dim() - 1)))
