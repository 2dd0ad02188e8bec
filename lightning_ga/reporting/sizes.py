"""The figures of a run whose structure evolves: size over time, and size against fitness."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from lightning_ga.reporting.canvas import BLUE, MANY, ORANGE, new_axes, scale_to
from lightning_ga.reporting.history import RunHistory


def draw(run: RunHistory, series: dict[str, str]) -> dict[str, Axes]:
    """`series` gives labels by the details to plot, of which the first measures size. Nothing if a record lacks one."""
    if not all(series.keys() <= each.details.keys() for each in run.records.values()):
        return {}
    return {"size": _size(run, series), "size_against_error": _trade_off(run, next(iter(series)))}


def _size(run: RunHistory, series: dict[str, str]) -> Axes:
    axes = new_axes("Size of the fittest, and the mean", "generation")
    born = [each["generation"] for each in run.generations]
    for (key, label), colour in zip(series.items(), (BLUE, ORANGE), strict=False):
        sizes = [[run.records[id].details[key] for id in each["members"]] for each in run.generations]
        axes.plot(born, [each[0] for each in sizes], colour, label=label, drawstyle="steps-post")
        axes.plot(born, [sum(each) / len(each) for each in sizes], colour, linestyle=":")
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    axes.legend(frameon=False)
    return axes


def _trade_off(run: RunHistory, key: str) -> Axes:
    axes = new_axes(f"{run.fitness['metric']} against size, over time", key)
    scored = [each for each in run.records.values() if each.fitness is not None]
    # Sizes are whole numbers, so points are spread sideways in their order of birth.
    across = [each.details[key] + 0.7 * (place / len(scored) - 0.5) for place, each in enumerate(scored)]
    values = np.array([each.fitness for each in scored], float)
    born, size = [each.generation for each in scored], max(4, min(20, 2000 / len(scored)))
    cloud = axes.scatter(across, values, s=size, c=born, linewidths=0, rasterized=len(scored) > MANY)
    axes.figure.colorbar(cloud, label="generation", ticks=MaxNLocator(5, integer=True))
    winner = scored.index(run.line[-1])
    axes.scatter(across[winner], values[winner], s=90, c="none", edgecolors=ORANGE, linewidths=1.5)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    scale_to(axes, values.tolist(), run.fitness["metric"] == "error")
    return axes
