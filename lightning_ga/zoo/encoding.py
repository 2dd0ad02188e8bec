"""Turns a table's raw rows into a network's inputs, and its outputs back. Saved with the model as plain values."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_ga.core.errors import InputError
from lightning_ga.zoo.csv_text import Sheet, folded, is_missing, read_sheet

Column = list[float] | list[str]


@dataclass(frozen=True)
class Encoding:
    """How a table's columns and labels became numbers."""

    scales: dict[str, list[float]]
    """Each numeric column's mean and deviation. A missing value becomes the mean."""
    categories: dict[str, list[str]]
    """Each text column's values, which get an input each. Any other value sets none."""
    labels: list[Any]
    """The classes. Empty for regression."""
    target_scale: list[float]
    decimal: str | None = None
    text_encoding: str = "utf-8-sig"

    def as_plain(self) -> dict[str, Any]:
        return asdict(self)

    def encode(self, columns: Mapping[str, Column]) -> Tensor:
        parts = [
            np.nan_to_num((np.array(columns[name]) - mean) / deviation)
            for name, (mean, deviation) in self.scales.items()
        ]
        for name, values in self.categories.items():
            cells = np.array(columns[name])
            parts += [cells == each for each in values]
        return torch.from_numpy(np.stack(parts, 1)).float()

    def inputs_of(self, rows: Any) -> Tensor:
        """From a CSV file, a DataFrame, or a list of dicts. Other columns are ignored."""
        needed = [*self.scales, *self.categories]
        is_file = isinstance(rows, str | os.PathLike)
        sheet = read_sheet(Path(rows).expanduser(), needed[0], self.text_encoding) if is_file else _sheet_of(rows)
        if missing := [name for name in needed if name not in sheet.columns]:
            raise InputError(f"{sheet.source} lacks columns that the model needs: {', '.join(missing)}.")
        mark = sheet.decimal_mark(self.scales, self.decimal) if is_file else "."
        numbers = {name: sheet.numbers(name, mark, required=True) or [] for name in self.scales}
        return self.encode(numbers | {name: as_categories(sheet.columns[name]) for name in self.categories})

    def decode(self, outputs: Tensor) -> list[Any]:
        if not self.labels:
            return (outputs[:, 0].double() * self.target_scale[1] + self.target_scale[0]).tolist()
        classes = outputs.argmax(1) if outputs.shape[1] > 1 else (outputs[:, 0] > 0.5).long()
        return [self.labels[each] for each in classes.tolist()]


def as_categories(cells: Sequence[str]) -> list[str]:
    """The cells in one letter case, with "" for the missing ones. "None" is a category."""
    return ["" if is_missing(each) and each.casefold() != "none" else folded(each) for each in cells]


def scale_of(values: Sequence[float]) -> list[float]:
    """The mean and deviation of the known values. The deviation of a constant counts as 1."""
    known = np.array([each for each in values if not math.isnan(each)] or [0.0])
    return [float(known.mean()), float(known.std()) if np.ptp(known) else 1.0]


def _sheet_of(rows: Any) -> Sheet:
    import pandas as pd

    def text(value: Any) -> str:
        is_whole = isinstance(value, float) and value.is_integer()  # pandas makes floats of a column with a gap.
        return "" if pd.isna(value) else str(int(value) if is_whole else value).strip()

    table = pd.DataFrame(
        [rows] if isinstance(rows, Mapping) and not pd.api.types.is_list_like(next(iter(rows.values()), [])) else rows
    )
    columns = {folded(str(name)): list(map(text, cells)) for name, cells in table.items()}
    return Sheet("the table", columns, range(1, len(table) + 1))
