"""One pass over a split scores a whole stack."""

import functools
from collections.abc import Sequence
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from lightning_ga.core.records import Weights
from lightning_ga.worker.factory import override
from lightning_ga.worker.scoring.classification import ErrorCount, predict
from lightning_ga.worker.scoring.scorer import Pass, Scorer
from lightning_ga.worker.stacking.stack import Stack
from lightning_ga.worker.stepping.logged import LoggedMeans


def score_stack(
    scorer: Scorer, plan: Pass, individuals: Sequence[Weights], feeds: Any
) -> list[tuple[dict[str, float], ErrorCount]]:
    """For each individual, the means of what the module logs, and its errors."""
    module = scorer.module(plan, individuals[0])
    own_step = getattr(module, plan.step or "validation_step")
    counts = [ErrorCount() for _ in individuals]
    logged = LoggedMeans()
    stacks: list[Stack] = []

    @functools.wraps(own_step)
    def step(batch: Any, *args: Any) -> None:
        def one(batch: Any) -> Any:
            call = functools.partial(own_step, batch, *args)
            predicted = predict(module, batch, call)[1:] if plan.counts_errors else (call(), ())[1]
            return logged.take(), predicted

        # Every individual meets the same random numbers, as when each is scored alone.
        values, predicted = stacks[0].map(one, stacks[0].tensors, batch, True, "same")
        logged.add(values, batch)
        for count, *own in zip(counts, *predicted, strict=False) if predicted else ():
            count.add(*own)

    def start(trainer: Trainer, module: LightningModule) -> None:
        stacks.append(Stack(module, individuals))

    override(module, log=logged.log, **{plan.step or "validation_step": step})
    scorer.evaluate(plan, module, feeds, start, inference_mode=False)
    means = {name: each.tolist() for name, each in logged.means().items()}
    return [({name: each[slot] for name, each in means.items()}, count) for slot, count in enumerate(counts)]
