"""Times a line's pause and resumption: the median of twenty fine-tunes of one step each, without scoring."""

import statistics
import time
from contextlib import closing

from lightning_ga.config.schema import Config
from lightning_ga.core.records import Tuning
from lightning_ga.core.work import Job
from lightning_ga.worker.worker import Worker

CASES = {
    "An MLP on the digits": ({"class_path": "MLP", "init_args": {"inputs": 64, "hidden": [64]}}, "Digits"),
    "LeNet4 on MNIST": ("LeNet4", {"class_path": "MNIST", "init_args": {"val_size": 500}}),
}

for name, (model, data) in CASES.items():
    settings = {"optimizer": "Adam", "trainer": {"accelerator": "cpu"}, "executor": {"name": "serial", "threads": 1}}
    config = Config.model_validate({"model": model, "data": data, **settings})
    with closing(Worker()) as worker:
        worker.open(config.worker_config(), 0, None)
        weights, carry, seconds = None, {}, []
        for id in range(21):
            started = time.perf_counter()
            outcome = worker.train(Job(id, id, 1, weights, 0, tuning=Tuning("line"), carry=carry), print)
            seconds.append(time.perf_counter() - started)
            weights, carry = outcome.weights, outcome.carry
    print(f"{name}: {1000 * statistics.median(seconds[1:]):.0f} ms")
