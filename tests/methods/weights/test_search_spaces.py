"""The genes that Optuna's users write: shapes, choices, conditions, and settings that fail."""

import os
import signal
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.random import default_rng
from torch.utils.data import DataLoader, TensorDataset

from lightning_ga import InputError, RunError
from lightning_ga.core.records import Tuning
from lightning_ga.methods import WeightGA
from lightning_ga.methods.genes import cross_genes, draw_genes, inherit_genes
from tests import modules as m
from tests.support import Spy, evolve
from tests.worker.replay.lanes import jobs_for, worker_for

DEFAULT, PAPER = {"name": "recommended", "phi": 8, "population": 4}, {"name": "weight_ga", "population": 5, "phi": 8}
BOTH = pytest.mark.parametrize("method", [DEFAULT, PAPER | {"mutation_rate": 1}], ids=["default", "paper"])
CONDITIONAL = {
    "optimizer.momentum": {"uniform": [0.1, 0.9], "when": {"model.optimizer": "SGD"}},
    "optimizer.beta1": {"uniform": [0.5, 0.9], "when": {"model.optimizer": ["Adam", "AdamW"]}},
    "model.optimizer": {"choice": ["SGD", "Adam", "AdamW"]},
}


class Choosing(m.Classifier):
    def __init__(self, optimizer: str = "Adam"):
        super().__init__()
        self.kind = optimizer

    def configure_optimizers(self):
        return getattr(torch.optim, self.kind)(self.parameters(), 0.01)


@BOTH
@pytest.mark.parametrize("executor", ["serial", "replayed"])
def test_a_gene_may_change_shapes_and_weights_pass_only_where_they_fit(method, executor):
    genes = {"model.width": {"choice": [4, 20]}, "model.gain": {"uniform": [1, 2]}}
    run = evolve(m.Gained, m.Points, method=method | {"genes": genes}, executor={"name": executor, "workers": 1})
    table = run.individuals
    widths = table["model.width"].fillna(12)
    assert set(table.status) == {"ok"} and {4, 20} <= set(widths)
    for parent in (table.parent_a.dropna(), table.parent_b.dropna()):
        assert widths[parent.index].tolist() == widths[parent.tolist()].tolist()
    assert run.best_module.width == widths[run.result["best"]["id"]]
    assert run.best_module.loss(m.examples(70, 1)).item() == pytest.approx(run.result["best"]["fitness"], rel=1e-5)


@BOTH
def test_a_conditional_gene_exists_only_under_its_choice_and_enqueued_settings_are_founders(method):
    spy, first = Spy(), {"model.optimizer": "SGD", "optimizer.momentum": 0.95}
    table = evolve(
        Choosing, m.Points, method=method | {"genes": CONDITIONAL, "enqueue": [first]}, **spy.settings()
    ).individuals
    assert table["optimizer.momentum"].notna().equals(table["model.optimizer"] == "SGD")
    (id,) = table.id[(table["optimizer.momentum"] == 0.95) & (table.generation == 0)]
    assert spy.fits[id].settings[0]["momentum"] == 0.95


@given(st.integers(0, 2**32))
def test_any_child_has_exactly_the_genes_whose_conditions_hold(seed):
    pool, rng = WeightGA(genes=CONDITIONAL).genes, default_rng(seed)
    parents = draw_genes(pool, 2, rng)
    for genes in (
        *parents,
        inherit_genes(pool, cross_genes(*parents, rng), 1, rng, parents[1], ["model.optimizer"][: seed % 2]),
    ):
        assert set(genes) == {
            "model.optimizer",
            "optimizer.momentum" if genes["model.optimizer"] == "SGD" else "optimizer.beta1",
        }


def test_a_gene_that_the_users_own_line_takes_on_changes_its_module():
    with worker_for(m.Gained, executor="serial") as (opened, _):
        (job,) = jobs_for(opened, [3], tuning=Tuning("line"))
        parent = opened.train(job, print)
        child = replace(job, weights=parent.weights, carry=parent.carry, genes={"model.gain": 0.0})
        trained = opened.train(child, print)
    assert not trained.carry["attributes"]


def test_children_mostly_keep_a_choice():
    pool, rng = WeightGA(genes=CONDITIONAL).genes, default_rng(0)
    children = [inherit_genes(pool, {"model.optimizer": "SGD"}, 1, rng, {}, ()) for _ in range(500)]
    assert 0.85 < sum(each["model.optimizer"] == "SGD" for each in children) / 500 < 0.95


@pytest.mark.parametrize(
    ("enqueue", "message"),
    [({"model.optimiser": "SGD"}, "Did you mean 'model.optimizer'"), ({"model.optimizer": 3}, "no value")],
)
def test_enqueued_settings_are_checked(enqueue, message):
    with pytest.raises(InputError, match=message):
        evolve(Choosing, m.Points, method=DEFAULT | {"genes": CONDITIONAL, "enqueue": enqueue})


def test_a_gene_may_steer_one_optimizer_among_several():
    spy, method = Spy(), PAPER | {"genes": {"optimizer.1.lr_factor": {"choice": [0]}}}
    evolve(m.TwoOptimizers, m.Points, method=method, stop={"generations": 1}, **spy.settings())
    fit = spy.fits[0]
    assert [torch.equal(fit.start[key], fit.end[key]) for key in ("net.0.weight", "net.2.weight")] == [False, True]


class Scaled(m.Points):
    def __init__(self, scale: float = 1.0, held_out: int = 70, count: int = 192):
        super().__init__()
        self.scale, self.held_out, self.count = scale, held_out, count

    def wrap(self, x, y):
        return TensorDataset(self.scale * x, y)

    def train_dataloader(self):
        return DataLoader(TensorDataset(*self.sets[0][: self.count]), 16, shuffle=True)

    def val_dataloader(self):
        return DataLoader(TensorDataset(*self.sets[1][: self.held_out]), 32)


def test_a_data_gene_that_changes_the_inputs_applies_to_scoring_and_stays_with_its_weights():
    genes = {"data.scale": {"choice": [0.1, 3]}, "data.count": {"integer": [100, 192]}}
    run = evolve(m.Classifier, Scaled, method=PAPER | {"genes": genes}, executor={"name": "auto", "workers": 1})
    best, table, (x, y) = run.result["best"], run.individuals, m.examples(70, 1)
    assert run.best_module.loss((best["genes"]["data.scale"] * x, y)).item() == pytest.approx(best["fitness"], rel=1e-5)
    parents = table.parent_a.dropna()
    assert table["data.scale"][parents.index].tolist() == table["data.scale"][parents.tolist()].tolist()
    assert table["data.count"].nunique() > 5


def test_a_gene_that_moves_the_split_is_refused():
    with pytest.raises(InputError, match="changes the number of validation examples"):
        evolve(m.Classifier, Scaled, method=PAPER | {"genes": {"data.held_out": {"integer": [30, 70]}}})


class Brittle(m.Classifier):
    def __init__(self, size: float = 0.0, how: str = "raises"):
        super().__init__()
        self.size, self.how = size, how

    def loss(self, batch):
        if 0.4 < self.size < 0.6 and self.training == (self.how != "in scoring"):
            if self.how == "dies":
                os.kill(os.getpid(), signal.SIGKILL)
            raise torch.OutOfMemoryError("out of memory\nand much advice")
        return super().loss(batch) * (1 + self.size * self.training)


@pytest.mark.parametrize(
    ("how", "executor", "reason"),
    [
        ("raises", "serial", "OutOfMemoryError: out of memory"),
        ("raises", "replayed", "OutOfMemoryError: out of memory"),
        ("in scoring", "processes", "OutOfMemoryError: out of memory"),
        ("dies", "auto", "its worker died 1 times (killed by signal 9)"),
    ],
)
def test_settings_that_fail_make_a_failed_individual_and_the_run_goes_on(how, executor, reason, monkeypatch):
    monkeypatch.setattr("lightning_ga.executors.pool.ATTEMPTS", 1)
    model = {"class_path": f"{__name__}.Brittle", "init_args": {"how": how}}
    method = PAPER | {"genes": {"model.size": {"uniform": [0, 1]}}, "gene_mutation_rate": 0}
    run = evolve(model, m.Points, method=method, executor={"name": executor, "workers": 1}, stop={"generations": 2})
    table = run.individuals
    assert table.status.eq("failed").equals(table["model.size"].between(0.4, 0.6))
    assert (set(table.failure.dropna()), run.result["stop_reason"]) == ({reason}, "generations")


def test_a_run_ends_with_the_reason_if_all_fail():
    method = PAPER | {"genes": {"model.size": {"uniform": [0.4, 0.6]}}}
    with pytest.raises(RunError, match="The first failed with OutOfMemoryError"):
        evolve(Brittle, m.Points, method=method)
