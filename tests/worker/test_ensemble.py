"""The ensemble is what was scored, and is kept only if it beats the winner."""

import pytest
import torch
from torch.nn import functional as F

import lightning_ga
from tests import modules as m
from tests.support import evolve

APART = {"name": "recommended", "population": 6, "phi": 60, "copy_weights": False, "shared_ancestor": False}
APART |= {"genes": {"model.width": {"integer": [6, 9]}}}


class Overfitting(m.Gained):
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.1)


class Bypassing(Overfitting):
    """Its steps never call its own `forward`."""

    def loss(self, batch):
        return F.cross_entropy(self.net(batch[0]), batch[1])


@pytest.mark.parametrize(
    ("model", "executor"), [(Overfitting, "serial"), (Overfitting, "replayed"), (Bypassing, "replayed")]
)
def test_the_ensemble_has_the_fitness_and_the_error_that_the_result_gives(model, executor):
    run = evolve(model, m.Points, method=APART, executor={"name": executor, "workers": 1})
    summary, module, (x, y) = run.result["ensemble"], lightning_ga.load(run.folder).ensemble, m.examples(50, 2)
    assert summary["fitness"] < run.result["best"]["fitness"]
    assert len(summary["members"]) > 1 and sum(each["share"] for each in summary["members"]) == pytest.approx(1)
    assert isinstance(module, model) and not any(each.training for each in module.modules())
    assert module.loss(m.examples(70, 1)).item() == pytest.approx(summary["fitness"], rel=1e-5)
    assert (module(x).argmax(1) != y).double().mean().item() == pytest.approx(summary["test_error"])
    assert module.double()(x.double()).dtype == torch.float64


def test_there_is_none_unless_it_is_better_and_none_is_left_from_before():
    run = evolve(Overfitting, m.Points, method=APART)
    assert (run.folder / "ensemble.ckpt").exists()

    class Breaking(lightning_ga.Callback):
        def on_generation(self, generation):
            raise KeyError

    with pytest.raises(KeyError):
        lightning_ga.resume(run.folder, stop={"generations": 5}, callbacks=[Breaking()], progress=False)
    run = lightning_ga.load(run.folder)
    assert (run.ensemble, (run.folder / "ensemble.ckpt").exists()) == (None, False)
    alike = evolve(m.Classifier, m.Points, method={"name": "recommended", "phi": 4, "replaced": 0, "soup": 0})
    assert (alike.result["ensemble"], alike.ensemble) == (None, None)
