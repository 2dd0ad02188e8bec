"""The figures of a run."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from lightning_ga.analysis.frames import generation_rows
from lightning_ga.storage.folder import RunFolder


def draw(folder: RunFolder) -> dict[str, Figure]:
    rows = generation_rows(folder)
    if not rows:
        return {}
    fitness = folder.manifest()["settings"]["fitness"]
    figures = {
        "fitness": _lines(
            rows,
            "generation",
            {each: f"{each}/fitness" for each in ("best", "mean")},
            f"Fitness: {fitness['metric']} on {fitness['split']}",
        ),
        "phi": _lines(rows, "generation", {each: f"{each}/phi" for each in ("best", "mean")}, "φ"),
    }
    if fitness["metric"] == "error":
        _in_percent(figures["fitness"].axes[0])
    errors = {each: f"best/{each}_error" for each in ("train", "test") if f"best/{each}_error" in rows[0]}
    if errors:
        figures["error"] = _lines(rows, "steps", errors, "Error of the fittest")
        _in_percent(figures["error"].axes[0])
    return figures


def _lines(rows: list[dict[str, Any]], x: str, series: dict[str, str], title: str) -> Figure:
    figure = Figure(figsize=(5, 3.2))
    figure.subplots_adjust(left=0.15, bottom=0.15, right=0.96)
    axes = figure.add_subplot()
    for label, key in series.items():
        axes.plot(
            [each[x] for each in rows], [each[key] for each in rows], marker="." if len(rows) < 50 else "", label=label
        )
    axes.set_title(title, parse_math=False)
    axes.set_xlabel(x)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure


def _in_percent(axes: Axes) -> None:
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
