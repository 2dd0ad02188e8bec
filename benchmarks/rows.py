"""A table of finished runs that is kept in the repository, so that a long experiment can be made in parts."""

import os
import platform
from pathlib import Path

import click
import filelock
import pandas as pd
import torch

import lightning_ga
from lightning_ga.comparing.comparison import run_row
from lightning_ga.reporting.history import RunHistory
from lightning_ga.storage.folder import RunFolder

RESULTS = Path(__file__).parent / "results"


def structure_columns(run):
    """The size of an evolved winner, and how its architecture did when it was trained again."""
    if not run.winner or "parameters" not in run.winner.details:
        return {}
    columns = {key: run.winner.details.get(key) for key in ("parameters", "multiplications", "architecture")}
    for each in run.records.values():
        if each.concludes:
            columns |= {"retrained_seconds": round(each.seconds, 1), "retrained_test_error": each.test_error}
    return columns


class Rows:
    def __init__(self, path, folder, columns=structure_columns):
        """`folder` holds the run folders, from which a run that was stopped goes on. `columns` adds to a run's row."""
        self.path, self.folder, self.columns = Path(path), Path(folder), columns

    def read(self):
        if not self.path.exists():
            return []
        table = pd.read_csv(self.path, float_precision="round_trip")
        return table.astype(object).where(table.notna(), None).to_dict("records")

    def has(self, name, seed):
        return any((each["config"], each["seed"]) == (name, seed) for each in self.read())

    def add(self, row):
        self.folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self.folder / "rows.lock"):
            rows = sorted([*self.read(), row], key=lambda each: (each["config"], each["seed"]))
            pd.DataFrame(rows).convert_dtypes().to_csv(self.path, index=False)

    def make(self, name, seed, config, overrides):
        """Run it, unless its row is there or another process is at it."""
        out = self.folder / f"{name}-seed{seed}"
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            with filelock.FileLock(f"{out}.lock", blocking=False):
                if not self.has(name, seed):
                    self.add(self._run(name, out, config, [*overrides, f"seed={seed}"]))
        except filelock.Timeout:
            return

    def _run(self, name, out, config, overrides):
        # Processor time, unlike the clock, does not count the other work on a shared machine.
        spent = Path(f"{out}.cpu")
        zero = sum(os.times()[:4]) - (float(spent.read_text()) if spent.exists() else 0)
        try:
            if RunFolder(out).exists():
                lightning_ga.resume(out)
            else:
                lightning_ga.evolve(config=config, overrides=overrides, out=out)
        finally:
            spent.write_text(str(sum(os.times()[:4]) - zero))
        row = run_row(name, RunFolder(out))
        hardware = torch.cuda.get_device_name() if torch.cuda.is_available() else platform.machine()
        row |= self.columns(RunHistory(RunFolder(out)))
        return row | {
            "seconds": round(row["seconds"], 1),
            "core_seconds": round(float(spent.read_text())),
            "hardware": hardware,
            "precision": RunFolder(out).manifest()["settings"]["trainer"]["precision"],
        }


def experiments(help, folder):
    """A command with a part for each table. A part is given its rows, the number of seeds and the overrides."""

    @click.group(help=help)
    @click.option("--results", type=Path, default=RESULTS, help="Name a new folder to repeat every run.")
    @click.option("--out", type=Path, default=f"mlruns/{folder}", show_default=True)
    @click.option("--seeds", default=5, show_default=True)
    @click.option("--set", "overrides", multiple=True, help="For every run, as in executor.workers=1.")
    @click.pass_context
    def main(context, results, out, seeds, overrides):
        results.mkdir(exist_ok=True)
        name = context.invoked_subcommand
        context.obj = Rows(results / f"{name}.csv", out / name), seeds, overrides

    return main
