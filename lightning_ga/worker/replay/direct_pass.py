"""A scoring pass without a Trainer's loop, on a module that a Trainer has set up."""

import functools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor

from lightning_ga.worker.data.feeds import Feed
from lightning_ga.worker.factory import override
from lightning_ga.worker.isolation import seed_all
from lightning_ga.worker.replay.conditions import Unsupported
from lightning_ga.worker.replay.guard import with_index, without_trainer
from lightning_ga.worker.replay.logged import LoggedMeans
from lightning_ga.worker.replay.recorder import Watch, unwatched
from lightning_ga.worker.scoring.classification import ErrorCount, predict
from lightning_ga.worker.scoring.scorer import Pass
from lightning_ga.worker.training.layout import pooling_without_indices

if TYPE_CHECKING:
    from lightning_ga.worker.replay.lane import Lane
    from lightning_ga.worker.worker import Worker


def run_steps(
    module: LightningModule, plan: Pass, step: Callable[..., Any], batches: Iterable[Any], watch: Watch = unwatched
) -> tuple[dict[str, Tensor], ErrorCount]:
    """What `step` logs and the errors, still as tensors. `watch` gets the first batch."""
    logged, count, precision = LoggedMeans(), ErrorCount(), module.trainer.precision_plugin
    override(module, log=logged.log)
    step = with_index(step)

    def score(batch: Any, index: int) -> Any:
        with without_trainer(module), precision.val_step_context():
            call = functools.partial(step, batch, index)
            return predict(module, batch, call)[1:] if plan.counts_errors else call()

    for index, given in enumerate(batches):
        batch = precision.convert_input(given)
        predicted = (unwatched if index else watch)(functools.partial(score, batch, index))
        logged.add(batch)
        if plan.counts_errors:
            count.add(*predicted)
    return logged.means(), count


@torch.no_grad()
def score_in_lane(worker: Worker, lane: Lane, plan: Pass, feed: Any) -> tuple[dict[str, float], ErrorCount]:
    """The same as `Scorer.run`, for the weights that the lane has."""
    if not isinstance(feed, Feed):
        raise Unsupported("it is scored on several loaders")
    module, device = lane.module, lane.stream.device
    step = worker.scorer.own_step(plan, module) or (lambda _: None)
    with lane.scoring(), pooling_without_indices(worker.factory.layout):
        seed_all(worker.scorer.seed)
        batches = feed if device.type == "cpu" else (move_data_to_device(each, device) for each in feed)
        try:
            means, count = run_steps(module, plan, step, batches)
            return {name: float(each) for name, each in means.items()}, count
        finally:
            for each in lane.metrics:
                each.reset()
