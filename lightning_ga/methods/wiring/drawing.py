"""The drawing of a winner that is made of single neurons."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from lightning_ga.core.summary import counted
from lightning_ga.methods.programs.program import Program
from lightning_ga.reporting.canvas import BLUE, DARK, GREY, MANY, ORANGE, literal, new_axes
from lightning_ga.reporting.history import RunHistory

_MOST_NAMED = 26
_Link = tuple[int, int, float]


@dataclass(frozen=True)
class _Drawing:
    """Nodes are numbered: first the sources, and last the targets."""

    title: str
    depths: list[int]
    colours: list[str]
    links: list[_Link]
    sources: list[str]
    targets: list[str]


def draw(run: RunHistory) -> Axes | None:
    if "links" not in run.line[-1].details or not run.best_checkpoint:
        return None
    settings, weights = run.best_checkpoint["hyper_parameters"], run.best_checkpoint["state_dict"]
    if "programs" in settings:
        return _draw(_of_programs(settings, weights))
    return _draw(_of_graph(settings, weights)) if "steepness" in settings else None


def _of_graph(settings: dict[str, Any], weights: dict[str, Any]) -> _Drawing:
    """A hidden neuron stands to the right of the earlier ones that it reads."""
    weight, links = (weights[key].numpy() for key in ("weight", "links"))
    first, hidden, outputs = 1 + settings["inputs"], settings["hidden"], settings["outputs"]
    depths = [0] * first
    for row in range(hidden):
        depths.append(1 + max((depths[each] for each in np.flatnonzero(links[row, : first + row])), default=0))
    return _Drawing(
        f"The winner: {counted(hidden, 'hidden neurons')}, {counted(links.sum(), 'links')}",
        depths + [max(depths) + 1] * outputs,
        ["white"] * first + [GREY] * hidden + [DARK] * outputs,
        [(source, first + row, weight[row, source]) for row, source in np.argwhere(links).tolist()],
        *_names(settings),
    )


def _of_programs(settings: dict[str, Any], weights: dict[str, Any]) -> _Drawing:
    """A channel is one node, and a kernel is as thick as its largest weight. Inputs that nothing reads are left out."""
    programs = [Program.model_validate(each) for each in settings["programs"]]
    read = sorted({source for source, _ in programs[0].links if source < programs[0].inputs})
    port, depths, colours = {each: node for node, each in enumerate(read)}, [0] * len(read), ["white"] * len(read)
    links: list[_Link] = []
    for place, program in enumerate(programs):
        first, deepest = len(depths), max(depths, default=0)
        depths += [deepest + number for number, stage in enumerate(program.stages(), 1) for _ in stage]
        colours += [GREY] * program.hidden + [DARK] * program.outputs
        pixels = program.inputs // len(port) if place else 1
        for (source, target), kernel in zip(program.links, weights[f"programs.{place}.weight"].numpy(), strict=True):
            node = port[source // pixels] if source < program.inputs else first + source - program.inputs
            links.append((node, first + target, kernel.flat[np.abs(kernel).argmax()]))
        port = dict(enumerate(range(first + program.hidden, len(depths))))
    hidden = sum(each.hidden for each in programs)
    sizes = f"{counted(hidden, 'hidden neurons')}, {counted(len(links), 'links')}"
    title = f"The winner: {counted(len(programs), 'programs')} (dark outputs), {sizes}"
    names = [f"input {each}" for each in read], [f"class {each}" for each in range(programs[-1].outputs)]
    return _Drawing(title, depths, colours, links, *names)


def _draw(drawing: _Drawing) -> Axes:
    axes, places = new_axes(drawing.title, "", wide=True, height=4.4), _places(drawing.depths)
    axes.axis("off")
    largest = max([1e-9, *(abs(weight) for *_, weight in drawing.links)])
    widths = [0.3 + 3 * abs(weight) / largest for *_, weight in drawing.links]
    colours = [BLUE if weight >= 0 else ORANGE for *_, weight in drawing.links]
    curves = [_curve(places[source], places[target]) for source, target, _ in drawing.links]
    styles = ["-" if places[source][0] < places[target][0] else "--" for source, target, _ in drawing.links]
    axes.add_collection(
        LineCollection(
            curves, linewidths=widths, colors=colours, linestyles=styles, alpha=0.7, rasterized=len(curves) > MANY
        )
    )
    size = min(260, 60_000 / max(np.bincount(drawing.depths)) ** 2)
    axes.scatter(places[:, 0], places[:, 1], s=size, c=drawing.colours, edgecolors=DARK, linewidths=0.7, zorder=3)
    ends = (drawing.sources, 0, -0.025, "right"), (drawing.targets, len(places) - len(drawing.targets), 0.025, "left")
    for names, start, shift, side in ends:
        for place, name in enumerate(names if len(names) <= _MOST_NAMED else (), start):
            axes.text(places[place, 0] + shift, places[place, 1], literal(name[:28]), ha=side, va="center", fontsize=9)
    axes.set(xlim=(-0.25, 1.2), ylim=(1.05, -0.1))
    keys: list[tuple[str, str, Any]] = [
        ("positive", BLUE, "-"),
        ("negative", ORANGE, "-"),
        *[("from the last step", GREY, "--")] * ("--" in styles),
    ]
    handles = [Line2D([], [], color=colour, linestyle=style, label=label) for label, colour, style in keys]
    axes.legend(
        handles=handles, frameon=False, ncols=3, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0, fontsize=9
    )
    return axes


def _places(depths: list[int]) -> Any:
    """From 0 to 1 on both axes."""
    # Staggered, so that no link hides behind a neuron.
    heights = [
        (depths[:place].count(depth) + 0.5 + 0.3 * np.sin(2.4 * depth) * (0 < depth < depths[-1])) / depths.count(depth)
        for place, depth in enumerate(depths)
    ]
    return np.column_stack([np.array(depths) / depths[-1], heights])


def _curve(start: Any, end: Any) -> Any:
    """A line forwards, an arc otherwise, and a loop from a neuron to itself."""
    along = np.linspace(0, 1, 24)[:, None]
    if (start == end).all():
        return start + np.hstack([0.02 * np.sin(2 * np.pi * along), 0.05 * (np.cos(2 * np.pi * along) - 1)])
    bend = 0 if start[0] < end[0] else np.array([end[1] - start[1], 3 * (start[0] - end[0])]) * 0.25
    return start + along * (end - start) + along * (1 - along) * bend


def _names(settings: dict[str, Any]) -> tuple[list[str], list[str]]:
    encoding, count = settings.get("encoding"), settings["outputs"]
    if not encoding:
        outputs = [f"output {each + 1}" for each in range(count)] if count > 1 else ["output"]
        return ["bias", *(f"input {each + 1}" for each in range(settings["inputs"]))], outputs
    texts = (f"{name}: {each}" for name, values in encoding["categories"].items() for each in values)
    return ["bias", *encoding["scales"], *texts], list(map(str, encoding["labels"][-count:])) or ["output"]
