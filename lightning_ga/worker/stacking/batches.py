"""A stack's training batches: in each slot, what that job would have seen alone."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from lightning_ga.compat import tree_leaves
from lightning_ga.core.work import Job
from lightning_ga.worker.data.feeds import IndexedSource
from lightning_ga.worker.data.loaders import feed_seed


class Ragged(list[tuple[torch.Tensor, Any]]):
    """Batches of several shapes, each with the slots that it is for."""


def stacked_batches(source: IndexedSource, jobs: Sequence[Job], accumulate: int) -> Iterator[Any]:
    """Epoch after epoch. `jobs` are in order of falling φ; one that has had its batches gets the first one's."""
    size = len(source.loader)
    per_epoch = math.ceil(size / accumulate)
    needed = [job.phi // per_epoch * size + job.phi % per_epoch * accumulate for job in jobs]
    for epoch in range(math.ceil(needed[0] / size)):
        left = [min(size, count - epoch * size) for count in needed if count > epoch * size]
        orders = [
            itertools.islice(source.tasks(feed_seed(job.seed, 0), epoch), count)
            for job, count in zip(jobs, left, strict=False)
        ]
        steps = ([each for each in step if each is not None] for step in itertools.zip_longest(*orders))
        if source.indexed.in_memory:
            for step in steps:
                yield _gather(source, _filled([indices for _, indices in step], len(jobs)))
        else:
            batches = source.indexed.fetch(itertools.chain.from_iterable(steps))
            for number in range(left[0]):
                yield _join(_filled(list(itertools.islice(batches, sum(each > number for each in left))), len(jobs)))


def _filled(values: list[Any], size: int) -> list[Any]:
    return values + values[:1] * (size - len(values))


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
