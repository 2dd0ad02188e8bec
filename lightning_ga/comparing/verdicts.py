"""From a row for each run to a table and a verdict in plain words."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from lightning_ga.comparing.statistics import LEVEL, holm, least_p, rank_sum, seeds_needed

Row = Mapping[str, Any]
COLUMNS = {
    "phi": "φ",
    "seconds": "Seconds",
    "steps": "Steps",
    "work": "Work",
    "train_error": "δtrain %",
    "test_error": "δtest %",
}
METHOD = (
    "Figures are the mean ± the sample deviation over the seeds, for each run's fittest individual. Work is steps plus "
    "the scoring for fitness. The p-values are from two-sided Wilcoxon rank-sum tests, with Holm's correction."
)


@dataclass(frozen=True)
class Measure:
    """The column by which runs are judged."""

    key: str
    label: str
    is_error: bool
    maximised: bool = False

    def cost(self, row: Row) -> float:
        """A run with no result ranks last."""
        value = row[self.key]
        return math.inf if value is None else -value if self.maximised else value

    def shown(self, rows: Sequence[Row]) -> str:
        values = [each[self.key] for each in rows if each[self.key] is not None]
        if not values:
            return "no result"
        return f"{100 * statistics.fmean(values):.2f} %" if self.is_error else f"{statistics.fmean(values):.4g}"


@dataclass(frozen=True)
class Verdict:
    """Whether config `a` or `b` is better, with the p-value before and after correcting for several comparisons."""

    a: str
    b: str
    outcome: Literal["winner", "no winner", "too few seeds"]
    winner: str | None
    p: float
    p_corrected: float
    text: str


def by_config(rows: Sequence[Row], names: Sequence[str]) -> dict[str, list[Row]]:
    """The rows of each config that has any."""
    return {name: own for name in names if (own := [each for each in rows if each["config"] == name])}


def spread(rows: Sequence[Row], key: str) -> tuple[float | None, float | None]:
    """The mean and the sample deviation."""
    values = [each[key] for each in rows if each[key] is not None]
    return statistics.fmean(values) if values else None, statistics.stdev(values) if len(values) > 1 else None


def cell(rows: Sequence[Row], key: str, is_error: bool = False) -> str:
    """A column's mean ± its standard deviation, as text."""
    mean, deviation = spread(rows, key)
    if mean is None:
        return "-"
    scale, form = (100, ".2f") if is_error or key.endswith("error") else (1, ",.0f" if key in COLUMNS else ".4g")
    form = ".1f" if key == "seconds" and mean < 100 else ".3f" if scale == 100 and 0 < mean < 1e-4 else form
    return " ± ".join(format(scale * each, form) for each in (mean, deviation) if each is not None)


def table(groups: Mapping[str, Sequence[Row]], measure: Measure) -> list[list[str]]:
    """Headings first."""
    columns = COLUMNS if measure.key in COLUMNS else COLUMNS | {measure.key: measure.label + " %" * measure.is_error}
    return [["Config", "Seeds", *columns.values()]] + [
        [name, str(len(rows)), *(cell(rows, key, key == measure.key and measure.is_error) for key in columns)]
        for name, rows in groups.items()
    ]


def judge(groups: Mapping[str, Sequence[Row]], measure: Measure) -> list[Verdict]:
    """The first config against each of the others."""
    first, *others = groups
    costs = {name: [measure.cost(each) for each in rows] for name, rows in groups.items()}
    tests = [rank_sum(costs[first], costs[other]) for other in others]
    verdicts = []
    for other, (p, first_is_lower), corrected in zip(others, tests, holm([p for p, _ in tests]), strict=True):
        is_won = corrected <= LEVEL
        a, b = (other, first) if is_won and not first_is_lower else (first, other)
        figures = f"{measure.label} {measure.shown(groups[a])} against {measure.shown(groups[b])}"
        outcome: Literal["winner", "no winner", "too few seeds"]
        if is_won:
            outcome, text = "winner", f"{a} beats {b}: {figures} (p = {corrected:.2g})."
        elif least_p(len(costs[a]), len(costs[b]), len(others)) > LEVEL:
            needed = seeds_needed(len(others))
            outcome, text = (
                "too few seeds",
                f"{a} and {b}: too few seeds to tell ({figures}). It takes at least {needed}.",
            )
        else:
            outcome, text = (
                "no winner",
                f"No winner between {a} and {b}: {figures} could be chance (p = {corrected:.2g}).",
            )
        verdicts.append(Verdict(first, other, outcome, a if is_won else None, p, corrected, text))
    return verdicts
