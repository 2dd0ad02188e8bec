"""Checks that long and large runs stay bounded: memory, open files, checkpoint size and time."""

import contextlib
import functools
import tempfile
import threading
import time

import click
import plain
import psutil
import torch
from torch.utils.data import DataLoader, TensorDataset

import lightning_ga
from lightning_ga import zoo

MIB = 2**20
MLP = functools.partial(zoo.MLP, inputs=64, hidden=[64])


def evolve(model, data, **settings):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return lightning_ga.evolve(model, data, progress=False, executor="processes", **settings).generations


class Gauge(lightning_ga.Callback):
    def on_start(self, plan):
        self.checkpoint, self.count = plan.folder / "checkpoint.pt", 0
        print(
            "| Fine-tunes | Driver, MiB | Workers, MiB | Tracking, MiB | Open files | Checkpoint, KiB |\n|" + "--:|" * 6
        )

    def on_individual(self, record):
        self.count += 1
        if self.count in (100, 500, 1000, 1500, 2000):
            driver = psutil.Process()
            children = driver.children()
            kinds = [
                [driver],
                *([each for each in children if name in each.cmdline()[-1]] for name in ("Worker", "Mirror")),
            ]
            memory = [sum(each.memory_info().rss for each in kind) // MIB for kind in kinds]
            row = (
                self.count,
                *memory,
                sum(each.num_fds() for each in (driver, *children)),
                self.checkpoint.stat().st_size // 1024,
            )
            print("|", " | ".join(map(str, row)), "|", flush=True)


def long_run():
    evolve(MLP, zoo.Digits, method={"name": "weight_ga", "phi": 5}, stop={"steps": 5 * 2000}, callbacks=Gauge())


def populations():
    print("| Population | Seconds a generation | Milliseconds a child |\n|--:|--:|--:|")
    for size in (10, 30, 100):
        method = {"name": "weight_ga", "population": size, "elite": size * 3 // 10, "phi": 50}
        seconds = evolve(MLP, zoo.Digits, method=method, stop={"generations": 4}).seconds.diff().mean()
        print(f"| {size} | {seconds:.2f} | {1000 * seconds / (size * 0.7):.0f} |", flush=True)


class Peak(lightning_ga.Callback):
    """The most memory that the driver takes beyond what it had before there was a population."""

    def on_start(self, plan):
        self.before, self.most, self.running = psutil.Process().memory_info().rss, 0, True
        threading.Thread(target=self.watch, daemon=True).start()

    def watch(self):
        while self.running:
            self.most = max(self.most, psutil.Process().memory_info().rss - self.before)
            time.sleep(0.005)

    def on_end(self, result):
        self.running = False


def large_models():
    loader = DataLoader(TensorDataset(torch.rand(64, 1, 28, 28), torch.randint(10, (64,))), 32)
    settings = {"fitness": {"metric": "error", "split": "train"}, "stop": {"generations": 6, "target": None}}
    evolve(
        plain.ResNet18,
        loader,
        method={"name": "weight_ga", "phi": 1, "cull_above": None},
        callbacks=(peak := Peak()),
        **settings,
    )
    weights = 10 * sum(each.nbytes for each in plain.ResNet18().state_dict().values())
    print(
        f"Ten ResNet-18s weigh {weights // MIB} MiB. "
        f"The driver grew by {peak.most // MIB} MiB at most: {peak.most / weights:.2f} times that."
    )


PARTS = {each.__name__: each for each in (long_run, populations, large_models)}


@click.command(help=__doc__)
@click.argument("part", type=click.Choice(list(PARTS)))
def main(part):
    PARTS[part]()  # One at a time, so that none inherits another's memory.


if __name__ == "__main__":
    main()
