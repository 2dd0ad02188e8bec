"""Ways to start small runs and to look into them."""

import copy
import gzip
import os
import socket
import struct
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import lightning as L
import numpy as np
import pandas as pd
import psutil
import torch

import lightning_ga

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "lightning_ga"]
SMALL = {
    "method": {"name": "weight_ga", "population": 4, "elite": 1, "phi": 8},
    "stop": {"generations": 3, "target": None},
    "trainer": {"accelerator": "cpu"},
    "executor": {"name": "serial", "threads": 1},
    "tracking": {"enabled": False},
}
DIGITS = {
    "model": {"class_path": "lightning_ga.zoo.MLP", "init_args": {"inputs": 64, "hidden": [16]}},
    "data": {"class_path": "lightning_ga.zoo.Digits"},
    "fitness": {"metric": "error", "split": "train"},
}


def small(**settings):
    """Settings for a quick serial run. Each section given is merged into the default one."""
    merged = {**SMALL, **settings}
    for key, value in settings.items():
        if key in SMALL and isinstance(value, dict) and not (key == "method" and {"class_path", "name"} & set(value)):
            merged[key] = {**SMALL[key], **value}
    return merged


def evolve(model=None, data=None, **settings):
    return lightning_ga.evolve(model, data, progress=False, **small(**(settings if model else DIGITS | settings)))


def evaluated(worker, jobs):
    """Each job's outcome and its score, in the order of the jobs."""
    outcomes = {each.id: each for each in worker.evaluate(jobs, {job.id for job in jobs}, lambda steps: None)}
    return [(outcomes[job.id], outcomes[job.id].score) for job in jobs]


def write_config(path="run.yaml", **settings):
    from lightning_ga.config.yaml_text import dump

    Path(path).write_text(dump(small(**DIGITS | settings)), encoding="utf-8")
    return str(path)


def cli(*args, **options):
    return subprocess.run([*COMMAND, *map(str, args)], capture_output=True, text=True, timeout=300, **options)


def results(folder):
    """What must repeat exactly: every column but the time, and the best weights."""
    table = pd.read_csv(Path(folder, "individuals.csv"), dtype=str).drop(columns="seconds").to_csv()
    weights = torch.load(Path(folder, "best.ckpt"), weights_only=True)["state_dict"]
    return table, {key: value.numpy().tobytes() for key, value in weights.items()}


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def entries(folder):
    path = Path(folder, "history.jsonl")
    return path.read_bytes().count(b"\n") if path.exists() else 0


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def driver(**settings):
    command = [*COMMAND, "fit", "--config", write_config(**settings), "--out", "run"]
    with Path("driver.log").open("w") as log:
        process = psutil.Popen(command, stderr=log, start_new_session=True)
    try:
        yield process
    finally:
        if process.poll() is None:
            process.kill()
        process.wait()


def stop(process, number):
    """Signal the driver as a terminal or a scheduler would, and see that nothing outlives it."""
    family = process.children(recursive=True)
    os.killpg(process.pid, number)
    status = process.wait(30)
    wait_for(lambda: all(map(is_gone, family)), 10)
    return status


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def write_idx(folder, train=64, test=16, gzipped=True):
    """A miniature MNIST of random pixels. Returns the training images."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    for split, count in (("t10k", test), ("train", train)):
        images = rng.integers(256, size=(count, 28, 28), dtype=np.uint8)
        labels = rng.integers(10, size=count, dtype=np.uint8)
        for name, array in ((f"{split}-images-idx3-ubyte", images), (f"{split}-labels-idx1-ubyte", labels)):
            content = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()
            (folder / (name + ".gz" * gzipped)).write_bytes(gzip.compress(content) if gzipped else content)
    return images


@dataclass
class Seen:
    """What happened in one fine-tune."""

    start: dict = field(default_factory=dict)
    end: dict = field(default_factory=dict)
    batches: list = field(default_factory=list)
    rates: list = field(default_factory=list)
    settings: list = field(default_factory=list)
    """The first parameter group as each optimizer step found it."""
    modes: dict = field(default_factory=dict)
    updates: int = 0


class Spy(lightning_ga.Callback):
    """Watches a serial run from inside Lightning. `fits` maps each individual's id to what was seen."""

    latest: ClassVar[list] = [Seen()]

    def __init__(self, package=L.pytorch):
        self.fits = {}
        self.watcher = package.callbacks.LambdaCallback(
            on_train_start=_on_train_start,
            on_train_batch_start=_on_batch,
            on_train_batch_end=_ended,
            on_train_end=_ended,
        )

    def settings(self, **trainer):
        return {"callbacks": [self], "trainer": {"callbacks": [self.watcher], **trainer}}

    def on_individual(self, record):
        self.fits[record.id], Spy.latest[0] = Spy.latest[0], Seen()


def _on_train_start(trainer, module):
    Spy.latest[0] = Seen()
    for optimizer in trainer.optimizers[:1]:
        optimizer.register_step_pre_hook(_before_step)


def _before_step(optimizer, *_):
    Spy.latest[0].settings.append({**optimizer.param_groups[0], "params": None})
    Spy.latest[0].updates += 1


def _on_batch(trainer, module, batch, index):
    (seen,) = Spy.latest
    if not seen.batches and not any(map(torch.nn.parameter.is_lazy, module.parameters())):
        seen.start = copy.deepcopy(module.state_dict())
        seen.modes = {name: each.training for name, each in module.named_modules()}
    seen.batches.append(copy.deepcopy(batch))
    seen.rates.append(trainer.optimizers[0].param_groups[0].get("lr") if trainer.optimizers[0].param_groups else None)


def _ended(trainer, module, *_):
    if not any(map(torch.nn.parameter.is_lazy, module.parameters())):
        Spy.latest[0].end = copy.deepcopy(module.state_dict())
