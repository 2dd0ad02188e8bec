"""A lane's batches: the same ones, in the same order, as the job would get from a Trainer."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_ga.compat import tree_flatten, tree_leaves, tree_map, tree_unflatten
from lightning_ga.core.memory import size_in_bytes
from lightning_ga.core.work import Job
from lightning_ga.worker.data.feeds import Draws, IndexedSource
from lightning_ga.worker.data.indexed import Indexed
from lightning_ga.worker.data.loaders import feed_seed
from lightning_ga.worker.replay.guard import Unavailable
from lightning_ga.worker.training.optimizers import Place


def tasks(source: IndexedSource, job: Job) -> Iterator[tuple[int, Any]]:
    """The seed and the indices of each of the job's batches, epoch after epoch."""
    for epoch in itertools.count():
        yield from source.tasks(feed_seed(job.seed, 0), epoch)


def line_tasks(source: IndexedSource, draws: Draws, epoch: int, index: int) -> Iterator[tuple[int, Any]]:
    """The same for a job that goes on with a line."""
    for each in itertools.count(epoch):
        yield from source.line_tasks(draws, 0, each, index * (each == epoch))


def plan_rows(
    indexed: Indexed, batches: Iterator[tuple[int, Any]], steps: Sequence[Place], width: int
) -> tuple[np.ndarray, list[tuple[int, ...]]]:
    """For data on the GPU: each step's rows in it, padded to `width`, and the sizes of each step's batches."""
    indices = [[next(batches)[1] for _ in range(step.batches)] for step in steps]
    sizes = [tuple(map(len, each)) for each in indices]
    rows = np.zeros((len(steps), width), np.int32)
    is_used = np.arange(width) < np.array(list(map(sum, sizes)))[:, None]
    rows[is_used] = indexed.rows(np.concatenate([batch for each in indices for batch in each]))
    return rows, sizes


def taken_apart(batches: Sequence[Any]) -> tuple[Any, list[Tensor], Callable[[Sequence[Tensor]], list[Any]]]:
    """Loaded batches' kind, their tensors, and a function that makes the same batches from other tensors."""
    leaves, structure = tree_flatten([dict(each) if isinstance(each, Mapping) else each for each in batches])
    tensors = [each for each in leaves if isinstance(each, Tensor)]

    def rebuild(others: Sequence[Tensor]) -> list[Any]:
        # A recording would keep the first batch's text or numbers for ever.
        rest, missing = iter(others), Unavailable("a part of its batch that is not a tensor")
        parts = [next(rest) if isinstance(each, Tensor) else None if each is None else missing for each in leaves]
        return tree_unflatten(parts, structure)  # type: ignore[no-any-return]

    shapes = tuple((each.shape, each.dtype) if isinstance(each, Tensor) else type(each) for each in leaves)
    return (str(structure), shapes), tensors, rebuild


class SharedBatches:
    """One stretch of batches, loaded once for all the jobs that train on it."""

    def __init__(self, batches: Iterator[Any], room: int, sets_generator: bool) -> None:
        """`room` is in bytes. `sets_generator` says that loading one seeds the step's random numbers."""
        self._batches, self._room, self._sets_generator = batches, room, sets_generator
        self._kept: list[tuple[Any, Tensor | None]] = []

    def read(self, own: Callable[[int], Iterator[Any]]) -> Iterator[Any]:
        """`own` loads the stretch from some batch on, for a job that has come to where no more fit."""
        for place in itertools.count():
            if place == len(self._kept) and not self._load():
                yield from own(place)
                return
            batch, generator = self._kept[place]
            if generator is not None:
                torch.set_rng_state(generator)
            yield tree_map(lambda each: each.clone() if isinstance(each, Tensor) else each, batch)

    def _load(self) -> bool:
        if self._room < 0:
            return False
        room, self._room = self._room, -1  # If loading raises, each job is to meet that for itself.
        batch = next(self._batches)
        self._kept.append((batch, torch.get_rng_state() if self._sets_generator else None))
        if all(isinstance(each, Tensor | str | int | float | None) for each in tree_leaves(batch)):
            self._room = room - size_in_bytes(self._kept[-1])
            return True
        del self._kept[-1]  # It cannot be copied.
        return False


class ReadAhead:
    """Lets a DataLoader's workers, which serve one order at a time, read ahead for all lanes in turn."""

    def __init__(self, indexed: Indexed) -> None:
        self._indexed = indexed
        self._turns: deque[tuple[Iterator[tuple[int, Any]], deque[Any]]] = deque()
        self._owners: deque[deque[Any]] = deque()
        self._loaded: Iterator[Any] = iter(())
        self._failure: Exception | None = None

    def read(self, wanted: Iterator[tuple[int, Any]], count: int) -> Iterator[Any]:
        """The first `count` batches of `wanted`."""
        ready: deque[Any] = deque()
        turn = itertools.islice(wanted, count), ready
        self._turns.append(turn)
        try:
            for _ in range(count):
                while not ready:
                    self._load()
                yield ready.popleft()
        finally:
            self._turns = deque(each for each in self._turns if each is not turn)

    def _load(self) -> None:
        if self._failure:  # The batches under way were lost with it.
            raise self._failure
        if not self._owners:  # The workers have run out of tasks.
            self._loaded = self._indexed.fetch(self._tasks())
        try:
            batch = next(self._loaded)
        except Exception as error:
            self._failure = error
            raise
        self._owners.popleft().append(batch)

    def _tasks(self) -> Iterator[tuple[int, Any]]:
        while self._turns:
            wanted, ready = turn = self._turns.popleft()
            if (task := next(wanted, None)) is not None:
                self._turns.append(turn)
                self._owners.append(ready)
                yield task
