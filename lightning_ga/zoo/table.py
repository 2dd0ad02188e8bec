"""The user's own table, from a CSV file."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

from lightning_ga.core.errors import InputError, suggest
from lightning_ga.zoo.csv_text import Sheet, folded, read_sheet
from lightning_ga.zoo.encoding import Column, Encoding, as_categories, scale_of

_MOST_CATEGORIES, _MOST_NUMBERED_CLASSES, _SCORING_BATCH = 100, 10, 1024


class Table(LightningDataModule):
    """Every column but the `target` and those to `drop` is an input, encoded by the training rows alone."""

    encoding: Encoding

    def __init__(
        self,
        path: Path | str,
        target: str,
        drop: Sequence[str] | str = (),
        categorical: Sequence[str] | str = (),
        task: str = "auto",
        val_size: float = 0.2,
        test_size: float = 0.2,
        split_seed: int | None = 0,
        batch_size: int = 32,
        decimal: str | None = None,
        encoding: str = "utf-8-sig",
    ) -> None:
        super().__init__()
        checks = {
            "task: should be auto, classification or regression": task.lower()
            in ("auto", "classification", "regression"),
            "decimal: should be '.' or ','": decimal in (None, ".", ","),
            "val_size: it and test_size are shares of the rows, and must leave some": min(val_size, test_size) >= 0
            and val_size + test_size < 1,
            "batch_size: should be a whole number above 0": isinstance(batch_size, int) and batch_size > 0,
        }
        for message in (text for text, holds in checks.items() if not holds):
            raise InputError(f"data.init_args.{message}.")
        self.path, self.target, self.task = Path(path).expanduser(), folded(str(target)), task.lower()
        self._drop, self._categorical = (
            [folded(str(name)) for name in ([each] if isinstance(each, str) else each)] for each in (drop, categorical)
        )
        self.batch_size, self._shares, self._seed = batch_size, (test_size, val_size), split_seed
        self._decimal, self._text_encoding = decimal, encoding
        self._sets: dict[str, TensorDataset] = {}
        self.lightning_ga_notices: list[str] = []
        """What `setup` decided that the user should know. A run shows them."""

    def setup(self, stage: str | None = None) -> None:
        if self._sets:
            return
        sheet = read_sheet(self.path, self.target, self._text_encoding)
        columns, self.lightning_ga_notices = self._columns(sheet), []
        raw = columns.pop(self.target)
        known = self._rows_with_a_target(sheet, raw)
        classes = self._classes([raw[row] for row in known])
        self._check_classes(sheet, raw, classes)
        places = {each: place for place, each in enumerate(classes)}
        targets = np.array([places.get(each, -1) for each in raw] if classes else raw)
        rows = self._split(known, targets if classes else np.zeros(len(raw)))
        training: dict[str, list[Any]] = {
            name: [cells[row] for row in rows["train"]] for name, cells in columns.items()
        }
        texts = [name for name, cells in training.items() if isinstance(cells[0], str)]
        mean, deviation = scale = [0.0, 1.0] if classes else scale_of(targets[rows["train"]].tolist())
        self.encoding = Encoding(
            scales={name: scale_of(cells) for name, cells in training.items() if name not in texts},
            categories={name: sorted(set(training[name])) for name in texts},
            labels=[_as_written(each, sheet.columns[self.target][raw.index(each)]) for each in classes],
            target_scale=scale,
            decimal=self._decimal,
            text_encoding=self._text_encoding,
        )
        inputs = self.encoding.encode(columns)
        goals = torch.from_numpy(targets if classes else ((targets[:, None] - mean) / deviation).astype(np.float32))
        self._sets = {split: TensorDataset(inputs[each], goals[each]) for split, each in rows.items()}

    def train_dataloader(self) -> DataLoader[tuple[Tensor, ...]]:
        return DataLoader(self._sets["train"], self.batch_size, shuffle=True)

    def val_dataloader(self) -> DataLoader[tuple[Tensor, ...]] | list[None]:
        return DataLoader(self._sets["val"], _SCORING_BATCH) if len(self._sets["val"]) else []

    def test_dataloader(self) -> DataLoader[tuple[Tensor, ...]] | list[None]:
        return DataLoader(self._sets["test"], _SCORING_BATCH) if len(self._sets["test"]) else []

    def _columns(self, sheet: Sheet) -> dict[str, Column]:
        for key, listed in (("drop", self._drop), ("categorical", self._categorical)):
            for name in (each for each in listed if each not in sheet.columns):
                raise InputError(
                    f"data.init_args.{key}: {self.path} has no column '{name}'. {suggest(name, sheet.columns)}"
                )
        # In the order of their names, so that the order in the file does not matter.
        names = sorted(sheet.columns.keys() - self._drop)
        if self.target not in names or len(names) < 2:
            raise InputError(
                f"data.init_args.drop: {self.path} must keep '{self.target}' and at least one other column."
            )
        mark = sheet.decimal_mark([each for each in names if each not in self._categorical], self._decimal)
        columns: dict[str, Column] = {}
        for name in names:
            if name.startswith("column ") and name[7:].isdigit() and len(set(sheet.columns[name])) == len(sheet.lines):
                raise InputError(
                    f"{self.path}: {name} has no name and looks like row numbers. "
                    f"Name it, or add '{name}' to data.init_args.drop."
                )
            required = name == self.target and self.task == "regression"
            numbers = None if name in self._categorical and not required else sheet.numbers(name, mark, required)
            columns[name] = numbers or as_categories(sheet.columns[name])
            if not numbers and (count := len(set(columns[name]))) > _MOST_CATEGORIES:
                raise InputError(
                    f"{self.path}: column '{name}' holds {count:,} different texts, "
                    f"such as '{sheet.columns[name][0][:40]}', and "
                    f"may hold {_MOST_CATEGORIES}. Make it numbers, or add it to data.init_args.drop."
                )
        return columns

    def _rows_with_a_target(self, sheet: Sheet, raw: Column) -> Any:
        known = np.array([each != "" and each == each for each in raw])
        if not known.all():
            first = sheet.lines[int(known.argmin())]
            self.lightning_ga_notices.append(
                f"{self.path}: left out {(~known).sum()} rows with no {self.target}, from line {first} on."
            )
        return np.flatnonzero(known)

    def _check_classes(self, sheet: Sheet, raw: Column, classes: list[Any]) -> None:
        if classes and self.task == "auto" and not isinstance(classes[0], str):
            self.lightning_ga_notices.append(
                f"The {len(classes)} numbers in '{self.target}' are taken as classes. If not, set task to regression."
            )
        counts = Counter(raw)
        for row in (raw.index(each) for each in classes if counts[each] == 1):
            raise InputError(
                f"{sheet.place(self.target, row)}: no other row has the class '{sheet.columns[self.target][row]}'. "
                "Mend it, or remove the row."
            )

    def _classes(self, targets: Sequence[Any]) -> list[Any]:
        """Empty for regression."""
        distinct = sorted(set(targets))
        if len(distinct) < 2:
            raise InputError(
                f"{self.path}: column '{self.target}' has fewer than two values, so there is nothing to learn."
            )
        if self.task == "classification" and len(distinct) > _MOST_CATEGORIES:
            raise InputError(
                f"data.init_args.task: '{self.target}' has {len(distinct):,} values, too many for classes."
            )
        are_classes = isinstance(distinct[0], str) or (
            len(distinct) <= _MOST_NUMBERED_CLASSES and all(each.is_integer() for each in distinct)
        )
        return distinct if self.task == "classification" or (self.task == "auto" and are_classes) else []

    def _split(self, rows: Any, strata: Any) -> dict[str, Any]:
        """Each class is shared out in the same proportions. The test rows do not depend on whether any validate."""
        rng = np.random.default_rng(self._seed)
        test, val = self._shares[0], self._shares[1] if not self.trainer or self.trainer.limit_val_batches else 0
        if self._seed is None:  # The file's order, with the last rows for testing.
            ends = [len(rows) - math.floor(share * len(rows)) for share in (test + val, test)]
            return dict(zip(("train", "val", "test"), np.split(rows, ends), strict=True))
        parts = []
        for stratum in np.unique(strata[rows]):
            own = rng.permutation(rows[strata[rows] == stratum])
            parts.append(np.split(own, [math.floor(share * len(own)) for share in (test, test + val)]))
        return {
            split: np.sort(np.concatenate(each))
            for split, each in zip(("test", "val", "train"), zip(*parts, strict=True), strict=True)
        }


def _as_written(label: str | float, cell: str) -> str | float:
    return cell if isinstance(label, str) else int(label) if label.is_integer() else label
