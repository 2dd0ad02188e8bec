"""A stack's training batches: in each slot, what that job would have seen alone."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves
from torch.utils.data import default_collate

from lightning_ga.core.work import Job
from lightning_ga.training.data import feed_seed
from lightning_ga.training.feeds import Feed, IndexedSource


class Ragged(list[tuple[torch.Tensor, Any]]):
    """Batches of several shapes, each with the slots that it is for."""


def stacked_feed(source: IndexedSource, jobs: Sequence[Job], accumulate: int) -> Feed:
    """`jobs` are in order of falling φ. A job's slot is left out once it has had its batches."""
    size = len(source.loader)
    per_epoch = math.ceil(size / accumulate)
    needed = [job.phi // per_epoch * size + job.phi % per_epoch * accumulate for job in jobs]
    epochs = itertools.count()

    def epoch() -> Iterator[Any]:
        number = next(epochs)
        left = [count - number * size for count in needed if count > number * size]
        orders = [
            itertools.islice(source.tasks(feed_seed(job.seed, 0), number), count)
            for job, count in zip(jobs, left, strict=False)
        ]
        steps = ([each for each in step if each is not None] for step in itertools.zip_longest(*orders))
        if source.indexed.in_memory:
            return (_gather(source, [indices for _, indices in step]) for step in steps)
        batches = source.indexed.fetch(itertools.chain.from_iterable(steps))
        return (_join(list(itertools.islice(batches, sum(count > step for count in left)))) for step in range(size))

    return Feed(source.loader, size, epoch)


def _gather(source: IndexedSource, rows: list[Any]) -> Any:
    """All slots' examples in one lookup."""
    if len(set(map(len, rows))) > 1:
        return _join([source.indexed.load(each) for each in rows])
    return [each.unflatten(0, (len(rows), -1)) for each in source.indexed.load(np.concatenate(rows))]


def _join(batches: list[Any]) -> Any:
    by_shape = defaultdict(list)
    for slot, batch in enumerate(batches):
        by_shape[tuple(np.shape(each) for each in tree_leaves(batch))].append(slot)
    if len(by_shape) == 1:
        return default_collate(batches)
    return Ragged(
        (torch.tensor(slots), default_collate([batches[each] for each in slots])) for slots in by_shape.values()
    )
