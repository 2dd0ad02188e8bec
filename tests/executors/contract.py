"""What every executor must do. Ray's run of it is in a process of its own, hence plain functions."""

import pytest
import torch

import lightning_ga
from tests import modules as m
from tests.support import evolve, results, small

METHOD = {"name": "weight_ga", "population": 6, "elite": 2, "mutation_rate": 0.5, "phi": {"min": 3, "max": 30}}


class Fragile(m.Classifier):
    """Diverges in about one fine-tune in four, depending on its batches."""

    def training_step(self, batch, batch_idx):
        return self.loss(batch) * torch.where(batch[0][0, 0] > 2, torch.nan, 1.0)


def experiment(executor, out, **settings):
    return evolve(
        Fragile, m.NoisyPoints, method=METHOD, executor=executor, out=out, **{"stop": {"generations": 4}} | settings
    )


def check(executor, exact):
    """`exact` executors give the serial one's bits. The others give its individuals, within rounding."""
    expected = experiment({"name": "serial"}, "serial").individuals
    run = experiment(executor, "whole")
    table = run.individuals
    assert set(table.status) == {"ok", "diverged"}
    decisions = ["id", "parent_a", "parent_b", "operators", "phi", "status", "cuts", "mutated"]
    assert table[decisions].equals(expected[decisions])
    assert table.steps[table.status == "ok"].equals(
        expected.steps[expected.status == "ok"]
    )  # A lane notices NaN later.
    assert table.fitness.tolist() == pytest.approx(expected.fitness.tolist(), rel=1e-4, nan_ok=True)
    assert not exact or results("whole") == results("serial")

    module = Fragile.load_from_checkpoint(run.best_checkpoint, map_location="cpu")
    assert module.loss(m.examples(70, 1)).item() == pytest.approx(run.result["best"]["fitness"], rel=1e-5)

    # Cut within a generation by another number of workers, then finished here unless that rounds otherwise.
    budget = int(table[table.generation == 0].steps.sum()) + 1
    cut = experiment(executor | {"workers": 1}, "parts", stop={"generations": 4, "steps": budget}).result
    assert (cut["stop_reason"], cut["individuals"]) == ("steps", 7)
    lightning_ga.resume("parts", stop={"steps": None}, executor={"name": "serial"} if exact else {}, progress=False)
    assert results("parts") == results("whole")

    check_genes(executor, exact)
    check_graphs(executor)

    with pytest.raises(KeyError, match="the user's own mistake"):
        evolve(m.Faulty, m.Points, executor=executor | {"workers": 1})


def check_genes(executor, exact):
    """Every kind of gene changes training there just as it does here."""
    genes = {"optimizer.lr": {"log": [0.003, 0.1]}, "model.gain": {"choice": [2, 3]}, "data.noise": {"choice": [0, 1]}}
    method = {"population": 6, "elite": 2, "phi": 6, "genes": genes, "gene_mutation_rate": 0.3, "average": 0.5}
    here, there = (
        evolve(m.Gained, m.Blurred, method=method, executor=each, stop={"generations": 2}).individuals.fitness
        for each in ({"name": "serial"}, executor | {"workers": 1})
    )
    assert there.tolist() == (here.tolist() if exact else pytest.approx(here.tolist(), rel=1e-3))


def check_graphs(executor):
    """Two batches a generation, cut within the second."""
    settings = {"config": "neat", "method": {"name": "neat", "population": 300}, "progress": False}
    lightning_ga.evolve(**small(**settings), out="graphs here")
    lightning_ga.evolve(**small(**settings, executor=executor | {"workers": 1}, stop={"work": 150}), out="graphs there")
    lightning_ga.resume("graphs there", stop={"work": None}, executor={"name": "serial"}, progress=False)
    assert results("graphs there") == results("graphs here")
