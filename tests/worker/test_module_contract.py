"""Differently built modules evolve unmodified."""

import json

import lightning as L
import pytest
import pytorch_lightning
import torch

import lightning_ga
from tests import modules as m
from tests.support import Spy, evolve, small

INJECTED = {
    "class_path": "tests.modules.Injected",
    "init_args": {
        "net": {"class_path": "torch.nn.Linear", "init_args": {"in_features": 16, "out_features": 3}},
        "optimizer": {"class_path": "torch.optim.Adam", "init_args": {"lr": 0.02}},
    },
}
CASES = [
    (m.ConvNet, m.Points, {"fitness": {"metric": "error"}}),
    (m.Autoencoder, m.Points, {}),
    (m.TiedLanguageModel, m.Text, {}),
    (m.Recurrent, m.Points, {"fitness": {"metric": "val_acc", "mode": "max"}}),
    (m.Attention, m.DictPoints, {}),
    (m.ParametrizedRegressor, m.Points, {}),
    (m.FrozenBackbone, m.NoisyPoints, {}),
    (m.TwoOptimizers, m.Points, {}),
    (m.RawOptimizer, m.StreamedPoints, {}),
    (m.BuiltInSetup, m.Points, {}),
    (m.BuiltInConfigureModel, m.Points, {}),
    (m.Lazy, m.Points, {}),
    (m.InitialisedAtFitStart, m.Points, {}),
    (m.OneCycle, m.Points, {"trainer": {"accumulate_grad_batches": 3, "gradient_clip_val": 1.0}}),
    (m.Plateau, m.Points, {}),
    (m.OwnLoaders, None, {}),
    (m.LegacyPackage, None, {}),
    (m.Injected, m.Points, {}),
]
PHI = 14  # Beyond an epoch's 12 batches.


@pytest.mark.parametrize(("kind", "data", "extra"), CASES, ids=[case[0].__name__ for case in CASES])
def test_a_module_evolves_unmodified(kind, data, extra):
    package = pytorch_lightning if kind is m.LegacyPackage else L.pytorch
    model = INJECTED if kind is m.Injected else kind
    spy = Spy(package)
    method = {"phi": PHI, "mutation_rate": 0.4}
    run = evolve(
        model, data, **extra | spy.settings(**extra.get("trainer", {})), method=method, stop={"generations": 4}
    )
    layers = lightning_ga.check(model, data, **small(**extra)).layers
    table = run.individuals

    assert (table.status == "ok").all()
    assert (table.steps == PHI).all()
    assert {fit.updates for fit in spy.fits.values()} == {PHI}

    children = table[table.generation > 0]
    assert children.operators.str.contains("crossover").any()
    assert children.operators.str.contains("mutation").any()
    for child in children.itertuples():
        assert_inherited(child, spy.fits, layers)

    fitness = extra.get("fitness", {"metric": "val_loss"})
    sign = -1 if fitness.get("mode") == "max" else 1
    best = run.result["best"]["fitness"]
    assert sign * best < (sign * table[table.generation == 0].fitness).min()

    torch.load(run.best_checkpoint, weights_only=True)
    for module in (kind.load_from_checkpoint(run.best_checkpoint), run.best_module):
        module.on_fit_start = lambda: None
        assert rescore(module, data, fitness["metric"], package) == pytest.approx(best, rel=1e-5)


@pytest.mark.parametrize(("kind", "data", "extra"), CASES, ids=[case[0].__name__ for case in CASES])
def test_the_default_method_takes_it_too(kind, data, extra):
    method = {"name": "recommended", "founders": 3, "phi": PHI, "soup": 2, "align": True}
    run = evolve(INJECTED if kind is m.Injected else kind, data, method=method, **extra)
    table, fitness = run.individuals, extra.get("fitness", {"metric": "val_loss"})
    assert table.operators.tolist()[-1] == "soup"
    assert run.result["best"]["id"] > 2
    (module := run.best_module).on_fit_start = lambda: None
    package = pytorch_lightning if kind is m.LegacyPackage else L.pytorch
    assert rescore(module, data, fitness["metric"], package) == pytest.approx(run.result["best"]["fitness"], rel=1e-5)


def assert_inherited(child, fits, layers):
    """The child starts from its logged parents' trained units, bit for bit, but for one mutated unit."""
    start, a = fits[child.id].start, fits[child.parent_a].end
    crossed = "crossover" in child.operators
    b, cuts = (fits[child.parent_b].end, json.loads(child.cuts)) if crossed else (a, {})
    for layer in layers:
        for key, owner in layer.owners.items():
            expected = torch.where(owner < cuts.get(layer.name, layer.units), a[key], b[key])
            changed = owner.expand_as(expected)[start[key] != expected].unique().tolist()
            assert {f"{layer.name}[{unit}]" for unit in changed} <= {child.mutated}
    for key in set(start) - {key for layer in layers for key in layer.owners}:
        assert torch.equal(start[key], a[key])


def rescore(module, data, metric, package):
    if metric == "error":
        x, y = m.examples(70, 1)
        return (module.eval()(x).argmax(1) != y).float().mean().item()
    trainer = package.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    return trainer.validate(module, datamodule=data and data(), verbose=False)[0][metric]
