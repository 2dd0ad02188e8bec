"""A gene's value, and what is inherited, really reach the optimizer, the model and the data."""

import copy

import pytest
import torch
from torch import nn

import lightning_ga
from lightning_ga import InputError
from tests import modules as m
from tests.support import Spy, evolve, small

RATE = {"optimizer.lr": {"log": [0.001, 0.1]}}


def spied(model=m.Classifier, data=m.Points, **settings):
    spy = Spy()
    run = evolve(model, data, **settings, **spy.settings())
    return run, run.individuals.set_index("id"), spy.fits


class Decaying(m.Classifier):
    def __init__(self, lr: float = 0.1, gamma: float = 0.9, kind: str = "ExponentialLR", interval: str = "step"):
        super().__init__(lr)
        self.gamma, self.kind, self.interval = gamma, kind, interval

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), self.lr, momentum=0.5)
        schedulers = torch.optim.lr_scheduler
        scheduler = {
            "ExponentialLR": lambda: schedulers.ExponentialLR(optimizer, self.gamma),
            "LambdaLR": lambda: schedulers.LambdaLR(optimizer, lambda step: self.gamma**step),
            "OneCycleLR": lambda: schedulers.OneCycleLR(optimizer, self.lr, self.trainer.estimated_stepping_batches),
        }[self.kind]()
        return [optimizer], [{"scheduler": scheduler, "interval": self.interval}]


def decaying(**arguments):
    return {"class_path": f"{__name__}.Decaying", "init_args": arguments}


def depth(table, id):
    return 0 if table.generation[id] == 0 else 1 + depth(table, table.parent_a[id])


@pytest.mark.parametrize("inherit", ["weights", "line"])
@pytest.mark.parametrize(
    ("gene", "kind"), [("optimizer.lr", "ExponentialLR"), ("model.lr", "ExponentialLR"), ("model.lr", "LambdaLR")]
)
def test_a_mutated_rate_wins_over_whatever_is_inherited(inherit, gene, kind):
    genes = {gene: {"log": [0.001, 0.1]}, "optimizer.momentum": {"uniform": [0.1, 0.8]}}
    _, table, fits = spied(decaying(kind=kind), method={"genes": genes, "inherit": inherit, "population": 2})
    assert table[gene].nunique() > 2
    for id, fit in fits.items():
        start = 8 * depth(table, id) * (inherit == "line")
        assert [each["lr"] for each in fit.settings] == pytest.approx(
            [table[gene][id] * 0.9 ** (start + step) for step in range(8)]
        )
        assert {each["momentum"] for each in fit.settings} == {table["optimizer.momentum"][id]}


def test_genes_hold_under_a_schedule_that_sets_them_itself():
    genes = RATE | {"optimizer.momentum": {"choice": [0.3]}}
    _, table, fits = spied(decaying(kind="OneCycleLR"), method={"genes": genes, "phi": 10})
    for id, fit in fits.items():
        assert max(each["lr"] for each in fit.settings) == pytest.approx(table["optimizer.lr"][id])
        assert {each["momentum"] for each in fit.settings} == {0.3}


def test_short_fine_tunes_add_up_to_the_epochs_of_an_inherited_schedule():
    method = {"inherit": "schedule", "population": 1, "elite": 0, "selection": "rank"}
    _, _, fits = spied(decaying(interval="epoch"), method=method, stop={"generations": 5})
    assert [fit.rates[0] for fit in fits.values()] == pytest.approx(
        [0.1 * 0.9 ** (8 * each // 12) for each in range(5)]
    )


def test_an_inherited_optimizer_goes_on_as_if_there_were_no_break():
    method = {"inherit": "optimizer", "population": 1, "elite": 0, "selection": "rank", "mutation_rate": 0}
    _, _, fits = spied(method=method)
    module = m.Classifier()
    module.load_state_dict(fits[0].start)
    optimizer = module.configure_optimizers()
    for batch in (batch for each in fits.values() for batch in each.batches):
        optimizer.zero_grad()
        module.loss(batch).backward()
        optimizer.step()
    torch.testing.assert_close(module.state_dict(), fits[2].end)


class Grouped(m.Classifier):
    seen = None

    def configure_optimizers(self):
        groups = [
            {"params": self.net[0].parameters(), "lr": 1e-4, "weight_decay": 0},
            {"params": self.net[2].parameters()},
        ]
        return torch.optim.AdamW(groups, 1e-3)

    def on_before_optimizer_step(self, optimizer):
        Grouped.seen = [(each["lr"], each["weight_decay"], each["betas"]) for each in optimizer.param_groups]


def test_parameter_groups_keep_their_differences():
    genes = {"optimizer": {"lr": {"choice": [0.05]}, "weight_decay": {"choice": [0.3]}, "beta2": {"choice": [0.8]}}}
    evolve(Grouped, m.Points, method={"genes": genes}, stop={"generations": 1})
    assert Grouped.seen == [(pytest.approx(0.005), 0, (0.9, 0.8)), (pytest.approx(0.05), 0.3, (0.9, 0.8))]


def test_model_and_data_genes_shape_training_and_the_winner():
    genes = {"model.init_args.gain": {"uniform": [2, 4]}, "data.noise": {"choice": [0, 1]}}
    run, table, fits = spied(m.Gained, m.Blurred, method={"genes": genes})
    clean = m.examples(192, 0)[0]
    for id, fit in fits.items():
        assert bool((clean == fit.batches[0][0][0]).all(1).any()) == (table["data.noise"][id] == 0)
    best = run.result["best"]
    for module in (run.best_module, m.Gained.load_from_checkpoint(run.best_checkpoint)):
        assert module.gain == best["genes"]["model.gain"] == table["model.gain"][best["id"]]
        assert module.loss(m.examples(70, 1)).item() == pytest.approx(best["fitness"], rel=1e-5)


@pytest.mark.parametrize(
    ("genes", "message"),
    [
        ({"optimizer.1.lr": {"log": [0.1, 1]}}, "the module has no optimizer 1"),
        ({"optimizer.lr": {"log": [0.1, 1], "when": {"model.gian": 1}}}, "'model.gian' is no gene with a choice"),
        ({"model.gain": {"choice": [1], "when": {"model.gain": 1}}}, "go round in a circle"),
        ({"model.gain": {"choice": [1]}, "data.noise": {"choice": [0], "when": {"model.gain": 2}}}, "not among"),
        ({"model.gian": {"uniform": [0, 1]}}, "Did you mean 'gain'"),
        ({"optimizer.momentum": {"uniform": [0, 1]}}, "optimizer.momentum: the optimizer has no such setting.*beta1"),
        ({"lr": {"log": [0.1, 1]}}, "named like optimizer.lr"),
        ({"optimizer.lr": {"log": [0, 1]}}, "greater than 0"),
        ({"optimizer.lr": {"uniform": [1, 0.1]}}, "above the upper"),
        ({"optimizer.lr": {"normal": [1, 2]}}, "Valid names: choice, integer, log, uniform"),
        ({"optimizer.lr": 0.1}, "expected a distribution"),
    ],
)
def test_a_gene_that_cannot_work_is_refused_before_training(genes, message):
    with pytest.raises(InputError, match=message):
        evolve(m.Gained, m.Blurred, method={"genes": genes})


def test_a_gene_without_effect_is_pointed_out():
    method, optimizer = {"genes": {"model.lr": {"log": [0.01, 1]}}}, {"class_path": "SGD"}
    info = lightning_ga.check(m.Classifier, m.Points, **small(method=method, optimizer=optimizer))
    assert any("model.lr made no difference" in each for each in info.notices)


class Normed(m.Classifier):
    def build(self):
        self.net = nn.Sequential(nn.Linear(16, 12), nn.BatchNorm1d(12, momentum=0.001), nn.ReLU(), nn.Linear(12, 3))


@pytest.mark.parametrize("method", [{"crossover": "average", "crossover_rate": 1, "phi": 0}, {"average": 1.0}])
def test_running_statistics_fit_averaged_weights(method):
    class Spying(lightning_ga.methods.WeightGA):
        def advance(self, population, context):
            population = super().advance(population, context)
            children.extend(each.weights for each in population.members[1:])
            return population

    children = []
    evolve(
        Normed,
        m.Points,
        method=Spying(population=3, elite=1, mutation_rate=0, **{"phi": 20} | method),
        stop={"generations": 2},
    )
    assert children
    for weights in children:
        (module := Normed()).load_state_dict(copy.deepcopy(weights))
        features = module.net[0](m.examples(192, 0)[0])
        torch.testing.assert_close(weights["net.1.running_mean"], features.mean(0), rtol=0, atol=0.06)
        torch.testing.assert_close(weights["net.1.running_var"], features.var(0), rtol=0.15, atol=0)


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ({"name": "recommended", "schedule": "constant"}, ["sets the learning rate itself"]),
        ({"name": "recommended"}, []),
        ({}, ["once an epoch"]),
    ],
)
def test_the_note_on_a_schedule_says_what_the_method_does_with_it(method, expected):
    notices = lightning_ga.check(decaying(interval="epoch"), m.Points, **small(method=method)).notices
    assert len(notices) == len(expected)
    assert all(part in notice for part, notice in zip(expected, notices, strict=True))
