"""Runs the GPU tests, then times S1 and the default method beside a plain Trainer.fit. Tracking is off.

python benchmarks/gpu.py [PART]...
"""

import json
import logging
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import click
import gpu_tasks as tasks
import lightning as L
import torch
from plain import QUIET, ResNet18

import lightning_ga
from lightning_ga import zoo
from lightning_ga.core.process import reusing_processes

LINES = 16
# The model, the data, and how many generations to time.
CASES = {
    "lenet4": (zoo.LeNet4, zoo.MNIST, 6),
    "mlp": (tasks.MLP, zoo.MNIST, 12),
    "gru": (tasks.GRU, zoo.MNIST, 8),
    "resnet18": (ResNet18, zoo.MNIST, 2),
    "transformer": (tasks.Transformer, zoo.MNIST, 3),
    "loader": (zoo.LeNet4, tasks.Pictures, 2),
}


class Stopwatch(L.Callback):
    """Times two seconds of steps after a warm-up, so that neither start-up nor validation slows the plain fit."""

    WARM_UP = 30

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == self.WARM_UP:
            torch.cuda.synchronize()
            self.started = time.perf_counter()
        elif trainer.global_step > self.WARM_UP and time.perf_counter() - self.started > 2:
            torch.cuda.synchronize()
            self.rate = (trainer.global_step - self.WARM_UP) / (time.perf_counter() - self.started)
            trainer.should_stop = True


def plain_rate(model, data):
    trainer = L.Trainer(
        accelerator="gpu", devices=1, max_epochs=-1, limit_val_batches=0, callbacks=[watch := Stopwatch()], **QUIET
    )
    trainer.fit(model(), data())
    return watch.rate


def default_method(name):
    model, data, generations = CASES[name]
    plain = plain_rate(model, data)
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        run = lightning_ga.evolve(
            model,
            data,
            method={"population": LINES},
            stop={"generations": generations},
            trainer={"accelerator": "gpu", "devices": 1},
            tracking=False,
            progress=False,
            out=folder,
        )
        result, wall = run.result, time.perf_counter() - started
        first, *_, last = (
            json.loads(line) for line in Path(folder, "history.jsonl").read_text().splitlines()[:generations]
        )
    whole = result["steps"] / result["seconds"]
    later = (last["steps"] - first["steps"]) / (last["seconds"] - first["seconds"])
    cells = (
        f"{generations} | {plain:,.0f} | {whole:,.0f} ({whole / plain:.0f}×) | {later:,.0f} ({later / plain:.0f}×) | "
        f"{wall - result['seconds']:.0f} | {result['best']['test_error']:.2%}"
    )
    print(f"| {name} | {cells} |", flush=True)


def s1(seed):
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        settings = ["tracking=false", "trainer.accelerator=gpu", "trainer.devices=1", f"seed={seed}"]
        command = ["fit", "--config", "S1.yaml", "--json", "--out", folder, *(f"--set={each}" for each in settings)]
        done = subprocess.run([sys.executable, "-m", "lightning_ga", *command], stdout=subprocess.PIPE, check=True)
    result, wall = json.loads(done.stdout), time.perf_counter() - started
    best, seconds = result["best"], result["seconds"]
    print(
        f"S1, seed {seed}: {seconds:.1f} s and {wall - seconds:.0f} s to start and finish, {result['generations']} "
        f"generations, {result['steps']:,} steps, δtrain {best['train_error']:.2%}, δtest {best['test_error']:.2%}",
        flush=True,
    )


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(["tests", "s1", *CASES]))
@click.option("--seed", "seeds", multiple=True, default=[0], help="A seed for S1. May be repeated.")
def main(parts, seeds):
    if not torch.cuda.is_available():
        raise click.ClickException("torch sees no CUDA GPU.")
    started, parts, status = time.perf_counter(), parts or ["tests", "s1", *CASES], 0
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Lightning {L.__version__}", flush=True)
    if "tests" in parts:
        tests = [
            "-m",
            "pytest",
            "-q",
            "-n6",
            "--dist=worksteal",
            "tests/test_gpu.py",
            "tests/worker/replay/test_graphs.py",
        ]
        status = subprocess.run([sys.executable, *tests], cwd=Path(__file__).parent.parent).returncode
    for seed in seeds if "s1" in parts else ():
        s1(seed)
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    if cases := [each for each in CASES if each in parts]:
        print("| Case | Generations | Plain fit | Whole run | After generation 0 | Start and finish, s | δtest |")
        print("|---|--:|--:|--:|--:|--:|--:|")
    with reusing_processes():
        for name in cases:
            default_method(name)
    print(f"All in {time.perf_counter() - started:.0f} s.")
    sys.exit(status)


if __name__ == "__main__":
    main()
