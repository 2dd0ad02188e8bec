"""Whole runs on a GPU. tests/worker/replay has the single fine-tunes."""

import signal

import pytest
import torch
from click.testing import CliRunner

import lightning_ga
from lightning_ga.cli import main
from lightning_ga.core.process import reusing_processes
from tests import modules as m
from tests.support import driver, entries, evolve, results, small, stop, wait_for, write_config

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


class OnGpu(m.Classifier):
    def loss(self, batch):
        assert batch[0].is_cuda
        return super().loss(batch)


@pytest.mark.parametrize("executor", ["serial", "replayed"])
def test_the_gpu_gives_the_cpus_individuals(executor):
    expected = evolve(m.Classifier, m.Points).individuals
    run = evolve(OnGpu, m.Points, trainer={"accelerator": "auto"}, executor={"name": executor})
    assert run.individuals.fitness.tolist() == pytest.approx(expected.fitness.tolist(), rel=1e-3)
    assert all(each.is_cpu for each in torch.load(run.best_checkpoint, weights_only=True)["state_dict"].values())


def test_the_host_does_not_wait_for_the_gpu_between_steps():
    class Strict(OnGpu):
        def training_step(self, batch, batch_idx):
            torch.cuda.set_sync_debug_mode("error" if 3 <= batch_idx < 7 else "default")
            return self.loss(batch)

    try:
        run = evolve(Strict, m.Points, trainer={"accelerator": "gpu"})
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert set(run.individuals.steps) == {8}


class Indexing(m.Classifier):
    def training_step(self, batch, batch_idx):
        return self.loss(batch) / (1 + batch_idx)


def test_auto_replays_or_else_trains_one_by_one():
    settings = small(trainer={"accelerator": "gpu"}, executor={"name": "auto", "stack": 4})
    surveys = [lightning_ga.check(each, m.Points, **settings) for each in (m.Classifier, Indexing, m.TwoOptimizers)]
    assert [bool(each.replaying) for each in surveys] == [True, False, False]


def test_check_says_why_steps_are_not_replayed():
    config = write_config(
        model="tests.modules.TwoOptimizers",
        data="tests.modules.Points",
        trainer={"accelerator": "gpu"},
        executor={"name": "auto"},
    )
    output = CliRunner().invoke(main, ["check", "--config", config]).output
    assert "Replayed steps: no, because it optimises manually" in output


def test_a_killed_run_resumes_to_the_same_bits():
    experiment = {
        "model": "tests.modules.ConvNet",
        "data": "tests.modules.Points",
        "fitness": {"metric": "val_loss", "split": "val"},
        "method": {"name": "recommended", "population": 6, "phi": 300},
        "stop": {"generations": 8},
        "trainer": {"accelerator": "gpu", "deterministic": True},
        "executor": {"name": "replayed"},
    }
    with driver(**experiment) as process, reusing_processes():
        wait_for(lambda: entries("run") >= 3)
        assert stop(process, signal.SIGKILL) == -signal.SIGKILL
        assert entries("run") < 8
        lightning_ga.resume("run", executor={"stack": 2}, progress=False)
        evolve(**experiment, out="whole")
    assert results("run") == results("whole")
