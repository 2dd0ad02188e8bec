"""One pass over a split scores a whole stack."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities.data import extract_batch_size
from torch import Tensor

from lightning_ga.core.records import Weights
from lightning_ga.stacking.stack import NotStackable, Stack
from lightning_ga.training.classification import ErrorCount, predict
from lightning_ga.training.scoring import Pass, Scorer
from lightning_ga.training.workshop import override


def score_stack(
    scorer: Scorer, plan: Pass, individuals: Sequence[Weights], feeds: Any
) -> list[tuple[dict[str, float], ErrorCount]]:
    """For each individual, the means of what the module logs, and its errors."""
    module = scorer.module(plan, individuals[0])
    own_step = getattr(module, plan.step or "validation_step")
    counts = [ErrorCount() for _ in individuals]
    logged: dict[str, Tensor] = {}
    sizes: dict[str, int | None] = {}
    sums: dict[str, Any] = defaultdict(float)
    examples: dict[str, int] = defaultdict(int)
    stacks: list[Stack] = []

    def log(name: str, value: Any, *, reduce_fx: Any = "mean", batch_size: int | None = None, **_: Any) -> None:
        if reduce_fx not in ("mean", torch.mean):
            raise NotStackable(f"'{name}' is not logged as a mean")
        logged[name], sizes[name] = torch.as_tensor(value).reshape(()), batch_size

    @functools.wraps(own_step)
    def step(batch: Any, *args: Any) -> None:
        def one(batch: Any) -> Any:
            logged.clear()
            call = functools.partial(own_step, batch, *args)
            predicted = predict(module, batch, call)[1:] if plan.counts_errors else (call(), ())[1]
            return dict(logged), predicted

        # Every individual meets the same random numbers, as when each is scored alone.
        values, predicted = stacks[0].map(one, stacks[0].tensors, batch, True, "same")
        for name, value in values.items():
            size = sizes[name] or extract_batch_size(batch)
            sums[name] += value.to(torch.promote_types(value.dtype, torch.float32)) * size
            examples[name] += size
        for count, *own in zip(counts, *predicted, strict=False) if predicted else ():
            count.add(*own)

    def start(trainer: Trainer, module: LightningModule) -> None:
        stacks.append(Stack(module, individuals))

    override(module, log=log, **{plan.step or "validation_step": step})
    scorer.evaluate(plan, module, feeds, start, inference_mode=False)
    means = {name: (total / examples[name]).tolist() for name, total in sums.items()}
    return [({name: each[slot] for name, each in means.items()}, count) for slot, count in enumerate(counts)]
