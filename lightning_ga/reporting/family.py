"""The figures of descent: the family tree, and the founders of the winner's units."""

import itertools
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch

from lightning_ga.core.records import Record
from lightning_ga.reporting import descent
from lightning_ga.reporting.canvas import BLUE, DARK, GREY, MANY, ORANGE, literal, new_axes
from lightning_ga.reporting.history import RunHistory

_MOST_LABELLED, _CLOSE_UP = 150, 20
_MOST_LAYERS, _MOST_UNITS, _MOST_COLOURS, _STRIP = 12, 1000, 9, 32


def draw(run: RunHistory) -> dict[str, Axes | None]:
    everyone, last = list(run.records.values()), run.line[-1].generation
    if not any(map(run.parents, everyone)):
        return {}
    drawn: dict[str, Axes | None] = {"family_tree": _tree(run, everyone, "Family tree")}
    if everyone[-1].generation > 3 * _CLOSE_UP:
        first = max(0, last - _CLOSE_UP)
        recent = [each for each in everyone if first <= each.generation <= first + _CLOSE_UP]
        drawn["family_tree_close_up"] = _tree(run, recent, "The generations around the winner's birth")
    return drawn | {"unit_origins": _origins(run)}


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


def _origins(run: RunHistory) -> Axes | None:
    layers = list(run.manifest.get("layers", {}).items())
    if not layers or not any(each.parent_b is not None or "mutated" in each.details for each in run.ancestry):
        return None
    step = -(-len(layers) // _MOST_LAYERS)
    strips = {f"{name[-24:]} ({units:,})": descent.shares(run, name, units) for name, units in layers[::step]}
    names, totals = descent.sources(run), np.mean([each.mean(0) for each in strips.values()], axis=0)
    leading = [each for each in np.argsort(-totals[:-2], kind="stable")[:_MOST_COLOURS] if totals[each] > 0]
    colours = to_rgba_array([GREY] * (len(names) - 2) + [DARK, "#eceef2"])
    colours[leading] = colormaps["tab10"]([0, 1, 2, 3, 4, 5, 6, 8, 9][: len(leading)])
    title = "The founder that each of the winner's units descends from" + f", for one layer in {step}" * (step > 1)
    axes = new_axes(title, "", wide=True, height=max(3, 1.1 + 0.4 * len(strips)))
    axes.figure.subplots_adjust(left=0.19, right=0.83)
    quantiles = (np.arange(_STRIP) + 0.5) / _STRIP
    for place, shares in enumerate(strips.values()):
        stacked = shares[:: -(-len(shares) // _MOST_UNITS)].cumsum(1)
        picture = colours[(stacked[None, :, :-1] < quantiles[:, None, None]).sum(2)]
        axes.imshow(picture, aspect="auto", interpolation="none", extent=(0, 1, place + 0.4, place - 0.4))
    axes.set(
        xlim=(0, 1),
        ylim=(len(strips) - 0.5, -0.5),
        xticks=[],
        xlabel="units, first to last. An average shows several colours",
    )
    axes.set_yticks(range(len(strips)), list(map(literal, strips)), fontsize=9)
    axes.spines[:].set_visible(False)
    keys = [(names[each], colours[each], totals[each]) for each in (*leading, -2, -1)]
    keys.append(("other founders", GREY, 1 - sum(share for *_, share in keys)))
    handles = [Patch(color=colour, label=f"{name}: {share:.1%}") for name, colour, share in keys if share > 1e-5]
    axes.legend(handles=handles, frameon=False, loc="upper left", bbox_to_anchor=(1, 1), fontsize=9)
    return axes
