"""A run's history as DataFrames."""

from typing import TYPE_CHECKING

from lightning_ga.reporting.history import RunHistory
from lightning_ga.storage import table
from lightning_ga.storage.folder import RunFolder

if TYPE_CHECKING:
    from pandas import DataFrame


def generations(folder: RunFolder) -> DataFrame:
    """One row for each finished generation."""
    from pandas import DataFrame

    return DataFrame(RunHistory(folder).generations)


def schedule(folder: RunFolder) -> DataFrame:
    """One row for each fine-tune on the winner's line."""
    from pandas import DataFrame

    return DataFrame(RunHistory(folder).schedule())


def individuals(folder: RunFolder) -> DataFrame:
    """One row for each individual."""
    from pandas import DataFrame

    rows = [table.row(each) for each in folder.records()]
    kinds = dict.fromkeys(("parent_a", "parent_b"), "Int64") | dict.fromkeys(
        ("fitness", "train_error", "test_error"), "float64"
    )
    return DataFrame(rows, columns=table.columns(rows)).astype(kinds)
