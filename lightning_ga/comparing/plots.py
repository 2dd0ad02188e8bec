"""The figures of a comparison."""

import statistics
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from lightning_ga.comparing.verdicts import Measure, Row
from lightning_ga.reporting.canvas import literal, new_axes, scale_to
from lightning_ga.reporting.history import RunHistory


def draw(
    groups: Mapping[str, Sequence[Row]], histories: Sequence[tuple[str, RunHistory]], measure: Measure
) -> dict[str, Figure]:
    """Each config's results, and its progress by work and by time."""
    colours = {name: f"C{place}" for place, name in enumerate(groups)}
    drawn = {"results": _results(groups, measure, colours)} | {
        f"progress_by_{x}": _progress(histories, measure, x, colours) for x in ("work", "seconds")
    }
    return {name: axes.figure for name, axes in drawn.items() if isinstance(axes.figure, Figure)}


def _results(groups: Mapping[str, Sequence[Row]], measure: Measure, colours: Mapping[str, str]) -> Axes:
    axes = new_axes(f"{measure.label}: each seed, and the mean", "seconds")
    axes.figure.subplots_adjust(left=0.05)
    for place, (name, rows) in enumerate(groups.items()):
        if values := [each[measure.key] for each in rows if each[measure.key] is not None]:
            axes.plot(values, [place + 0.15] * len(values), "o", color=colours[name], alpha=0.5)
            axes.plot(statistics.fmean(values), place + 0.15, "|", color="black", markersize=14)
        axes.text(0.01, place - 0.15, literal(name), transform=axes.get_yaxis_transform(), fontsize=9)
    axes.set(yticks=[], ylim=(len(groups) - 0.5, -0.6), xlabel="")
    if measure.is_error:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    return axes


def _progress(
    histories: Sequence[tuple[str, RunHistory]], measure: Measure, x: str, colours: Mapping[str, str]
) -> Axes:
    key = "test_error" if measure.key == "test_error" else "fitness"
    axes = new_axes(f"{'δtest' if key == 'test_error' else 'Fitness'} of the fittest so far", x)
    labelled, seen = set(), []
    for name, run in histories:
        values = [getattr(run.records[entry.best], key) for entry in run.entries]
        spent = [getattr(entry, x) for entry in run.entries]
        label = None if name in labelled else literal(name)
        axes.plot(
            spent,
            values,
            color=colours[name],
            alpha=0.6,
            linewidth=1,
            marker="o",
            markersize=3,
            markevery=[-1],
            drawstyle="steps-post",
            label=label,
        )
        labelled.add(name)
        seen += values
    scale_to(axes, seen, measure.is_error)
    axes.legend(frameon=False, fontsize=9)
    return axes
