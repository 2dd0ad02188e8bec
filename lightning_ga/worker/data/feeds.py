"""Training batches. What a fine-tune sees depends on its job alone, and differs from job to job."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torch.utils.data import DataLoader

from lightning_ga.core.batches import length
from lightning_ga.core.errors import InputError
from lightning_ga.core.seeds import derive
from lightning_ga.worker.data.indexed import Indexed
from lightning_ga.worker.isolation import seed_cpu

_END = object()


class Feed:
    """Stands in for a loader, down to attributes such as `dataset` that modules read from the Trainer."""

    def __init__(self, loader: Any, batches: int, epoch: Callable[[], Iterable[Any]]) -> None:
        self._loader, self._batches, self._epoch = loader, batches, epoch

    def __iter__(self) -> Iterator[Any]:
        yield from self._epoch()

    def __len__(self) -> int:
        return self._batches

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)


class IndexedSource:
    """A map-style loader: reshuffled for each job, or entered at a random batch if it keeps its order."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self.loader = loader
        self.indexed = Indexed(loader)

    def tasks(self, seed: int, epoch: int) -> Iterator[tuple[int, Any]]:
        seed = derive(seed, "epoch", epoch)
        return enumerate(self.indexed.order(seed), seed)

    def feed(self, seed: int, position: int, batches: int) -> Feed:
        epochs = itertools.count()
        return Feed(self.loader, len(self.loader), lambda: self.indexed.fetch(self.tasks(seed, next(epochs))))

    def release(self) -> None:
        self.indexed.release()


class StreamSource:
    """Any other iterable. The run's jobs read consecutive stretches of it, and it starts over when it ends."""

    loader: Any
    _pass: Iterator[Any]

    def __init__(self, open_loader: Callable[[], Any], seed: int) -> None:
        self._open, self._seed = open_loader, seed
        self._rewind()

    def feed(self, seed: int, position: int, batches: int) -> Feed:
        if position < self._position:
            self._rewind()
        while self._position < position:
            self._next()
        size = length(self.loader) or batches
        return Feed(self.loader, size, lambda: (self._next() for _ in range(size)))

    def release(self) -> None:
        self.loader, self._pass = None, iter(())

    def _rewind(self) -> None:
        seed_cpu(self._seed)
        self.loader = self._open()
        self._position = 0
        self._pass = iter(())

    def _next(self) -> Any:
        # Seeded by position, so that it does not matter who drew random numbers since the last batch.
        seed_cpu(self._seed + self._position)
        self._position += 1
        if (batch := next(self._pass, _END)) is _END:
            if isinstance(self.loader, Iterator):  # A generator runs only once.
                self.loader = self._open()
            self._pass = iter(self.loader)
            if (batch := next(self._pass, _END)) is _END:
                raise InputError("data: the training loader yields no batch, or cannot be read a second time.")
        return batch
