"""The figures of a run. One that has nothing to show is left out."""

import importlib
import pkgutil
from collections.abc import Iterator

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lightning_ga import methods
from lightning_ga.core.nested import flatten
from lightning_ga.reporting import family
from lightning_ga.reporting.canvas import BLUE, GREY, MANY, ORANGE, literal, new_axes, scale_to
from lightning_ga.reporting.history import RunHistory


def draw(run: RunHistory) -> dict[str, Figure]:
    """All figures by name, in the order of the report."""
    if not run.generations or not run.winner:
        return {}
    drawn = {
        "fitness": _fitness(run),
        "error": _errors(run, "steps" if run.entries[-1].steps else "evaluated"),
        "error_by_time": _errors(run, "seconds"),
        "phi": _phi(run),
        "diversity": _diversity(run),
        "operators": _operators(run),
        **dict(_genes(run)),
        **family.draw(run),
        **dict(_of_families(run)),
    }
    return {name: axes.figure for name, axes in drawn.items() if axes and isinstance(axes.figure, Figure)}


def _of_families(run: RunHistory) -> Iterator[tuple[str, Axes]]:
    """Each folder of methods has a `drawing.draw`, which knows its own runs."""
    for each in pkgutil.iter_modules(methods.__path__, f"{methods.__name__}."):
        if each.ispkg:
            yield from importlib.import_module(f"{each.name}.drawing").draw(run).items()


def _marker(points: int) -> str:
    return "." if points < 50 else ""


def _fitness(run: RunHistory) -> Axes:
    rows = run.generations
    axes = new_axes(f"Fitness: {run.fitness['metric']} on {run.fitness['split']}", "generation")
    for name, colour, layer in (("best", BLUE, 3), ("mean", GREY, 2)):
        values = [each[f"{name}/fitness"] for each in rows]
        axes.plot(
            [each["generation"] for each in rows], values, colour, marker=_marker(len(rows)), label=name, zorder=layer
        )
    scale_to(
        axes, (each[f"{name}/fitness"] for each in rows for name in ("best", "mean")), run.fitness["metric"] == "error"
    )
    axes.legend(frameon=False)
    return axes


def _errors(run: RunHistory, x: str) -> Axes | None:
    best = [run.records[entry.best] for entry in run.entries]
    series = {
        ("train", BLUE): [each.train_error for each in best],
        ("validation", GREY): [each.metrics.get("val_error") for each in best],
        ("test", ORANGE): [each.test_error for each in best],
    }
    if not (series := {key: values for key, values in series.items() if values[-1] is not None}):
        return None
    axes = new_axes("Error of the fittest so far", x)
    for (name, colour), values in series.items():
        spent = [getattr(entry, x) for entry in run.entries]
        axes.plot(spent, values, colour, marker=_marker(len(best)), drawstyle="steps-post", label=name)  # type: ignore[arg-type]
    scale_to(axes, (each for values in series.values() for each in values), percent=True)
    axes.legend(frameon=False)
    return axes


def _cloud(run: RunHistory, title: str, values: dict[int, float]) -> Axes:
    """Every individual's value by generation, and those on the winner's line."""
    axes = new_axes(title, "generation")
    born = [run.records[id].generation for id in values]
    size = 5 if len(values) < MANY else 2
    axes.plot(born, [*values.values()], ".", color=GREY, markersize=size, rasterized=len(values) > MANY, label="all")
    line = [each for each in run.line if each.id in values]
    points = [each.generation for each in line], [values[each.id] for each in line]
    axes.plot(*points, ORANGE, marker=_marker(len(line)), linewidth=1.2, label="the winner's line")
    axes.legend(frameon=False)
    return axes


def _phi(run: RunHistory) -> Axes | None:
    phis = {id: float(each.phi) for id, each in run.records.items() if each.phi}
    if not phis:
        return None
    axes = _cloud(run, "φ", phis)
    axes.set_ylim(0, 1.1 * max(phis.values()))
    return axes


def _genes(run: RunHistory) -> Iterator[tuple[str, Axes]]:
    declared = flatten(run.manifest["settings"]["method"].get("genes") or {})
    for name in run.line[-1].genes:
        values = {id: each.genes[name] for id, each in run.records.items() if name in each.genes and not each.concludes}
        if all(type(each) in (int, float) for each in values.values()):
            axes = _cloud(run, name, values)
            scale_to(axes, values.values() if f"{name}.log" in declared or name.endswith(".lr") else ())
        else:
            labels = sorted(set(map(str, values.values())))
            axes = _cloud(run, name, {id: labels.index(str(each)) for id, each in values.items()})
            axes.set_yticks(range(len(labels)), [literal(each[:9]) for each in labels])
        yield name, axes


def _diversity(run: RunHistory) -> Axes | None:
    points = {each["generation"]: each["diversity"] for each in run.generations if each["diversity"] is not None}
    if not points:
        return None
    axes = new_axes("Diversity: 0 for clones, 1 for strangers", "generation")
    axes.plot([*points], [*points.values()], BLUE, marker=_marker(len(points)))
    axes.set_ylim(0, 1.1 * max(points.values()) or 1)
    return axes


def _operators(run: RunHistory) -> Axes | None:
    counts = dict(sorted(run.operator_successes().items(), key=lambda item: -item[1][1])[:8])
    if not counts:
        return None
    axes = new_axes(
        "Children born into the elite" if run.elite > 1 else "Children born as the new best", "% of children"
    )
    percents = [100 * won / born for won, born in counts.values()]
    axes.barh([place + 0.2 for place in range(len(counts))], percents, 0.35, color=BLUE)
    for place, (name, (won, born)) in enumerate(counts.items()):
        axes.text(0, place - 0.03, literal(f" {name}: {won:,} of {born:,}"), fontsize=9)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.set(yticks=[], ylim=(max(4, len(counts)) - 0.5, -0.5), xlim=(0, 1.1 * max(percents) or 1))
    return axes
