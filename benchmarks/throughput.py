"""Times lightning-ga, a plain Lightning loop and Ray Tune PBT on the same work, beside the machine's limit.

An individual is φ steps at batch 32 on MNIST, then a scoring of the training and the test images.
"""

import csv
import json
import os
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import loopback
import plain
import torch
from torch.utils.flop_counter import FlopCounterMode

from lightning_ga import zoo

HERE = Path(__file__).parent.absolute()
# On all of MNIST, scoring alone would take ResNet-18 minutes for each individual.
IMAGES = {"resnet18": 6_000}
CHILDREN = 7  # As in a generation of S1. An odd number, so two workers do not come out even.
FROM_PYTHON = (
    "import sys, lightning_ga, plain; name, root, out, *overrides = sys.argv[1:]; "
    "lightning_ga.evolve(plain.MODELS[name], plain.TorchvisionMNIST(root), config='S1.yaml', "
    "overrides=overrides, out=out)"
)


def write_mnist(root, count):
    """The first `count` training images and a sixth as many test images, in torchvision's layout."""
    (raw := root / "MNIST/raw").mkdir(parents=True, exist_ok=True)
    for split, (images, labels), size in zip(("train", "t10k"), zoo.MNIST().read(), (count, count // 6), strict=True):
        for kind, values in (("images-idx3", images[:size, 0] * 256), ("labels-idx1", labels[:size])):
            header = struct.pack(f">{1 + values.dim()}I", 0x800 + values.dim(), *values.shape)
            (raw / f"{split}-{kind}-ubyte").write_bytes(header + values.byte().numpy().tobytes())


def matrix_product_limit():
    """The best rate of a large float32 matrix product on all cores, or on the GPU, in operations a second."""
    size, device = (8192, "cuda") if torch.cuda.is_available() else (2048, "cpu")
    matrix, times = torch.randn(size, size, device=device), []
    for _ in range(10):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        times.append(time.perf_counter() - started)
    return 2 * size**3 / min(times)


def operations(name, phi, count):
    model, batch = plain.MODELS[name](), (torch.rand(32, 1, 28, 28), torch.zeros(32, dtype=torch.long))
    with FlopCounterMode(display=False) as forward:
        loss = model.training_step(batch)
    with FlopCounterMode(display=False) as backward:
        loss.backward()
    return (
        phi * (forward.get_total_flops() + backward.get_total_flops()) + count * 7 / 6 / 32 * forward.get_total_flops()
    )


def last_number(done):
    if done.returncode:
        sys.exit(done.stderr)
    return float(done.stdout.split()[-1])


def ours(interface, name, root, overrides):
    """Seconds for each individual that trained to the end, and the seconds spent starting and finishing."""
    with tempfile.TemporaryDirectory() as folder:
        if interface == "cli":
            model = plain.MODELS[name]
            overrides = [*overrides, f"model={model.__module__}.{model.__name__}", f"data.init_args.root={root}"]
            command = [
                "-m",
                "lightning_ga",
                "fit",
                "-c",
                "S1.yaml",
                "--out",
                "run",
                *(f"--set={each}" for each in overrides),
            ]
        else:
            command = ["-c", FROM_PYTHON, name, root, "run", *overrides]
        started = time.perf_counter()
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(HERE), str(HERE.parent)])}
        done = subprocess.run([sys.executable, *command], cwd=folder, env=environment, capture_output=True, text=True)
        wall = time.perf_counter() - started
        if done.returncode:
            sys.exit(done.stderr)
        seconds = json.loads(Path(folder, "run/result.json").read_text())["seconds"]
        rows = csv.DictReader(Path(folder, "run/individuals.csv").read_text().splitlines())
        return seconds / sum(row["status"] == "ok" for row in rows), wall - seconds


@click.command(help=__doc__)
@click.option("--model", "models", multiple=True, default=list(plain.MODELS), type=click.Choice(list(plain.MODELS)))
@click.option("--phi", "phis", multiple=True, default=[25, 255, 1600], type=int)
@click.option("--precision", default="32-true")
@click.option("--children", default=CHILDREN, help="Individuals in lightning-ga's first generation.")
@click.option("--pbt/--no-pbt", default=True)
@click.option("--tracking/--no-tracking", default=not torch.cuda.is_available())
def main(models, phis, precision, children, pbt, tracking):
    limit = matrix_product_limit()
    print(f"Matrix products: {limit / 1e9:.0f} GFLOP/s. Seconds for each individual (times the plain loop's speed):\n")
    print(
        "| Model | φ | Plain loop | Ray Tune PBT | CLI, zoo data | Python, user's DataLoader "
        "| Limit | Start and finish |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name in models:
        with tempfile.TemporaryDirectory() as root:
            write_mnist(Path(root), count := IMAGES.get(name, 60_000))
            for phi in phis:
                arguments, captured = (
                    [name, root, str(phi), precision],
                    {"capture_output": True, "text": True, "cwd": HERE},
                )
                base = last_number(subprocess.run([sys.executable, "plain.py", *arguments], **captured))
                rounds = max(1, min(3, round(20 / base)))
                rival = pbt and last_number(loopback.run([sys.executable, "pbt.py", *arguments, rounds], **captured))
                overrides = [
                    f"method={{population: {children}, elite: 1, phi: {phi}}}",
                    f"stop={{generations: {rounds}, target: null}}",
                    f"trainer.precision={precision}",
                    f"tracking={tracking}",
                ]
                (cli, cli_rest), (python, python_rest) = (
                    ours(each, name, root, overrides) for each in ("cli", "python")
                )
                cells = [f"{each:.2f} ({base / each:.2f}×)" if each else "" for each in (rival, cli, python)]
                least = operations(name, phi, count) / limit
                row = name, phi, f"{base:.2f}", *cells, f"{least:.2f}", f"{cli_rest:.0f}, {python_rest:.0f}"
                print("|", " | ".join(map(str, row)), "|", flush=True)


if __name__ == "__main__":
    main()
