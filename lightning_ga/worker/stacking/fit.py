"""One Trainer fine-tunes a whole stack.

It builds the module, its optimizer and its schedulers, and puts them on the device. The stack's steps then run within
one step of the Trainer, whose bookkeeping for each would take as long as they do.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from lightning_ga.compat import tree_map
from lightning_ga.core.records import RATE_GENES, Weights
from lightning_ga.core.seeds import derive
from lightning_ga.core.work import Job
from lightning_ga.worker.data.feeds import Feed
from lightning_ga.worker.factory import do_nothing, override
from lightning_ga.worker.stacking.batches import Ragged, stacked_batches
from lightning_ga.worker.stacking.gradients import Gradients, Recordings
from lightning_ga.worker.stacking.stack import Randomness, Stack
from lightning_ga.worker.stepping.guard import is_checked
from lightning_ga.worker.training.optimizers import step_schedulers
from lightning_ga.worker.training.overrides import OptimizerOverrides
from lightning_ga.worker.training.watch import STEPS_BETWEEN_CHECKS, throttled

if TYPE_CHECKING:
    from lightning_ga.worker.worker import Worker


def _rate(job: Job) -> float:
    return float(math.prod(job.genes.get(name, 1.0) for name in RATE_GENES))


class StackedFit:
    """Trains several jobs as the slots of one module."""

    def __init__(
        self,
        worker: Worker,
        jobs: Sequence[Job],
        recordings: Recordings,
        report: Callable[[int], None] = do_nothing,
        randomness: Randomness = "different",
    ) -> None:
        """Train `jobs`, which have weights, are in order of falling φ, and share their `stack_key`."""
        factory = worker.factory
        self.steps = [job.phi for job in jobs]
        self.weights: list[Weights] = [{} for _ in jobs]
        """Empty for a job that diverged."""
        self.module = factory.module(jobs[0].weights)
        self._jobs, self._report, self._settings = jobs, throttled(report), factory.config.trainer
        self._source = worker.data.indexed_source()
        # A slot that is done or has diverged stays, so that a stack's shape and its rounding never change.
        self._training = set(range(len(jobs)))

        def take_over(trainer: Trainer, module: LightningModule) -> None:
            self._stack = Stack(module, [job.weights or {} for job in jobs], trainer.optimizers)
            self._gradients = Gradients(module, self._stack, recordings, randomness)
            fastest = max(jobs, key=_rate)
            self._overrides = OptimizerOverrides(trainer.optimizers, replace(fastest, phi=jobs[0].phi))
            self._overrides.attach(trainer.optimizers)
            self._shares = [_rate(job) / (_rate(fastest) or 1) for job in jobs]
            module.automatic_optimization = False
            override(module, log=do_nothing, training_step=lambda batch, batch_idx: self._train(trainer))

        loader = self._source.loader
        hook = factory.pl.callbacks.LambdaCallback(on_train_start=take_over)
        worker.tuner.run(
            self.module, jobs[0].phi, derive(jobs[0].seed, "stack"), Feed(loader, len(loader), lambda: [0]), [hook]
        )

    @torch.no_grad()
    def _train(self, trainer: Trainer) -> None:
        trainer.should_stop = True
        settings, size = self._settings, len(self._source.loader)
        accumulate, device = settings.accumulate_grad_batches, trainer.strategy.root_device
        converts = device.type != "cpu" or trainer.precision != "32-true"
        (optimizer,) = trainer.optimizers
        steps = 0
        for number, batch in enumerate(stacked_batches(self._source, self._jobs, accumulate)):
            epoch, index = divmod(number, size)
            if converts:
                batch = trainer.strategy.batch_to_device(trainer.precision_plugin.convert_input(batch), device)
            losses, gradients = self._backward(batch, index, is_checked(steps + 1, self._jobs[0].phi))
            for parameter, gradient in zip(self._stack.parameters, gradients, strict=True):
                if gradient is not None:
                    gradient = gradient / accumulate if accumulate > 1 else gradient
                    parameter.grad = gradient if parameter.grad is None else parameter.grad + gradient
            if (index + 1) % accumulate and index + 1 < size:
                continue
            if settings.gradient_clip_val:
                self._stack.clip(settings.gradient_clip_val, settings.gradient_clip_algorithm == "value")
            self._stack.step(optimizer, self._shares)
            for parameter in self._stack.parameters:
                parameter.grad = None
            step_schedulers(trainer.lightning_module, trainer.lr_scheduler_configs, epoch, index, size)
            steps += 1
            self._overrides.steps = steps
            self._retire(steps, losses)
            if not self._training:
                return
            self._report(steps)

    def _backward(self, batch: Any, index: int, check: bool) -> tuple[Tensor, list[Tensor | None]]:
        tensors = self._stack.tensors
        if not isinstance(batch, Ragged):
            return self._gradients(tensors, batch, index, check)
        results = []
        for slots, part in batch:
            own = [each[slots] for each in tensors]
            results.append(self._gradients(own, part, index, check))
            for whole, updated in zip(tensors, own, strict=True):
                whole[slots] = updated  # Running statistics were updated in the copy.
        order = torch.cat([slots for slots, _ in batch]).argsort()
        return tree_map(lambda *parts: None if parts[0] is None else torch.cat(parts)[order], *results)  # type: ignore[no-any-return]

    def _retire(self, steps: int, losses: Tensor) -> None:
        """Take the weights of the slots that are done, and give up those that are no longer numbers."""
        done = {slot for slot in self._training if self._jobs[slot].phi == steps}
        values = losses.tolist() if losses.is_cpu else None  # Reading a GPU's would make the host wait for it.
        suspect = values and not all(math.isfinite(values[slot]) for slot in self._training)
        if done or suspect or steps % STEPS_BETWEEN_CHECKS == 0:
            finite = self._stack.finite()
            for slot in list(self._training):
                if slot in done or not finite[slot]:
                    self._training.remove(slot)
                    self.steps[slot] = steps
                    self.weights[slot] = self._stack.weights(slot) if finite[slot] else {}
