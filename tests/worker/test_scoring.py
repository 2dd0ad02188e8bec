import lightning as L
import pytest
import torch
from lightning.pytorch import demos
from torch.nn import functional as F
from torch.utils.data import TensorDataset

from lightning_ga import InputError
from lightning_ga.worker.scoring.classification import ErrorCount
from tests import modules as m
from tests.support import Spy, evolve


def test_fitness_is_of_the_final_weights_over_the_whole_split_after_a_mid_epoch_stop():
    class LogsPerStep(m.ConvNet):
        def training_step(self, batch, batch_idx):
            self.log("val_loss", -1.0, on_epoch=True)
            return self.loss(batch)

        def validation_step(self, batch, batch_idx):
            self.log("val_loss", self.loss(batch), on_step=True, on_epoch=False)

    spy = Spy()
    table = evolve(LogsPerStep, m.Points, method={"phi": 17}, **spy.settings()).individuals
    module = m.ConvNet().eval()
    for row in table.itertuples():
        module.load_state_dict(spy.fits[row.id].end)
        assert row.fitness == pytest.approx(module.loss(m.examples(70, 1)).item(), rel=1e-5)


def test_a_logged_metric_on_the_training_split_and_test_metrics():
    run = evolve(m.Recurrent, m.Points, fitness={"metric": "val_acc", "split": "train", "mode": "max"})
    best = run.result["best"]
    assert best["fitness"] == pytest.approx(1 - best["train_error"])
    assert best["metrics"]["test/test_loss"] == pytest.approx(run.best_module.loss(m.examples(50, 2)).item())


def test_a_subset_is_the_same_for_every_individual_and_leaves_the_test_set_whole():
    class Counting(m.Classifier):
        def validation_step(self, batch, batch_idx):
            self.log("val_loss", batch[0].sum(), reduce_fx="sum")
            self.log("rows", float(len(batch[0])), reduce_fx="sum")

    table = evolve(Counting, m.Points, fitness={"subset": 40}).individuals
    assert table.fitness.nunique() == 1
    assert (set(table["val/rows"]), set(table["test/rows"])) == ({40}, {50})


@pytest.mark.parametrize(
    ("model", "data"), [(m.Autoencoder, m.Points), (m.ParametrizedRegressor, m.Points), (m.TiedLanguageModel, m.Text)]
)
def test_errors_are_empty_for_what_is_no_classifier(model, data):
    table = evolve(model, data, stop={"generations": 1}).individuals
    assert table[["train_error", "test_error"]].isna().all().all()
    assert table["test/val_loss"].notna().all()


def test_dict_batches_get_errors():
    run = evolve(m.Attention, m.DictPoints, stop={"generations": 1})
    x, y = m.examples(50, 2)
    assert run.result["best"]["test_error"] == int((run.best_module(x).argmax(1) != y).sum()) / 50


@pytest.mark.parametrize(
    ("scores", "labels", "error"),
    [
        (torch.tensor([[0.9], [0.4], [0.2]]), torch.tensor([1.0, 1.0, 0.0]), 1 / 3),
        (torch.tensor([2.0, 0.4, -0.2]), torch.tensor([1, 1, 0]), 0),
        (F.one_hot(torch.tensor([[0, 1, 2, 2]])).float(), torch.tensor([[0, 2, -100, 2]]), 1 / 3),
        (F.one_hot(torch.tensor([[0, 1, 2, 2]])).float().transpose(1, 2), torch.tensor([[0, 1, 0, 2]]), 1 / 4),
        (torch.tensor([[torch.nan, 0.0]]), torch.tensor([0]), None),
    ],
    ids=["probabilities", "logits", "padded sequence", "classes first", "nan"],
)
def test_the_error_of_other_outputs(scores, labels, error):
    count = ErrorCount()
    count.add(scores, labels)
    assert count.error() == error


def test_a_module_that_logs_nothing_evolves_on_its_training_loss():
    run = evolve(NoValidation, m.Points, fitness={"metric": "training_loss", "split": "train"})
    assert run.result["best"]["fitness"] == pytest.approx(run.best_module.loss(m.examples(192, 0)).item())


@pytest.mark.parametrize("model", [demos.BoringModel, demos.DemoModel])
def test_lightnings_demo_modules_evolve(model):
    optimizer = {"class_path": "SGD", "init_args": {"lr": 0.005}}  # BoringModel's own rate overshoots.
    run = evolve(model, demos.BoringDataModule, fitness="training_loss", optimizer=optimizer)
    best = run.generations["best/fitness"]
    assert best.iloc[-1] < best.iloc[0]


class NoValidation(m.Classifier):
    validation_step = m.L.LightningModule.validation_step


@pytest.mark.parametrize(
    ("model", "data", "fitness", "message"),
    [
        (m.Classifier, m.Points, "val_los", "does not log 'val_los'. Did you mean 'val_loss'"),
        (m.Recurrent, m.Points, {}, "does not log 'val_loss'.*Valid names: error, .*training_loss, val_acc"),
        (m.TiedLanguageModel, m.Text, "error", "classification error does not apply, because a batch is neither"),
        (m.ParametrizedRegressor, m.Points, "error", "labels are not 0 and 1"),
        (NoValidation, m.Points, {}, "no validation_step"),
        (m.Classifier, ([m.examples(4, 0)],), {}, "validation data, and there is none"),
    ],
)
def test_a_fitness_that_cannot_be_measured_is_reported_before_training(model, data, fitness, message, tmp_path):
    with pytest.raises(InputError, match=message):
        evolve(model, data, fitness=fitness, out="run")
    assert not (tmp_path / "run").exists()


class Regressor(m.Classifier):
    validation_step = L.LightningModule.validation_step

    def loss(self, batch):
        return F.mse_loss(self(batch[0]), batch[1])


class Targets(m.Points):
    def wrap(self, x, y):
        return TensorDataset(x, x[:, :3])


@pytest.mark.parametrize(("model", "data"), [(m.Classifier, m.Points), (Regressor, Targets)])
def test_the_surveys_error_measures_are_fitness(model, data):
    run = evolve(model, data, fitness="prechelt", stop={"generations": 1})
    x, y = m.examples(70, 1)
    outputs = run.best_module(x).detach()
    errors, span = (
        (F.one_hot(y) - outputs.softmax(1), 1)
        if data is m.Points
        else (x[:, :3] - outputs, x[:, :3].max() - x[:, :3].min())
    )
    expected = {"sse": errors.square().sum(), "sae": errors.abs().sum(), "exponential": errors.abs().exp().sum()}
    expected["prechelt"] = 100 * span * expected["sse"] / 210
    best = run.result["best"]
    assert {name: best["metrics"][f"val/{name}"] for name in expected} == pytest.approx(
        {name: float(each) for name, each in expected.items()}, rel=1e-4
    )
    assert best["fitness"] == best["metrics"]["val/prechelt"]


def test_a_logged_value_goes_before_the_built_in_one_of_its_name():
    class Logging(m.Classifier):
        def forward(self, *unusable):
            raise NotImplementedError

        def loss(self, batch):
            return self.net(batch[0]).square().mean()

        def validation_step(self, batch):
            self.log("sse", 7.0)

    assert evolve(Logging, m.Points, fitness="sse", stop={"generations": 1}).result["best"]["fitness"] == 7
