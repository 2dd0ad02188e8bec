"""A CSV file as spreadsheets save it, read into named columns of text and of numbers."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from lightning_ga.core.errors import InputError, suggest

_SEPARATORS = ",;\t|"
_MOST_TITLE_ROWS, _MOST_BYTES = 50, 2**28
_MISSING = {"", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none"}
# By decimal mark. Groups of thousands are optional.
_NUMBERS = {
    mark: re.compile(
        rf"[+\-−]?((\d+|[1-9]\d{{0,2}}([{groups} '’\xa0\u202f]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?", re.I
    )
    for mark, groups in (".,", ",.")
}


def folded(text: str) -> str:
    """Names and labels are the same in any letter case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).split()).casefold()


def is_missing(cell: str) -> bool:
    """Whether the cell is empty, or a usual word for a missing value."""
    return cell.casefold() in _MISSING


def number(cell: str, mark: str) -> float | None:
    """NaN if the cell is missing, and None if it is text."""
    if is_missing(cell):
        return math.nan
    if not _NUMBERS[mark].fullmatch(cell):
        return None
    value = float(re.sub(rf"[^\deE+\-{mark}]", "", cell.replace("−", "-")).replace(mark, "."))
    return value if math.isfinite(value) else None


@dataclass(frozen=True)
class Sheet:
    """A table's cells as text, with the line of each row for error messages."""

    source: str
    columns: dict[str, list[str]]
    """By folded name."""
    lines: Sequence[int]
    separator: str = ","

    def place(self, column: str, row: int) -> str:
        return f"{self.source}, line {self.lines[row]}, column '{column}'"

    def decimal_mark(self, names: Collection[str], given: str | None) -> str:
        """A point or a comma, for the whole file. Only a number such as 1,234 can be read both ways."""
        if given:
            return given
        readings = {
            cell: (name, [number(cell, mark) for mark in ".,"])
            for name in names
            for cell in dict.fromkeys(self.columns[name])
            if "," in cell or "." in cell
        }
        votes = {
            mark: sum(values[1 - side] is None is not values[side] for _, values in readings.values())
            for side, mark in enumerate(".,")
        }
        if votes["."] != votes[","]:
            return max(votes, key=votes.__getitem__)
        for cell, (name, values) in readings.items():
            # Between commas, a point is the decimal mark.
            if None not in values and not (self.separator == "," and "." in cell):
                raise InputError(
                    f"{self.place(name, self.columns[name].index(cell))}: '{cell}' may be "
                    f"{values[0]:g} or {values[1]:g}. Set data.init_args.decimal to '.' or ','."
                )
        return "."

    def numbers(self, name: str, mark: str, required: bool = False) -> list[float] | None:
        """None for a column of text. One that is mostly numbers must be all numbers."""
        cells = self.columns[name]
        values = {cell: number(cell, mark) for cell in dict.fromkeys(cells)}
        texts = [row for row, cell in enumerate(cells) if values[cell] is None]
        if not texts:
            return [values[cell] for cell in cells]  # type: ignore[misc]
        if required or 2 * len(texts) < sum(not is_missing(cell) for cell in cells):
            raise InputError(
                f"{self.place(name, texts[0])}: '{cells[texts[0]]}' is not a number, unlike the rest of the column. "
                "Mend or empty the cell" + ("." if required else ", or list the column in data.init_args.categorical.")
            )
        return None


def read_sheet(path: Path, known: str, encoding: str = "utf-8-sig") -> Sheet:
    """The header is the row that names the column `known`, which also settles the separator."""
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(f"{path}: a table may take {_MOST_BYTES >> 20} MiB at most.")
        text = path.read_text(encoding)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} is not {encoding.removesuffix('-sig')} text ({error}). "
            "Save it as CSV UTF-8, or set data.init_args.encoding."
        ) from None
    separator, start = _find_header(path, text, folded(known))
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        rows = dict((reader.line_num, [each.strip() for each in row]) for row in reader)  # noqa: C402
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Is a quote left open?") from None
    names = list(map(folded, rows[start]))
    rows = {line: row for line, row in rows.items() if line > start and any(row)}
    if not rows:
        raise InputError(f"{path} has a header and no rows.")
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"{path}, line {start}: two columns are named '{twice[0]}'.")
    width = max(place for place, name in enumerate(names) if name) + 1
    for line, row in rows.items():
        if len(row) < width or any(row[len(names) :]):
            raise InputError(f"{path}, line {line}: {len(row)} cells, where the header has {len(names)}.")
        if [folded(each) for each in row[:width]] == names[:width]:
            raise InputError(f"{path}, line {line}: the header is repeated among the rows.")
    columns = {
        name or f"column {place + 1}": [row[place] if place < len(row) else "" for row in rows.values()]
        for place, name in enumerate(names)
    }
    return Sheet(
        str(path), {name: cells for name, cells in columns.items() if name in names or any(cells)}, [*rows], separator
    )


def _find_header(path: Path, text: str, known: str) -> tuple[str, int]:
    """The separator and the line. A title may name the column too, but has fewer cells."""
    found: list[tuple[bool, int, int, str, list[str]]] = []
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(text[: csv.field_size_limit()]), delimiter=separator, skipinitialspace=True)
        for row, _ in zip(reader, range(_MOST_TITLE_ROWS), strict=False):
            names = [folded(each) for each in row if each.strip()]
            found.append((known in names, len(names), -reader.line_num, separator, names))
    has_it, _, line, separator, names = max(found, default=(False, 0, 0, "", []))
    if not has_it:
        raise InputError(f"{path} has no column '{known}'. {suggest(known, [each[:40] for each in names[:60]])}")
    return separator, -line
