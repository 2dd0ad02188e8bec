"""One Trainer fine-tunes a whole stack. The sum of the losses gives each slot its own gradient."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from lightning_ga.core.records import Weights
from lightning_ga.core.seeds import derive
from lightning_ga.core.work import Job
from lightning_ga.stacking.batches import Ragged, stacked_feed
from lightning_ga.stacking.stack import Randomness, Stack
from lightning_ga.training.data import Data
from lightning_ga.training.fine_tune import STEPS_BETWEEN_CHECKS, FineTuner, throttled
from lightning_ga.training.workshop import Workshop, do_nothing, override


class StackedFit:
    def __init__(
        self,
        workshop: Workshop,
        data: Data,
        tuner: FineTuner,
        jobs: Sequence[Job],
        report: Callable[[int], None] = do_nothing,
        randomness: Randomness = "different",
    ) -> None:
        """Train `jobs`, which have weights and are in order of falling φ."""
        self.steps = [job.phi for job in jobs]
        self.weights: list[Weights] = [{} for _ in jobs]
        """Empty for a job that diverged."""
        self._jobs, self._report, self._randomness = jobs, throttled(report), randomness
        self._diverged: set[int] = set()
        self._batches = 0
        self.module = module = workshop.module(jobs[0].weights)
        override(
            module,
            training_step=self._stacked(module.training_step),
            configure_gradient_clipping=self._clip,
            log=do_nothing,
        )
        hook = workshop.pl.callbacks.LambdaCallback(on_train_start=self._start, on_train_batch_end=self._after_batch)
        feed = stacked_feed(data.indexed_source(), jobs, workshop.problem.trainer.accumulate_grad_batches)
        tuner.run(module, jobs[0].phi, derive(jobs[0].seed, "stack"), feed, [hook])

    def _start(self, trainer: Trainer, module: LightningModule) -> None:
        self._stack = Stack(module, [job.weights or {} for job in self._jobs], trainer.optimizers)

    def _stacked(self, training_step: Callable[..., Any]) -> Callable[..., Tensor]:
        @functools.wraps(training_step)  # Lightning reads the signature to choose the arguments.
        def step(batch: Any, *args: Any) -> Tensor:
            def loss(own: Any) -> Any:
                output = training_step(own, *args)
                return (output["loss"] if isinstance(output, Mapping) else output).reshape(())

            if not isinstance(batch, Ragged):
                self._losses = self._stack.map(loss, batch, False, self._randomness)
            else:
                parts = [self._stack.map(loss, part, False, self._randomness, slots) for slots, part in batch]
                self._losses = torch.cat(parts)[torch.cat([slots for slots, _ in batch]).argsort()]
            total: Tensor = self._losses.sum()
            self._losses = self._losses.detach()
            return total

        return step

    def _clip(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: Any = None
    ) -> None:
        if gradient_clip_algorithm == "value":
            self.module.clip_gradients(optimizer, gradient_clip_val, gradient_clip_algorithm)
        elif gradient_clip_val and gradient_clip_val > 0:
            self._stack.clip_norms(gradient_clip_val)

    def _after_batch(self, trainer: Trainer, *_: Any) -> None:
        stack, steps = self._stack, trainer.global_step
        self._batches += 1
        staying = sum(job.phi > steps for job in self._jobs)
        suspect = self._losses.is_cpu and any(
            not math.isfinite(loss) and slot not in self._diverged for slot, loss in enumerate(self._losses.tolist())
        )
        if suspect or staying < stack.size or self._batches % STEPS_BETWEEN_CHECKS == 0:
            for slot, finite in enumerate(stack.finite()):
                if not finite and slot not in self._diverged:
                    # It keeps its slot: the shape of the stack, and so every rounding, depends on the φs alone.
                    self._diverged.add(slot)
                    self.steps[slot] = steps
        for slot in set(range(staying, stack.size)) - self._diverged:
            self.weights[slot] = stack.weights(slot)
        if self._diverged.issuperset(range(staying)):
            trainer.should_stop = True
        elif staying < stack.size:
            stack.shrink(staying)
        self._report(steps)
