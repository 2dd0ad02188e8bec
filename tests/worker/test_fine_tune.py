import random

import lightning as L
import numpy as np
import pytest
import torch

import lightning_ga
from lightning_ga import InputError
from tests import modules as m
from tests.support import Spy, evolve, small


def test_every_fit_trains_and_not_only_the_first():
    spy = Spy()
    evolve(m.Classifier, m.Points, **spy.settings())
    assert len(spy.fits) == 10
    assert not any(torch.equal(fit.start["net.0.weight"], fit.end["net.0.weight"]) for fit in spy.fits.values())


@pytest.mark.parametrize(
    ("model", "accumulate", "batches"), [(m.TwoOptimizers, 1, 4), (m.RawOptimizer, 1, 4), (m.Classifier, 3, 12)]
)
def test_a_step_is_one_update_however_the_module_optimises(model, accumulate, batches):
    spy = Spy()
    evolve(model, m.Points, method={"phi": 4}, **spy.settings(accumulate_grad_batches=accumulate))
    assert {(len(fit.batches), fit.updates) for fit in spy.fits.values()} == {(batches, 4)}


def test_batch_norm_trains_in_train_mode_and_what_was_frozen_stays_frozen():
    module, spy = m.FrozenBackbone().eval(), Spy()
    before = {key: value.clone() for key, value in module.state_dict().items()}
    run = evolve(module, m.Points, method={"mutation_rate": 1}, **spy.settings())
    for fit in spy.fits.values():
        assert fit.modes["head.1"]
        assert not fit.modes["backbone.1"]
        assert not torch.equal(fit.start["head.1.running_mean"], fit.end["head.1.running_mean"])
    for key, value in run.best_module.state_dict().items():
        assert torch.equal(value, before[key]) != key.startswith("head")
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)  # The user's own module is unchanged.


def test_a_backbone_that_the_factory_shares_is_not_trained_in_place():
    backbone, spy = torch.nn.Linear(16, 3), Spy()
    before = backbone.weight.detach().clone()
    run = evolve(lambda: m.Injected(backbone), m.Points, **spy.settings())
    assert torch.equal(backbone.weight, before)
    assert torch.equal(run.best_module.net.weight, spy.fits[run.result["best"]["id"]].end["net.weight"])


def test_a_modules_own_early_stopping_and_checkpointing_are_left_out(tmp_path):
    class SelfSufficient(m.Classifier):
        def configure_callbacks(self):
            return [
                L.pytorch.callbacks.EarlyStopping("val_loss"),
                L.pytorch.callbacks.ModelCheckpoint(tmp_path / "own"),
            ]

    assert set(evolve(SelfSufficient, m.Points, method={"phi": 30}).individuals.steps) == {30}
    assert not (tmp_path / "own").exists()


def test_mutation_keeps_running_variances_positive():
    spy = Spy()
    run = evolve(m.ConvNet, m.Points, method={"mutation_rate": 1, "phi": 2}, stop={"generations": 5}, **spy.settings())
    assert run.individuals.mutated.str.startswith("conv").sum() > 3
    assert all((fit.start[f"norm{n}.running_var"] > 0).all() for fit in spy.fits.values() for n in (1, 2))


def test_tied_weights_stay_tied():
    spy = Spy()
    run = evolve(m.TiedLanguageModel, m.Text, method={"mutation_rate": 1}, **spy.settings())
    weights = torch.load(run.best_checkpoint, weights_only=True)["state_dict"]
    assert torch.equal(weights["head.weight"], weights["embedding.weight"])
    assert run.best_module.head.weight is run.best_module.embedding.weight


@pytest.mark.parametrize("phi", [1, 2, 3])
def test_one_cycle_survives_a_tiny_phi(phi):
    assert set(evolve(m.OneCycle, m.Points, method={"phi": phi}, stop={"generations": 1}).individuals.steps) == {phi}


def test_an_epoch_scheduler_steps_at_real_epoch_ends_and_says_so(capsys):
    spy = Spy()
    optimizer = {"class_path": "SGD", "init_args": {"lr": 0.1}}
    scheduler = {"class_path": "StepLR", "init_args": {"step_size": 1, "gamma": 0.5}}
    evolve(m.Classifier, m.Points, optimizer=optimizer, lr_scheduler=scheduler, method={"phi": 14}, **spy.settings())
    assert all(fit.rates == [0.1] * 12 + [0.05] * 2 for fit in spy.fits.values())
    assert "steps once an epoch (12 batches)" in capsys.readouterr().err


def test_precision_reaches_the_trainer():
    class InDouble(m.Classifier):
        def loss(self, batch):
            assert batch[0].dtype == self.net[0].weight.dtype == torch.float64
            return super().loss(batch)

    spy = Spy()
    table = evolve(
        InDouble, m.Points, method={"crossover_rate": 0, "mutation_rate": 0}, **spy.settings(precision="64-true")
    ).individuals
    torch.testing.assert_close(spy.fits[4].start, spy.fits[table.parent_a[4]].end, rtol=0, atol=0)


def test_channels_last_is_used_only_where_the_module_survives_it():
    class Flattening(m.ConvNet):
        def forward(self, x):
            return self.head(self.conv2(self.conv1(x.view(-1, 1, 4, 4))).flatten(1))

    class ViewingEarly(m.ConvNet):
        def forward(self, x):
            return self.head(self.conv2(self.conv1(x.view(-1, 1, 4, 4)).view(len(x), -1).view(-1, 4, 4, 4)).flatten(1))

    layouts = [lightning_ga.check(each, m.Points, **small()).layout for each in (Flattening, m.ConvNet, ViewingEarly)]
    assert layouts == ["channels_last", "channels_last_within", "plain"]


@pytest.mark.parametrize("bare", [False, True])
def test_a_population_starts_from_a_checkpoint(bare):
    weights, spy = m.Classifier().state_dict(), Spy()
    torch.save(weights if bare else {"state_dict": weights, "epoch": 3}, "start.ckpt")
    evolve(m.Classifier, m.Points, start_from="start.ckpt", stop={"generations": 1}, **spy.settings())
    for fit in spy.fits.values():
        torch.testing.assert_close(dict(fit.start), dict(weights), rtol=0, atol=0)
    with pytest.raises(InputError, match=r"does not fit the model.*conv1.weight"):
        evolve(m.ConvNet, m.Points, start_from="start.ckpt")


@pytest.mark.parametrize(
    ("trainer", "message"),
    [
        ({"callbacks": "torch.nn.ReLU"}, "ReLU is not a lightning.pytorch.Callback"),
        ({"precision": "17"}, "trainer: Precision '17' is invalid"),
        ({"strategy": "ddp"}, "trainer.strategy: cannot be set, because each individual trains on one device"),
    ],
)
def test_trainer_settings_that_cannot_work_are_refused(trainer, message):
    with pytest.raises(InputError, match=message):
        evolve(trainer=trainer)


def test_a_run_works_under_slurm_and_ignores_a_stray_hpc_checkpoint(monkeypatch, tmp_path):
    for name, value in {"NTASKS": "4", "JOB_NAME": "job", "PROCID": "0", "LOCALID": "0", "NODEID": "0"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    (tmp_path / "hpc_ckpt_1.ckpt").write_text("not a checkpoint")
    assert evolve().result["stop_reason"] == "generations"


def test_the_callers_random_state_and_threads_are_left_as_they_were():
    def draw():
        return torch.rand(1).item(), np.random.rand(), random.random(), torch.get_num_threads()

    L.seed_everything(5)
    expected = draw()
    L.seed_everything(5)
    evolve(m.ConvNet, m.NoisyPoints)
    assert draw() == expected
