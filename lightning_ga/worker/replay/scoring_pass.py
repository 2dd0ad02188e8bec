"""A whole scoring pass as one recording: its batches stay on the GPU, and one read gives its result."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from lightning.pytorch.utilities import move_data_to_device
from lightning_utilities import apply_to_collection
from torch import Tensor

from lightning_ga.core.records import Weights
from lightning_ga.worker.data.feeds import Feed
from lightning_ga.worker.isolation import seed_all
from lightning_ga.worker.replay.conditions import Unsupported
from lightning_ga.worker.replay.cuda import Stream
from lightning_ga.worker.replay.direct_pass import run_steps
from lightning_ga.worker.replay.lane import stay_on_device
from lightning_ga.worker.replay.recorder import Recorder, Watch
from lightning_ga.worker.scoring.classification import ErrorCount
from lightning_ga.worker.scoring.scorer import Pass

if TYPE_CHECKING:
    from lightning_ga.worker.worker import Worker

Pending = Callable[[], tuple[dict[str, float], ErrorCount]]
"""Waits for a pass, and returns what it logged and its errors."""

_MOST_BATCHES = 2000


class ReplayedPass:
    """Scores one individual after another on a stream of its own, while the lanes train."""

    def __init__(self, worker: Worker, plan: Pass, weights: Weights, feed: Any, stream: Stream) -> None:
        if not isinstance(feed, Feed) or len(feed) > _MOST_BATCHES:
            raise Unsupported(f"it is scored on several loaders, or on over {_MOST_BATCHES:,} batches")
        self._plan, self._stream, self._seed = plan, stream, worker.scorer.seed
        self._module = module = worker.scorer.module(plan, weights)
        with stream:
            self._batches = _kept(feed, stream.device, worker.config.cache_bytes)
            first = Feed(feed, 1, lambda: [_copied(self._batches[0])])
            worker.scorer.evaluate(plan, module, first, stay_on_device, inference_mode=False)
        module.eval()
        self._step = getattr(module, plan.step or "validation_step")
        self._state, self._recorder = module.state_dict(), Recorder(module, stream)

    @torch.no_grad()
    def start(self, weights: Weights) -> Pending:
        """Queue the pass. `weights` are best on the GPU, and are held until the result is read."""
        with self._stream:
            for key, tensor in self._state.items():
                tensor.copy_(weights[key])
            seed_all(self._seed)
            names, values = self._recorder.run(None, self._whole_pass)
            values, mark = self._stream.download(values), self._stream.mark()

        def result(_: Weights = weights) -> tuple[dict[str, float], ErrorCount]:
            mark.synchronize()
            numbers = values.tolist()
            return dict(zip(names, numbers, strict=False)), ErrorCount(*numbers[len(names) :])

        return result

    def close(self) -> None:
        self._recorder.forget()

    def _whole_pass(self, _: Sequence[Tensor], watch: Watch) -> tuple[list[str], Tensor]:
        means, count = run_steps(self._module, self._plan, self._step, map(_copied, self._batches), watch)
        zero = torch.zeros((), dtype=torch.float64, device=self._stream.device)
        return list(means), torch.stack([zero + each for each in (*means.values(), *vars(count).values())])


def _kept(feed: Feed, device: torch.device, room: int) -> list[Any]:
    batches, sizes = [], list[int]()
    for batch in feed:
        apply_to_collection(batch, Tensor, lambda each: sizes.append(each.nbytes))
        if sum(sizes) > room:
            raise Unsupported("its scoring batches do not fit in executor.cache_mb")
        batches.append(move_data_to_device(batch, device))
    return batches


def _copied(batch: Any) -> Any:
    """The module may change a batch in place."""
    return apply_to_collection(batch, Tensor, Tensor.clone)
