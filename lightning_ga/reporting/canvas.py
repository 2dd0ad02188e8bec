"""What all figures share: their size, colours and axes."""

from collections.abc import Iterable

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, MaxNLocator, NullFormatter

BLUE, ORANGE, GREY, DARK = "#2563a8", "#d9531e", "#b9c0cc", "#1c2330"
MANY = 1000
"""More marks than this are drawn as one picture, which keeps a page small."""


def new_axes(title: str, x_label: str, wide: bool = False, height: float = 3.2) -> Axes:
    """The axes of a new figure, half a page wide or else `wide`."""
    width = 11 if wide else 5
    figure = Figure(figsize=(width, height))
    # Fixed margins, because a layout engine would take longer than the drawing.
    figure.subplots_adjust(0.75 / width, 0.5 / height, 1 - 0.2 / width, 1 - 0.4 / height)
    axes = figure.add_subplot()
    axes.set_title(literal(title), loc="left", fontsize=11)
    axes.set_xlabel(x_label)
    axes.xaxis.set_major_locator(MaxNLocator(10 if wide else 5, integer=x_label != "seconds", min_n_ticks=1))
    if x_label in ("steps", "work"):
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def literal(text: str) -> str:
    """Matplotlib would take text between dollar signs for a formula, and hide a label that starts with _."""
    return text.replace("$", r"\$").replace("_", "\u200b_", text.startswith("_"))


def scale_to(axes: Axes, values: Iterable[float | None], percent: bool = False) -> None:
    """A logarithmic axis if the values span more than a decade. Zero then has a place of its own."""
    numbers = [each for each in values if each is not None]
    positive = [each for each in numbers if each > 0]
    if positive and min(numbers) >= 0 and max(positive) > 12 * min(positive):
        if len(positive) < len(numbers):
            axes.set_yscale("symlog", linthresh=10 ** int(f"{min(positive):e}".partition("e")[2]), linscale=0.4)
        else:
            axes.set_yscale("log")
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 3) if max(positive) < 1000 * min(positive) else (1,)))
        axes.yaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:.4g}%" if percent else f"{value:.4g}"))
