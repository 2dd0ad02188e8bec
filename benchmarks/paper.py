"""Reproduces Table 2 and Figure 3 of Pawełczyk, Kawulok and Nalepa (2018), and adds the controls that it lacks.

Only the runs that the table of rows is missing are made. Several copies of this command share them out.
"""

import math

import click
from matplotlib.figure import Figure
from rows import RESULTS, Rows

from lightning_ga.comparing import verdicts
from lightning_ga.comparing.verdicts import Measure

# The paper's limit of an hour, in a form that does not depend on the machine: about twice what S1 needs.
HOUR = "stop={seconds: null, generations: null, work: 600000}"
TABLE = {
    "S1": (5, "S1.yaml", [HOUR]),
    "baseline": (5, "baseline.yaml", []),
    "restarts": (5, "S1.yaml", [HOUR, "method={name: sgd, phi: 1875}"]),
    "strong": (5, "S1.yaml", [HOUR, "method={name: strong}", "stop.work=30000"]),
    "S1 without crossover": (3, "S1.yaml", [HOUR, "method.crossover_rate=0"]),
    "S2": (2, "S2.yaml", [HOUR]),
    "S3": (2, "S3.yaml", [HOUR]),
}
PHIS = (25, 100, 400, 800, 1600)
FIGURE = {
    f"small {phi}": (1, f"S_const_{phi}.yaml", [HOUR, "stop.work=100000", "model=lightning_ga.zoo.SmallLeNet"])
    for phi in PHIS
}
PUBLISHED = {
    "S1": ("1,627 ± 219", "814 ± 121", "0", "0.80 ± 0.06"),
    "baseline": ("", "3,600", "0.95", "1.15"),
    "S2": ("457 ± 353", "1,339 ± 314", "0", "0.78 ± 0.05"),
    "S3": ("945 ± 698", "1,403 ± 650", "0", "0.78 ± 0.06"),
}
# The paper times each φ to δtrain = 0, which the small network does not reach. These levels, in %, stand in for it.
LEVELS = (5, 2.5, 1.5)
BIRTHS = ("crossover", "copy")
TEST_ERROR = Measure("test_error", "δtest", True)
# What S1 is judged against, and by which measure. Holm's correction applies within each.
QUESTIONS = (
    (("baseline", "restarts", "strong"), TEST_ERROR),
    (("S1 without crossover",), TEST_ERROR),
    (("S1 without crossover",), Measure("work", "work", False)),
)


def history_columns(run):
    """The work until a generation ended at each level of δtrain, and how many children were born into the elite."""
    errors = [(each.work, run.records[each.best].train_error) for each in run.entries]
    columns = {
        f"work_to_{level}": next((work for work, error in errors if error is not None and error <= level / 100), None)
        for level in LEVELS
    }
    for operator, (elite, born) in run.operator_successes().items():
        if operator in BIRTHS:
            columns |= {f"{operator}_children": born, f"{operator}_elite": elite}
    return columns


def print_births(groups):
    print("| Born into the elite | By crossover | By copying one parent |\n|---|--:|--:|")
    for name, rows in groups.items():
        born, elite = (
            [sum(row.get(f"{each}_{key}") or 0 for row in rows) for each in BIRTHS] for key in ("children", "elite")
        )
        if any(born):
            cells = [
                f"{100 * won / count:.0f} % of {count:,.0f}" if count else ""
                for won, count in zip(elite, born, strict=True)
            ]
            print("|", " | ".join([name, *cells]), "|")
    print()


def print_table(groups, published):
    print("| | Seeds | φ | Steps | Seconds | δtrain % | δtest % |\n|---|--:|--:|--:|--:|--:|--:|")
    for name, rows in groups.items():
        timed = [each | {"seconds": each["core_seconds"]} for each in rows]
        cells = [verdicts.cell(timed, key) for key in ("phi", "steps", "seconds", "train_error", "test_error")]
        print("|", " | ".join([name, str(len(rows)), *cells]), "|")
        if name in published:
            phi, *rest = published[name]
            print("|", " | ".join([f"*{name}, published*", "", phi, "", *rest]), "|")
    print()


def draw_figure(groups, path):
    errors, work = (figure := Figure(figsize=(9, 3.2), layout="constrained")).subplots(1, 2)
    phis = [int(name.split()[1]) for name in groups]
    lines = [(errors, "train_error", 100, "δtrain", "grey"), (errors, "test_error", 100, "δtest", "tab:red")]
    for level, colour in zip(LEVELS, ("lightsteelblue", "steelblue", "navy"), strict=True):
        lines.append((work, f"work_to_{level}", 1e-3, f"δtrain ≤ {level} %", colour))
    for axes, key, scale, label, colour in lines:
        means = [verdicts.spread(rows, key)[0] for rows in groups.values()]
        axes.plot(phis, [math.nan if each is None else scale * each for each in means], "o-", color=colour, label=label)
    for axes, label in ((errors, "error, %"), (work, "work to get there, 1,000 steps")):
        axes.set(xscale="log", xlabel="φ", ylabel=label, ylim=(0, 1.1 * axes.get_ylim()[1]))
        axes.set_xticks(phis, map(str, phis))
        axes.minorticks_off()
        axes.legend(frameon=False, loc="lower left")
    figure.savefig(path, dpi=110)


@click.command(help=__doc__)
@click.option("--rows", "path", default=RESULTS / "paper.csv", help="Name a new file to repeat every run.")
@click.option("--out", default="mlruns/paper", show_default=True, help="Where the run folders go.")
@click.option("--figure", default="figure3.png", show_default=True)
@click.option("--only", multiple=True, type=click.Choice([*TABLE, *FIGURE, "none"]), help="Run just these.")
@click.option("--set", "overrides", multiple=True, help="For every run, as in executor.workers=1.")
def main(path, out, figure, only, overrides):
    rows = Rows(path, out, history_columns)
    for name in only or [*TABLE, *FIGURE]:
        seeds, config, own = (TABLE | FIGURE).get(name, (0, None, None))
        for seed in range(seeds):
            rows.make(name, seed, config, ["executor.threads=1", "tracking=false", *own, *overrides])
    print_table(table := verdicts.by_config(rows.read(), TABLE), PUBLISHED)
    if "S1" in table:
        for others, measure in QUESTIONS:
            against = {name: table[name] for name in ("S1", *others) if name in table}
            print(*(each.text for each in verdicts.judge(against, measure)), "", sep="\n")
    print_births({name: table[name] for name in ("S1", "S1 without crossover", "S2", "S3") if name in table})
    if points := verdicts.by_config(rows.read(), FIGURE):
        print_table(points, {})
        draw_figure(points, figure)
    for name, (seeds, *_) in (TABLE | FIGURE).items():
        if missing := [str(seed) for seed in range(seeds) if not rows.has(name, seed)]:
            print(f"Not run yet: {name}, seed {', '.join(missing)}")


if __name__ == "__main__":
    main()
