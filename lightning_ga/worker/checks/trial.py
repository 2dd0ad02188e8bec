"""Two steps of the module under a Trainer, watched from within."""

import copy
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities import move_data_to_device

from lightning_ga.core.errors import InputError
from lightning_ga.core.records import Weights
from lightning_ga.core.seeds import derive
from lightning_ga.worker.checks.tracing import trace_feeders, trace_sizes
from lightning_ga.worker.copying import HostTensors
from lightning_ga.worker.data.loaders import Data, leaves
from lightning_ga.worker.factory import ModuleFactory
from lightning_ga.worker.lines.attributes import described
from lightning_ga.worker.lines.plain_state import Description
from lightning_ga.worker.scoring.classification import LossWatch
from lightning_ga.worker.training.fine_tune import FineTuner

_TRIAL_STEPS = 2
LENGTHS = ("max_steps", "max_epochs", "estimated_stepping_batches")


@dataclass
class Seen:
    """What the trial steps showed."""

    module: LightningModule = field(init=False)
    batch: Any = None
    batches_per_epoch: int = 0
    feeders: Mapping[str, str | None] = field(default_factory=dict)
    sizes: Sequence[int] = ()
    intervals: Sequence[str] = ()
    """Those of the learning-rate schedulers."""
    reads: list[str] = field(default_factory=list)
    attributes: Description = None
    """The module's, before the first step."""
    losses: LossWatch = field(default_factory=LossWatch)


def watch_steps(factory: ModuleFactory, data: Data, tuner: FineTuner, weights: Weights) -> Seen:
    """Train the trial steps, and note all that the checks need."""
    config, seed = factory.config, derive(factory.config.seed, "survey")
    feeds = data.training_feeds(seed, 0, _TRIAL_STEPS * config.trainer.accumulate_grad_batches)
    seen = Seen(batches_per_epoch=min(map(len, leaves(feeds))))
    with ExitStack() as stack:

        def watch(trainer: Trainer, module: LightningModule) -> None:
            seen.feeders = stack.enter_context(trace_feeders(module))
            seen.sizes = stack.enter_context(trace_sizes(module))
            seen.intervals = [each.interval for each in trainer.lr_scheduler_configs]
            stack.enter_context(seen.losses)

        def keep(trainer: Trainer, module: LightningModule, batch: Any, index: int) -> None:
            if seen.batch is None:
                seen.batch = copy.deepcopy(move_data_to_device(batch, "cpu"))
                seen.attributes = described(module, (), HostTensors())

        hook = factory.pl.callbacks.LambdaCallback(
            setup=lambda trainer, *_, **__: _note_reads(trainer, seen.reads),
            on_train_start=watch,
            on_train_batch_start=keep,
        )
        fit = tuner.fit(weights, _TRIAL_STEPS, seed, feeds, hooks=[hook])
    if not fit.steps:
        raise InputError("model: Trainer.fit took no step. Is the training loader empty?")
    seen.module = fit.module.cpu()
    return seen


def _note_reads(trainer: Trainer, reads: list[str]) -> None:
    """Notice the user's code asking how long training is, as a schedule does that depends on φ."""

    def noting(name: str) -> property:
        def read(self: Trainer) -> Any:
            caller = sys._getframe(1).f_globals["__name__"]
            is_lightning = caller.startswith(("lightning.", "pytorch_lightning.")) and ".callbacks." not in caller
            if not (is_lightning or caller.startswith(("lightning_ga.worker.", "lightning_ga.compat"))):
                reads.append(name)
            return getattr(base, name).fget(self)

        return property(read)

    base = type(trainer)
    trainer.__class__ = type(base.__name__, (base,), {name: noting(name) for name in LENGTHS})
