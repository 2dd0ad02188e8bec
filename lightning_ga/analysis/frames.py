"""A run's history as rows and as DataFrames."""

from typing import TYPE_CHECKING, Any

from lightning_ga.core.summary import curves
from lightning_ga.storage import table
from lightning_ga.storage.folder import RunFolder

if TYPE_CHECKING:
    from pandas import DataFrame


def generation_rows(folder: RunFolder) -> list[dict[str, Any]]:
    entries = folder.history.entries()
    records = {each.id: each for entry in entries for each in entry.individuals}
    return [
        {"generation": entry.generation, "members": list(entry.members), "steps": entry.steps, "seconds": entry.seconds}
        | curves([records[id] for id in entry.members])
        for entry in entries
        if entry.members
    ]


def generations(folder: RunFolder) -> "DataFrame":
    from pandas import DataFrame

    return DataFrame(generation_rows(folder))


def individuals(folder: RunFolder) -> "DataFrame":
    from pandas import DataFrame

    rows = [table.row(each) for each in folder.records()]
    kinds = dict.fromkeys(("parent_a", "parent_b"), "Int64") | dict.fromkeys(
        ("fitness", "train_error", "test_error"), "float64"
    )
    return DataFrame(rows, columns=table.columns(rows)).astype(kinds)
