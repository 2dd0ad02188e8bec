"""Optuna and Ray Tune, each given so many seconds on all cores for a task. Prints the winner's row.

python benchmarks/rivals.py RIVAL TASK SEED SECONDS AVERAGED

All try the module's own settings first, and validate twelve times in a training's steps. Every network that was
validated is a candidate for the winner, as in lightning-ga. Only the processor time of their trials
counts against the seconds: start-up, Ray's own processes and all waiting are free.
"""

import copy
import inspect
import json
import math
import os
import sys
import tempfile
import time
from pathlib import Path

import joblib
import lightning as L
import plain_fit
import torch
from lightning.pytorch.callbacks import LambdaCallback, WeightAveraging
from tasks import TASKS

CORES, REPORTS, PBT_POPULATION = len(os.sched_getaffinity(0)), 12, 4


class Search:
    """What a rival's processes share, through a folder."""

    def __init__(self, task, seed, seconds, averaged, folder):
        self.task, self.seed, self.seconds, self.averaged, self.folder = task, seed, seconds, averaged, Path(folder)
        self.space = {name.rpartition(".")[2]: next(iter(each.items())) for name, each in task.genes.items()}
        defaults = inspect.signature(task.module).parameters
        self.own = {name: defaults[name].default for name in self.space}
        self.interval = task.steps // REPORTS

    def get_ready(self):
        plain_fit.be_quiet()
        torch.set_num_threads(1)
        self.loaders = self.task.loaders()
        if not (mark := self.folder / f"{os.getpid()}.clock").exists():
            self.task.module()
            mark.write_text(str(time.process_time()))

    def is_over(self):
        """Each process leaves the processor time that it has used in the size of a file, in milliseconds."""
        used = time.process_time() - float((self.folder / f"{os.getpid()}.clock").read_text())
        with (self.folder / f"{os.getpid()}.used").open("a") as file:
            file.truncate(int(1000 * used))
        return sum(each.stat().st_size for each in self.folder.glob("*.used")) > 1000 * CORES * self.seconds

    def keep(self, best):
        with (self.folder / "reports").open("a") as file:
            file.write(".")
        if best.loss < min((float(each.stem) for each in self.folder.glob("*.pt")), default=math.inf):
            torch.save(best.weights, self.folder / f"{best.loss!r}.pt")

    def trial(self, arguments, number, should_stop):
        def report(trainer, loss):
            self.keep(best)
            trainer.should_stop = should_stop(loss) or self.is_over()

        L.seed_everything(1000 * self.seed + number, verbose=False)
        best = plain_fit.Best(report)
        callbacks = [best, *[plain_fit.averaging(self.task.steps)] * self.averaged]
        often = {"val_check_interval": self.interval, "check_val_every_n_epoch": None}
        trainer = plain_fit.trainer(callbacks, max_epochs=self.task.epochs, **often)
        trainer.fit(self.task.module(**arguments), *self.loaders[:2])
        return best.loss

    def winner(self):
        path = min(self.folder.glob("*.pt"), key=lambda each: float(each.stem))
        row = {"steps": self.interval * (self.folder / "reports").stat().st_size, "val_loss": float(path.stem)}
        return row | plain_fit.tested(self.task, plain_fit.with_weights(self.task, torch.load(path)))


def optuna(search):
    """TPE with Hyperband, the pruner that Optuna's docs advise for it."""
    import optuna
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    def study(seed):
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        return optuna.create_study(
            study_name="search",
            storage=JournalStorage(JournalFileBackend(str(search.folder / "journal"))),
            load_if_exists=True,
            sampler=optuna.samplers.TPESampler(seed=seed),
            pruner=optuna.pruners.HyperbandPruner(max_resource=REPORTS),
        )

    def objective(trial):
        losses = []

        def is_pruned(loss):
            losses.append(loss)
            trial.report(loss, len(losses))
            return trial.should_prune()

        space = search.space.items()
        arguments = {name: trial.suggest_float(name, *bounds, log=kind == "log") for name, (kind, bounds) in space}
        loss = search.trial(arguments, trial.number, is_pruned)
        if len(losses) < REPORTS:
            raise optuna.TrialPruned
        return loss

    def work(seed):
        search.get_ready()
        study(seed).optimize(objective, callbacks=[lambda study, _: search.is_over() and study.stop()])

    study(0).enqueue_trial(search.own)
    joblib.Parallel(CORES)(joblib.delayed(work)(search.seed * CORES + each) for each in range(CORES))


def tune_with(search, trainable, make_scheduler, samples):
    import ray
    from ray import tune
    from ray.tune.search.basic_variant import BasicVariantGenerator

    class AtDeadline(tune.Stopper):
        is_over = False

        def __call__(self, trial, result):
            self.is_over |= result["is_over"]
            return self.is_over

        def stop_all(self):
            return self.is_over

    os.environ["PYTHONPATH"] = str(Path(__file__).parent)
    ray.init(address="local", include_dashboard=False, num_cpus=CORES, num_gpus=0, resources={"TPU": 0})
    L.seed_everything(search.seed)
    kinds = {"log": tune.loguniform, "uniform": tune.uniform}
    space = {name: kinds[kind](*bounds) for name, (kind, bounds) in search.space.items()}
    tune.Tuner(
        tune.with_resources(trainable, {"cpu": 1}),
        param_space=space,
        tune_config=tune.TuneConfig(
            metric="loss",
            mode="min",
            search_alg=BasicVariantGenerator(points_to_evaluate=[search.own], random_state=search.seed),
            scheduler=make_scheduler(tune.schedulers, space),
            num_samples=samples,
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(storage_path=str(search.folder / "ray"), verbose=0, stop=AtDeadline()),
    ).fit()


def asha(search):
    from ray import tune

    def train(config):
        search.get_ready()
        number = int(tune.get_context().get_trial_id()[-5:])
        search.trial(config, number, lambda loss: tune.report({"loss": loss, "is_over": search.is_over()}))

    tune_with(search, train, lambda kinds, _: kinds.ASHAScheduler(max_t=REPORTS, reduction_factor=3), -1)


def pbt(search):
    """PBT makes its own schedule, so the module has none. Averaging takes the mean over each interval."""
    from ray import tune

    class Mean(WeightAveraging):
        def should_update(self, step_idx=None, epoch_idx=None):
            return step_idx is not None and step_idx % max(4, search.interval // 50) == 0

    class Member(tune.Trainable):
        def setup(self, config):
            search.get_ready()
            self.reset_config(config)

        def reset_config(self, config):
            space = search.space.items()
            within = {name: min(max(config[name], low), high) for name, (_, (low, high)) in space}
            self.module, self.moments = search.task.module(**within, schedule=None), {}
            return True

        def step(self):
            last, best = {}, plain_fit.Best()

            def start(trainer, module):
                trainer.optimizers[0].load_state_dict(trainer.optimizers[0].state_dict() | {"state": self.moments})

            hooks = LambdaCallback(
                on_train_start=start,
                on_validation_start=lambda _, module: last.update(copy.deepcopy(module.state_dict())),
            )
            often = {"val_check_interval": search.interval, "check_val_every_n_epoch": None}
            callbacks = [hooks, best, *[Mean()] * search.averaged]
            (trainer := plain_fit.trainer(callbacks, max_steps=search.interval, **often)).fit(
                self.module, *search.loaders[:2]
            )
            self.module.load_state_dict(last)
            self.moments = trainer.optimizers[0].state_dict()["state"]
            search.keep(best)
            return {"loss": best.loss, "is_over": search.is_over()}

        def save_checkpoint(self, path):
            torch.save((self.module.state_dict(), self.moments), Path(path, "state.pt"))

        def load_checkpoint(self, path):
            weights, self.moments = torch.load(Path(path, "state.pt"))
            self.module.load_state_dict(weights)

    def scheduler(kinds, space):
        return kinds.PopulationBasedTraining("training_iteration", perturbation_interval=1, hyperparam_mutations=space)

    tune_with(search, Member, scheduler, PBT_POPULATION)


RIVALS = {"optuna": optuna, "asha": asha, "pbt": pbt}

if __name__ == "__main__":
    rival, name, seed, seconds, averaged = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        given = Search(TASKS[name], int(seed), float(seconds), averaged == "True", scratch)
        RIVALS[rival](given)
        print(json.dumps(given.winner()))
