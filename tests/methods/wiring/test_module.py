"""Neuron graphs in real runs."""

from pathlib import Path

import lightning as L
import pytest
import torch
from mlflow import MlflowClient
from torch.utils.data import DataLoader, TensorDataset

import lightning_ga
from lightning_ga import InputError, zoo
from tests import modules as m
from tests.support import Spy, small


def evolve(config, **settings):
    settings = small(**settings)
    if settings["method"]["name"] == "weight_ga":
        del settings["method"]
    return lightning_ga.evolve(config=config, progress=False, **settings)


class Targets(m.Points):
    def wrap(self, x, y):
        return TensorDataset(x, x[:, :2])


@pytest.mark.parametrize(
    ("data", "metric"),
    [(m.Points, "error"), (m.Points, "sae"), (m.Points, "exponential"), (Targets, "prechelt"), (Targets, "val_loss")],
)
def test_a_batch_scores_a_graph_as_the_trainer_would(data, metric):
    settings = {"data": data, "fitness": {"metric": metric, "split": "val"}, "stop": {"error": None, "generations": 4}}
    run = evolve("neat", method={"name": "neat", "population": 20, "neuron_rate": 0.5}, **settings)
    hidden = int(run.individuals.hidden[run.result["best"]["id"]])
    model = {"class_path": "NeuronGraph", "init_args": {"hidden": hidden, "steepness": 4.9}}
    settings = small(**settings | {"stop": {"generations": 1}}, method={"population": 2, "phi": 0})
    again = lightning_ga.evolve(model, start_from=run.best_checkpoint, progress=False, **settings)
    alone, batched = (
        [each.result["best"][key] or 0 for key in ("fitness", "train_error", "test_error")] for each in (again, run)
    )
    assert batched == pytest.approx(alone, rel=1e-5)


@pytest.mark.figures
def test_neat_solves_xor_and_mlflow_gets_only_the_champions():
    run = evolve("neat", stop={"generations": 200}, tracking={"enabled": True})
    module = zoo.NeuronGraph.load_from_checkpoint(run.best_checkpoint)
    assert module(torch.tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]])).round().flatten().tolist() == [0, 1, 1, 0]
    assert torch.equal(module.weight, run.best_module.weight)
    assert {"network", "size", "size_against_error"} <= run.plots().keys()

    table = run.individuals
    assert len(table) == run.result["individuals"] > 1000
    best = table.loc[table.groupby("generation").fitness.idxmin()]
    champions = best.id[best.fitness < best.fitness.cummin().shift(fill_value=9)]
    client = MlflowClient(f"sqlite:///{Path('mlflow.db').absolute()}")
    children = client.search_runs([client.get_experiment_by_name("lightning-ga individuals").experiment_id])
    assert sorted(int(each.data.tags["individual"]) for each in children) == champions.tolist()


def fitted(module, steps):
    loader = zoo.Parity(3).train_dataloader()
    L.Trainer(max_steps=steps, barebones=True, limit_val_batches=0, accelerator="cpu").fit(module, loader)
    x, y = loader.dataset.tensors
    return x, y[:, None].float()


@pytest.mark.parametrize("annealing", [False, True])
def test_training_lowers_the_error_and_leaves_absent_links_at_zero(annealing):
    torch.manual_seed(0)
    module = zoo.NeuronGraph(3, 1, 2, annealing=annealing)
    module.links[:, 2] = False
    module.weight.data = 6 * module.weight.data * module.links
    before = zoo.NeuronGraph(3, 1, 2)
    before.load_state_dict(module.state_dict())
    x, y = fitted(module, 150)
    assert (module(x) - y).square().sum() < 0.98 * (before(x) - y).square().sum()
    assert not module.weight[~module.links].any()


def test_a_links_importance_is_epnets_test_statistic():
    module = zoo.NeuronGraph(3, 1, 1)
    x, y = fitted(module, 2)
    updated = torch.stack(
        [
            module.weight - 0.5 * torch.autograd.grad((module(a[None]) - b).square().sum() / 2, module.weight)[0]
            for a, b in zip(x, y, strict=True)
        ]
    )
    expected = updated.sum(0) / (updated - updated.mean(0)).square().sum(0).sqrt()
    torch.testing.assert_close(module.importance[module.links], expected[module.links], rtol=1e-3, atol=1e-3)


def test_the_tomita_languages_have_their_members():
    cases = {
        1: ("111", "101"),
        2: ("1010", "101"),
        3: ("1100", "1000"),
        4: ("00100", "10001"),
        5: ("0110", "0111"),
        6: ("000", "0010"),
        7: ("0101", "1010"),
    }
    for language, (member, other) in cases.items():
        data, found = zoo.Tomita(language), {}
        for strings, loader in ((data.training, data.train_dataloader()), (data.testing, data.test_dataloader())):
            found |= zip(strings, loader.dataset.tensors[1].tolist(), strict=True)
        assert (found[member], found[other], len(found), len(data.training) + len(data.testing)) == (1, 0, 2046, 2046)


@pytest.mark.parametrize(
    ("config", "settings", "message"),
    [
        (
            "neat",
            {"model": m.Classifier, "data": m.Points, "fitness": {"metric": "error"}},
            "evolves lightning_ga.zoo.NeuronGraph",
        ),
        ("maniezzo", {"data": zoo.Tomita}, "need recurrent links"),
        ("gnarl", {"stop": {"generations": None, "steps": 5}}, "takes no steps"),
        ("neat", {"data": Targets}, "stop.error: the classification error does not apply"),
        ("neat", {"data": DataLoader([{"x": 1}])}, "batches of two tensors"),
    ],
)
def test_what_cannot_work_is_refused(config, settings, message):
    with pytest.raises(InputError, match=message):
        evolve(config, **settings)


def test_epnet_finally_trains_on_the_validation_examples_too():
    spy = Spy()
    method = {"name": "epnet", "population": 2, "phi": 2, "final_phi": 17}
    run = evolve(
        "epnet", data=m.Points, method=method, fitness={"split": "val"}, stop={"generations": 1}, **spy.settings()
    )
    assert run.individuals.operators.tolist() == ["init", "init", "train", "train", "final"]
    assert len(torch.cat([x for x, _ in spy.fits[4].batches]).unique(dim=0)) == 192 + 70
