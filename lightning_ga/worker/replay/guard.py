"""Decides whether a step may be replayed, and keeps checking.

A replay repeats the step's tensor operations and none of its Python. That is right only if the step changes nothing
outside its tensors, and reads nothing that changes but its batch and its weights.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torch.overrides import TorchFunctionMode

from lightning_ga.compat import TRAINER_ATTRIBUTE
from lightning_ga.core.signatures import signature
from lightning_ga.worker.replay.conditions import Unsupported
from lightning_ga.worker.replay.effects import run_watched

_VALUES = (bool, int, float, complex, str, torch.dtype, torch.device)
_STEPS_BETWEEN_CHECKS = 1024


def is_checked(step: int, last: int) -> bool:
    """Whether this step of a fine-tune, counted from 1, goes to `Guard.again` in place of being replayed."""
    return step == last > 1 or step % _STEPS_BETWEEN_CHECKS == 0


class StaleRecording(Unsupported):
    """The steps that were replayed since the last check may be wrong."""


class Guard:
    """Watches one kind of step: before it is recorded, and now and then in place of a replay."""

    def __init__(self) -> None:
        self.objection: str | None = None
        """Why the step must not be replayed."""
        self._calls: list[Any] = []

    def first[T](self, module: LightningModule, step: Callable[[], T]) -> T:
        """Run `step` and note what it does. If `objection` is then None, it may be recorded."""
        trainer, reads = module.trainer, list[str]()
        changing = [*trainer.optimizers, *(each.scheduler for each in trainer.lr_scheduler_configs)]
        groups = [group for each in trainer.optimizers for group in each.param_groups]

        def traced() -> T:
            with _noting_reads(changing, reads), _Tracer(self._calls, module.device):
                return step()

        result, is_pure = run_watched(module, traced, groups)
        if reads:
            self.objection = f"its step reads the state of {reads[0]}"
        elif not is_pure:
            self.objection = "its step may depend on Python state that changes: an attribute, a variable or a generator"
        return result

    def again[T](self, module: LightningModule, step: Callable[[], T]) -> T:
        """Run `step`, and raise `StaleRecording` unless it calls torch just as it did at first."""
        calls: list[Any] = []
        with _Tracer(calls, module.device):
            result = step()
        if calls != self._calls:
            raise StaleRecording("its step no longer does what was recorded")
        return result


class Unavailable:
    """Stands in for what a step must not depend on, and raises `Unsupported` when it is used."""

    def __init__(self, name: str, **available: Any) -> None:
        self._name = name
        vars(self).update(available)

    def _refuse(self, *_: Any) -> Any:
        raise Unsupported(f"its step uses {self._name}")

    # Most other operations raise a TypeError by themselves.
    __getattr__ = __bool__ = __eq__ = __ne__ = __hash__ = __index__ = __float__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __add__ = __radd__ = __mod__ = __truediv__ = __iter__ = _refuse


@contextmanager
def without_trainer(module: LightningModule) -> Iterator[None]:
    """The Trainer counts none of the steps within this block, so its state would mislead them."""
    trainer = module.trainer
    stand_in = Unavailable("the Trainer's state, such as global_step", logger=trainer.logger)
    vars(module)[TRAINER_ATTRIBUTE] = stand_in
    try:
        yield
    finally:
        vars(module)[TRAINER_ATTRIBUTE] = trainer


def with_index(step: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    """`step` as a function of a batch and its index, whether or not it takes the index."""
    return step if len(signature(step).parameters) > 1 else lambda batch, _: step(batch)


class _Tracer(TorchFunctionMode):
    """Lists the calls into torch, with all that a recording of them would have built in."""

    def __init__(self, calls: list[Any], device: torch.device) -> None:
        super().__init__()
        self._calls, self._on_gpu = calls, device.type != "cpu"

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._calls.append((getattr(func, "__name__", None), self._described(args), self._described(kwargs)))
        return func(*args, **(kwargs or {}))

    def _described(self, value: Any) -> Any:
        if isinstance(value, Tensor):  # A GPU's kernel takes a number on the host by value.
            return repr(value.item()) if self._on_gpu and value.is_cpu and value.numel() == 1 else value.shape
        if isinstance(value, list | tuple):
            return [self._described(each) for each in value]
        if isinstance(value, dict):
            return {name: self._described(each) for name, each in value.items()}
        if isinstance(value, slice):
            return self._described((value.start, value.stop, value.step))
        return repr(value) if isinstance(value, _VALUES) else type(value).__name__


@contextmanager
def _noting_reads(objects: Sequence[Any], reads: list[str]) -> Iterator[None]:
    """Within this block, any use of one of `objects` adds the name of its class to `reads`."""

    def read(self: Any, name: str) -> Any:
        if not name.startswith("__"):
            reads.append(type(self).__name__)
        return object.__getattribute__(self, name)

    classes = list(map(type, objects))
    for each, base in zip(objects, classes, strict=True):
        each.__class__ = type(base.__name__, (base,), {"__getattribute__": read})
    try:
        yield
    finally:
        for each, base in zip(objects, classes, strict=True):
            each.__class__ = base
