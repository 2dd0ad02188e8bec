"""The experiments behind docs/recommended.md. Each part makes only the runs that its table in results/ is missing.

They need the `benchmarks` extra, Debian's dataset-fashion-mnist and fortunes, and an idle machine. Once the BERT is
downloaded, set HF_HUB_OFFLINE=1, or every module that is built asks the hub.
"""

import contextlib
import functools
import inspect
import json
import math
import statistics
import sys
import tempfile
import time
from pathlib import Path

import click
import loopback
import numpy as np
import plain_fit
import platformdirs
import torch
from rows import Rows, experiments
from tasks import TASKS

import lightning_ga

RIVALS, RIVAL_SECONDS = ("optuna", "asha", "pbt"), 60
ONE_CORE = {"workers": 1, "threads": 1}
AROUND_A_RUN = 2.5
"""The seconds that are left for starting and finishing."""

main = experiments(__doc__, "default-method")
tasks_option = click.option("--task", "names", multiple=True, default=list(TASKS), type=click.Choice(list(TASKS)))


def values(rows, config, key):
    return [each[key] for each in rows.read() if each["config"] == config and each.get(key) is not None]


def fill(rows, config, seed, make, *args, **kwargs):
    if not rows.has(config, seed):
        rows.add({"config": config, "seed": seed, **make(*args, **kwargs)})


def evolved(task, seed, module=None, **settings):
    """The row of one run. Its seconds are those of the whole call."""
    loaders = task.loaders()
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        settings |= {"seed": seed, "trainer": {"max_epochs": task.epochs}, "tracking": False, "progress": False}
        result = lightning_ga.evolve(module or task.module, loaders, out=folder, **settings).result
        seconds = round(time.perf_counter() - started, 2)
    best, ensemble = result["best"], result["ensemble"] or result["best"]
    row = {"seconds": seconds, "evolving": round(result["seconds"], 2), "steps": result["steps"]}
    row |= {"val_loss": best["fitness"], "test_loss": best["metrics"]["test/test_loss"]}
    return row | {"test_error": best["test_error"], "ensemble_loss": ensemble["metrics"]["test/test_loss"]}


def cell(numbers, digits=4):
    spread = f" ± {statistics.stdev(numbers):.{digits}f}" if len(numbers) > 1 else ""
    return f"{statistics.fmean(numbers):.{digits}f}{spread}" if numbers else ""


def show(rows, names, columns):
    """`columns` has each heading's config, key and digits."""
    print("| Task |", " | ".join(columns), "|\n|---|" + "--:|" * len(columns))
    for name in names:
        cells = (cell(values(rows, f"{name} {kind}", key), *rest) for kind, key, *rest in columns.values())
        print(f"| {name} |", " | ".join(cells), "|")


@main.command()
@tasks_option
@click.pass_obj
def own(given, names):
    """A plain fit's best epoch, and then the default method with no genes given and 1.5 times that fit's time."""
    rows, seeds, _ = given
    plain_fit.be_quiet()
    for seed in range(seeds):
        for name in names:
            fill(rows, f"{name} plain", seed, plain_fit.fit, TASKS[name], seed)
            stop = {"seconds": 1.5 * values(rows, f"{name} plain", "seconds")[seed] - AROUND_A_RUN}
            fill(rows, f"{name} ours", seed, evolved, TASKS[name], seed, stop=stop)
    columns = {"Plain fit": ("plain", "test_loss"), "Ours": ("ours", "test_loss")}
    show(rows, names, columns | {"Plain, s": ("plain", "seconds", 1), "Ours, s": ("ours", "seconds", 1)})


def at_one_rate(task, seed, rate):
    """The best epoch of one whole training, with a cosine schedule unless the module has a warm-up."""
    schedule = inspect.signature(task.module).parameters["schedule"].default or "cosine"
    alone = {"population": 1, "founders": 1, "genes": {}, "average": 0, "soup": 0, "ensemble": 0}
    method = alone | {"phi": task.steps // task.epochs, "schedule": "module"}
    module = functools.partial(task.module, lr=rate, schedule=schedule)
    return evolved(task, seed, module, method=method, stop={"generations": task.epochs}, executor=ONE_CORE)


def schedule_free(task, seed):
    """Schedule-Free AdamW at its own defaults, with a warm-up of a twentieth."""
    from schedulefree import AdamWScheduleFree

    class Free(task.module):
        def configure_optimizers(self):
            trained = [each for each in self.parameters() if each.requires_grad]
            self.free = AdamWScheduleFree(trained, warmup_steps=task.steps // 20)
            return self.free

        def on_train_batch_start(self, *_):
            self.free.train()

        def on_validation_start(self):
            self.free.eval()

    return plain_fit.fit(task, seed, make=Free)


@main.command()
@tasks_option
@click.pass_obj
def rate(given, names):
    """One training's steps with the rate unknown over four decades. Seed 0's validation picks among eight rates."""
    rows, seeds, _ = given
    plain_fit.be_quiet()
    torch.set_num_threads(1)
    for name in names:
        task, grid = TASKS[name], {f"{name} at {each:.2g}": float(each) for each in np.geomspace(*TASKS[name].rates, 8)}
        for config, each in grid.items():
            with contextlib.suppress(lightning_ga.RunError):  # It has diverged.
                fill(rows, config, 0, at_one_rate, task, 0, each)
        best = grid[min(grid, key=lambda each: values(rows, each, "val_loss") or [math.inf])]
        search = {"method": {"genes": {"optimizer.lr": {"log": list(task.rates)}}}, "stop": {"trainings": 1}}
        for seed in range(seeds):
            fill(rows, f"{name} tuned", seed, at_one_rate, task, seed, best)
            fill(rows, f"{name} ours", seed, evolved, task, seed, **search, executor=ONE_CORE)
            fill(rows, f"{name} schedule-free", seed, schedule_free, task, seed)
    kinds = {"Best of eight": "tuned", "Ours": "ours", "Schedule-Free": "schedule-free"}
    for key in ("test_loss", "test_error"):
        show(rows, names, {heading: (kind, key) for heading, kind in kinds.items()})


def rival_row(*arguments):
    command = ["env", f"XDG_CACHE_HOME={platformdirs.user_cache_path()}", "HF_HUB_OFFLINE=1", sys.executable]
    done = loopback.run([*command, Path(__file__).with_name("rivals.py"), *arguments], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


@main.command()
@tasks_option
@click.pass_obj
def rivals(given, names):
    """Optuna, ASHA and PBT on each task's genes. A pair of plain fits tells whether weight averaging helps."""
    rows, seeds, _ = given
    plain_fit.be_quiet()
    torch.set_num_threads(1)
    for seed in range(seeds):
        for name in names:
            for each in ("averaged", "plain"):
                fill(rows, f"{name} {each}", 0, plain_fit.fit, TASKS[name], 0, averaged=each == "averaged")
            helps = values(rows, f"{name} averaged", "val_loss") < values(rows, f"{name} plain", "val_loss")
            for rival in RIVALS:  # PBT trains without a schedule, where averaging matters most.
                fill(
                    rows, f"{name} {rival}", seed, rival_row, rival, name, seed, RIVAL_SECONDS, helps or rival == "pbt"
                )


@main.command()
@tasks_option
@click.pass_obj
def search(given, names):
    """The default method on each task's genes in a tenth or a third of the rivals' time, with and without evolution."""
    rows, seeds, _ = given
    plain_fit.be_quiet()
    for seed in range(seeds):
        for name in names:
            task = TASKS[name]
            task.module()  # Like the rivals, it is not charged for its imports.
            stop = {"seconds": RIVAL_SECONDS / (10 if task.is_small else 3)}
            for kind, method in {"ours": {}, "no evolution": {"replaced": 0, "gene_mutation_rate": 0}}.items():
                fill(
                    rows, f"{name} {kind}", seed, evolved, task, seed, method=method | {"genes": task.genes}, stop=stop
                )
    show(Rows(rows.path.with_stem("rivals"), rows.folder), names, {each: (each, "test_loss") for each in RIVALS})
    columns = {"Ours": ("ours", "test_loss"), "Ensemble": ("ours", "ensemble_loss")}
    show(rows, names, columns | {"No evolution": ("no evolution", "test_loss"), "Ours, s": ("ours", "seconds", 1)})


@main.command()
@click.pass_obj
def mnist(given):
    """recommended.yaml."""
    rows, seeds, overrides = given
    for seed in range(seeds):
        rows.make("recommended", seed, "recommended.yaml", ["tracking=false", *overrides])
    print(*(cell(values(rows, "recommended", key)) for key in ("steps", "seconds", "test_error")), sep=" | ")


if __name__ == "__main__":
    main()
