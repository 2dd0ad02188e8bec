import pytest
import torch

from tests import modules as m
from tests.support import evolve

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


class OnGpu(m.Classifier):
    def loss(self, batch):
        assert batch[0].is_cuda
        return super().loss(batch)


@pytest.mark.parametrize("executor", ["serial", "auto", "stacked"])
def test_the_gpu_gives_the_cpus_individuals(executor):
    expected = evolve(m.Classifier, m.Points).individuals
    run = evolve(OnGpu, m.Points, trainer={"accelerator": "auto"}, executor={"name": executor})
    assert run.individuals.fitness.tolist() == pytest.approx(expected.fitness.tolist(), rel=1e-3)
    assert all(each.is_cpu for each in torch.load(run.best_checkpoint, weights_only=True)["state_dict"].values())


@pytest.mark.parametrize("executor", ["serial", "stacked"])
def test_the_host_does_not_wait_for_the_gpu_between_steps(executor):
    class Strict(OnGpu):
        def training_step(self, batch, batch_idx):
            torch.cuda.set_sync_debug_mode("error" if 3 <= batch_idx < 7 else "default")
            return self.loss(batch)

    try:
        run = evolve(Strict, m.Points, trainer={"accelerator": "gpu"}, executor={"name": executor})
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert set(run.individuals.steps) == {8}
