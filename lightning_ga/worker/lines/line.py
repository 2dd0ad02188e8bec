"""One line of descent while a worker has it: a live Trainer in the middle of `fit`."""

import copy
import random
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer

from lightning_ga.compat import fit_loop
from lightning_ga.core.records import Weights
from lightning_ga.core.work import Job
from lightning_ga.worker.copying import HostTensors
from lightning_ga.worker.data.feeds import Draws
from lightning_ga.worker.factory import ModuleFactory, inherit
from lightning_ga.worker.lines.plain_state import Description, describe, impose
from lightning_ga.worker.training.fine_tune import Length, advance
from lightning_ga.worker.training.overrides import Rates
from lightning_ga.worker.training.watch import StepWatch, steps_of


@dataclass
class Course:
    """What we keep about a line, besides what its Trainer does."""

    genes: dict[str, Any]
    """The arguments with which its module is built."""
    length: Length
    size: int | None
    """The batches in an epoch."""
    draws: Draws
    steps: int = 0
    rates: Rates = field(default_factory=Rates)
    random: Description = None
    """The state of the global generators, for a child that does not branch."""

    def as_plain(self) -> dict[str, Any]:
        return vars(self) | {"length": tuple(self.length), "rates": asdict(self.rates)}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> Self:
        rates = Rates(**copy.deepcopy(plain["rates"]))
        return cls(**{**plain, "length": Length(*plain["length"]), "rates": rates})


class Line:
    """Trains on from where it was paused, and tells or takes on its state."""

    trainer: Trainer

    def __init__(self, factory: ModuleFactory, course: Course) -> None:
        self._factory, self.course = factory, course
        self.ended = False

    @property
    def module(self) -> LightningModule:
        return self.trainer.lightning_module

    def place(self) -> tuple[int, int, int]:
        """The epoch, and the batches so far in that epoch and in all."""
        return fit_loop.place_in_data(self.trainer) if hasattr(self, "trainer") else (0, 0, 0)

    def train(self, job: Job, limit: float, weights: Weights | None, report: Callable[[int], None]) -> StepWatch:
        """Make the job's steps, or those left until the `limit`. A founder gets `weights` after its starting hooks."""
        trainer, module = self.trainer, self.module
        watch = StepWatch(job, weights, report, stops=False)
        watch.start(trainer, self.course.rates)
        trainer.callbacks.insert(0, callback := watch.callback(self._factory.pl))  # type: ignore[attr-defined]
        self.ended = advance(trainer, limit, watch.is_done)
        trainer.callbacks.remove(callback)  # type: ignore[attr-defined]
        watch.finish()
        self.course.steps = steps_of(trainer)
        if module.automatic_optimization and not self._factory.overrides(module, "optimizer_zero_grad"):
            for each in trainer.optimizers:  # The next step would, and so they need no copying.
                each.zero_grad()
        return watch

    def describe(self, ignored: set[int], to_host: HostTensors | None = None) -> Description:
        return describe(self._roots(), self.module.state_dict(keep_vars=True), ignored, to_host)

    def impose(self, state: Description, weights: Weights, is_as_old: bool = False) -> list[str]:
        """Take on `weights` and a described state, and return the places that could not."""
        if misfits := other_shapes(self.module, weights):
            return misfits
        inherit(self.module, weights)
        roots = self._roots()
        misfits = impose(state, roots, self.module.state_dict(keep_vars=True), self.module.device, is_as_old)
        fit_loop.set_counters(self.trainer, roots["counters"])
        return misfits

    def _roots(self) -> dict[str, Any]:
        trainer = self.trainer
        return {
            "module": self.module,
            "optimizers": trainer.optimizers,
            "schedulers": trainer.lr_scheduler_configs,
            "callbacks": trainer.callbacks,  # type: ignore[attr-defined]
            "scaler": getattr(trainer.precision_plugin, "scaler", None),
            "counters": fit_loop.counters(trainer),
        }


def other_shapes(module: LightningModule, weights: Weights) -> list[str]:
    """The keys in which the module's state dict does not match `weights`."""
    own, missing = module.state_dict(), object()
    shapes = [{key: getattr(value, "shape", None) for key, value in each.items()} for each in (own, weights)]
    return [key for key in {**own, **weights} if shapes[0].get(key, missing) != shapes[1].get(key, missing)]


def random_state() -> list[Any]:
    """That of the global generators, in plain types."""
    numpy_state: Any = np.random.get_state()
    _, keys, *numpy_rest = numpy_state
    version, words, spare = random.getstate()
    gpu = torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None
    return [
        torch.get_rng_state(),
        gpu,
        [keys.tobytes(), *numpy_rest],
        [version, np.array(words, np.uint32).tobytes(), spare],
    ]


def set_random_state(state: list[Any]) -> None:
    """Go on from what `random_state` returned."""
    cpu, gpu, (keys, *numpy_rest), (version, words, spare) = state
    torch.set_rng_state(cpu)
    if gpu is not None and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(gpu)
    numpy_state: Any = "MT19937", np.frombuffer(keys, np.uint32), *numpy_rest
    np.random.set_state(numpy_state)
    random.setstate((version, tuple(np.frombuffer(words, np.uint32).tolist()), spare))
