"""A lane's way to run steps on the CPU. It has the methods of `cuda.Stream`, and nothing to wait for."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from lightning_ga.worker.replay.kernels import NoUnseenReads, QuickKernels
from lightning_ga.worker.replay.tape import Tape

_DONE = SimpleNamespace(query=lambda: True, synchronize=lambda: None)


class Stream:
    """Records steps on tapes. Without `records`, each step runs its Python, which may then read tensors."""

    device, is_queued = torch.device("cpu"), False

    def __init__(self, records: bool) -> None:
        self.records = records
        self._reads: NoUnseenReads | None = None

    def __enter__(self) -> None:
        """Adam's moments of a dead unit shrink until they are denormal, and each operation on them is very slow."""
        torch.set_flush_denormal(True)

    def __exit__(self, *_: object) -> None:
        torch.set_flush_denormal(False)

    def record(self, step: Callable[[], Any]) -> tuple[Callable[[], None], None]:
        """Run `step`, and return a function that replays it."""
        with Tape() as tape:
            step()
        return tape.function(), None

    def as_if_replayed(self) -> AbstractContextManager[Any]:
        """Within this block, a step calls the kernels that its tape would."""
        return QuickKernels() if self.records else nullcontext()

    @contextmanager
    def without_waiting(self, is_refused: bool = True) -> Iterator[None]:
        """Refuse the reads of a tensor's values that recording would not notice."""
        with ExitStack() as stack:
            if self._reads:
                stack.callback(setattr, self._reads, "is_refused", self._reads.is_refused)
                self._reads.is_refused = is_refused
            elif self.records:
                stack.callback(setattr, self, "_reads", None)
                self._reads = stack.enter_context(NoUnseenReads())
            yield

    def forget(self) -> None:
        pass

    def mark(self) -> Any:
        return _DONE

    def upload(self, target: Tensor, source: Tensor) -> None:
        target.copy_(source)

    def download(self, source: Tensor) -> Tensor:
        return source
