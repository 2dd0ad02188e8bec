"""The family tree of a run."""

import itertools
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from lightning_ga.core.records import Record
from lightning_ga.reporting.canvas import BLUE, DARK, GREY, MANY, ORANGE, new_axes
from lightning_ga.reporting.history import RunHistory

_MOST_LABELLED, _CLOSE_UP = 150, 20


def draw(run: RunHistory) -> dict[str, Axes]:
    """Nothing if no individual has a parent. A long run gets a close-up too."""
    everyone, last = list(run.records.values()), run.line[-1].generation
    if not any(map(run.parents, everyone)):
        return {}
    drawn = {"family_tree": _tree(run, everyone, "Family tree")}
    if everyone[-1].generation > 3 * _CLOSE_UP:
        first = max(0, last - _CLOSE_UP)
        recent = [each for each in everyone if first <= each.generation <= first + _CLOSE_UP]
        drawn["family_tree_close_up"] = _tree(run, recent, "The generations around the winner's birth")
    return drawn


def _tree(run: RunHistory, shown: Sequence[Record], title: str) -> Axes:
    """Each individual stands in its generation of birth, the fittest on top."""
    # A conclusion is made after the last generation, from its members.
    order = sorted((each.generation + each.concludes, run.cost(each), each.id) for each in run.records.values())
    places = {
        id: (generation, rank)
        for generation, born in itertools.groupby(order, lambda each: each[0])
        for rank, (*_, id) in enumerate(born, 1)
    }
    ancestors, line = {each.id for each in run.ancestry}, {each.id for each in run.line}
    is_sparse = len(shown) <= _MOST_LABELLED and max(places[each.id][1] for each in shown) <= 14
    size = 170 if is_sparse else max(1.0, min(40, 15_000 / len(shown)))
    axes = new_axes(title, "generation of birth", wide=True, height=4.4)
    groups = (
        ("others", GREY, [each for each in shown if each.id not in ancestors], 0.5),
        ("the winner's ancestors", BLUE, [each for each in shown if each.id in ancestors - line], 0.9),
        ("its line of leading parents", ORANGE, [each for each in shown if each.id in line], 0.9),
    )
    thinning = min(1, (3 * _MOST_LABELLED / len(shown)) ** 0.25)
    for layer, (label, colour, group, width) in enumerate(groups):
        edges = [(places[parent.id], places[each.id]) for each in group for parent in run.parents(each)]
        edges = edges if len(group) <= MANY else []  # So many would be a fog.
        own_size = size if colour == GREY else max(size, min(30, 6000 / max(1, len(group))))
        style = {"color": BLUE if colour == ORANGE else colour, "zorder": layer}
        axes.add_collection(LineCollection(edges, linewidths=width * thinning, alpha=0.6, **style), autolim=False)  # type: ignore[arg-type]
        if alive := [places[each.id] for each in group if each.status == "ok"]:
            axes.scatter(
                *_xy(alive),
                s=own_size,
                c=colour,
                linewidths=0,
                label=label,
                rasterized=len(group) > MANY,
                zorder=4 + layer,
            )
    axes.plot(
        *_xy([places[each.id] for each in run.line]),
        color=ORANGE,
        linewidth=max(1.2, 2.4 * thinning),
        zorder=3,
    )
    if diverged := [places[each.id] for each in shown if each.status != "ok"]:
        axes.scatter(*_xy(diverged), s=size / 4, c=DARK, marker="x", linewidths=0.8, label="diverged", zorder=4)
    axes.scatter(
        *places[run.line[-1].id],
        max(120, 1.9 * size),
        "none",
        edgecolors=DARK,
        linewidths=1.5,
        label="winner",
        zorder=7,
    )
    for each in shown if is_sparse else ():
        if each.status == "ok":
            ink = "white" if each.id in ancestors else DARK
            axes.text(
                *places[each.id],
                str(each.id),
                ha="center",
                va="center_baseline",
                fontsize=6 if each.id < 1000 else 4.5,
                color=ink,
                zorder=8,
            )
    (left, _), (right, lowest) = (pick([places[each.id] for each in shown], axis=0) for pick in (np.min, np.max))
    margin = 0.5 + 0.01 * (right - left)
    axes.set(
        xlim=(left - margin, right + margin),
        ylim=(1.02 * lowest + 0.6, 0.3 - 0.02 * lowest),
        ylabel="rank among those born",
    )
    axes.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    legend = axes.legend(
        frameon=False,
        ncols=5,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        borderaxespad=0,
        fontsize=9,
        columnspacing=0.8,
        handletextpad=0.1,
    )
    for handle in legend.legend_handles:
        handle.set_sizes([40])  # type: ignore[union-attr]
    return axes


def _xy(points: Sequence[tuple[int, int]]) -> tuple[list[int], list[int]]:
    return [x for x, _ in points], [y for _, y in points]
