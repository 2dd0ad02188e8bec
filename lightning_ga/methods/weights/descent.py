"""Which founder each of the winner's units descends from, replayed from what the operators logged."""

from collections import Counter
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from lightning_ga.core.records import Record

if TYPE_CHECKING:
    from lightning_ga.reporting.history import RunHistory

Shares = NDArray[np.float32]
"""A row for each unit and a column for each source. A row sums to 1: an averaged unit has several sources."""


def sources(run: RunHistory) -> list[str]:
    """The names of the columns of `Shares`."""
    return [*(f"founder {each.id}" for each in run.ancestry if not run.parents(each)), "redrawn", "not logged"]


def shares(run: RunHistory, layer: str, units: int) -> Shares:
    """Where the units of one of the winner's layers come from."""
    founders = [each.id for each in run.ancestry if not run.parents(each)]
    pure = np.eye(len(founders) + 2, dtype=np.float32)
    children = Counter(parent.id for each in run.ancestry for parent in run.parents(each))
    known: dict[int, Shares] = {}
    for record in run.ancestry:
        parents = [known[each.id] for each in run.parents(record)]
        if not parents:
            own = np.tile(pure[founders.index(record.id)], (units, 1))
        elif len(parents) == 1:
            own = parents[0].copy()
        elif (from_b := _from_second_parent(record, layer, units)) is None:
            own = np.tile(pure[-1], (units, 1))
        else:
            order = record.details.get("_order", {}).get(layer, slice(None))
            own = parents[0] * (1 - from_b[:, None]) + parents[1][order] * from_b[:, None]
        name, _, unit = str(record.details.get("mutated", "")).removesuffix("]").rpartition("[")
        if name == layer and unit.isdigit():
            own[int(unit)] = pure[-2]
        known[record.id] = own
        for parent in run.parents(record):
            children[parent.id] -= 1
            if not children[parent.id]:
                del known[parent.id]
    return known[run.ancestry[-1].id]


def _from_second_parent(record: Record, layer: str, units: int) -> Shares | None:
    details = record.details
    if isinstance(details.get("cuts"), dict):
        return np.asarray(np.arange(units) >= details["cuts"].get(layer, units), np.float32)
    if "_picks" in details:
        if layer not in details["_picks"]:
            return None
        return np.unpackbits(np.frombuffer(bytes.fromhex(details["_picks"][layer]), np.uint8), count=units).astype(
            np.float32
        )
    return np.full(units, details["share_b"], np.float32) if "share_b" in details else None
