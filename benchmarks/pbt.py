"""The plain loop's individuals under Ray Tune's Population Based Training, with one reused actor for each core."""

import os
import sys
import tempfile
import time
from pathlib import Path

import plain
import ray
import torch
from ray import tune
from ray.tune.schedulers import PopulationBasedTraining


class Individual(tune.Trainable):
    def setup(self, config):
        self.model = plain.MODELS[config["model"]]()
        self.data = plain.TorchvisionMNIST(config["root"])
        self.data.setup("fit")

    def step(self):
        self.model.hparams["lr"] = self.config["lr"]
        started = time.time()
        error = plain.individual(self.model, self.data, self.config["phi"], self.config["precision"])
        return {"error": error, "started": started, "ended": time.time()}

    def save_checkpoint(self, folder):
        torch.save(self.model.state_dict(), Path(folder, "model.pt"))

    def load_checkpoint(self, folder):
        self.model.load_state_dict(torch.load(Path(folder, "model.pt")))

    def reset_config(self, config):
        return True


def seconds_each(model, root, phi, precision, rounds):
    """Start-up is left out: the clock starts when the last actor begins its first individual."""
    cores, gpus = len(os.sched_getaffinity(0)), torch.cuda.device_count()
    ray.init(address="local", include_dashboard=False, num_cpus=cores, num_gpus=gpus, resources={"TPU": 0})
    scheduler = PopulationBasedTraining(
        "training_iteration", perturbation_interval=1, hyperparam_mutations={"lr": tune.uniform(0.05, 0.1)}
    )
    with tempfile.TemporaryDirectory() as storage:
        results = tune.Tuner(
            tune.with_resources(Individual, {"cpu": 1, "gpu": gpus / cores}),
            param_space={"model": model, "root": root, "phi": phi, "precision": precision},
            tune_config=tune.TuneConfig(
                metric="error", mode="min", scheduler=scheduler, num_samples=cores, reuse_actors=True
            ),
            run_config=tune.RunConfig(stop={"training_iteration": rounds}, storage_path=storage, verbose=0),
        ).fit()
        tables = [each.metrics_dataframe for each in results]
    started, ended = max(each.started.min() for each in tables), max(each.ended.max() for each in tables)
    return (ended - started) / sum(map(len, tables))


if __name__ == "__main__":
    model, root, phi, precision, rounds = sys.argv[1:]
    print(seconds_each(model, root, int(phi), precision, int(rounds)))
