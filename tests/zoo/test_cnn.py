import lightning as L
import pytest
import torch
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from lightning_ga import InputError
from lightning_ga.zoo import CNN, Digits
from lightning_ga.zoo.cnn import local_contrast_norm, receptive_field_
from tests.support import Spy, evolve


def test_local_contrast_is_the_formula_over_padded_windows():
    maps = 3 * torch.randn(2, 1, 5, 6, generator=torch.Generator().manual_seed(0))
    windows = functional.unfold(maps, 3, padding=1)
    expected = (maps.flatten(1) - windows.mean(1)) / windows.std(1, correction=0).clamp(min=1)
    torch.testing.assert_close(local_contrast_norm(maps).flatten(1), expected)


@pytest.mark.parametrize("value", [0.0, 5.0])
def test_a_constant_image_has_no_contrast_inside_and_finite_gradients(value):
    maps = torch.full((1, 2, 6, 6), value, requires_grad=True)
    (found := local_contrast_norm(maps)).sum().backward()
    assert not found[..., 1:-1, 1:-1].any()
    assert maps.grad.isfinite().all()


def test_a_kernels_corners_start_twice_as_large_as_its_centre_with_hes_variance():
    torch.manual_seed(0)
    weight = receptive_field_(torch.empty(400, 50, 5, 5))
    deviation = weight.std((0, 1))
    assert deviation[0, 0] / deviation[2, 2] == pytest.approx(2, rel=0.03)
    assert deviation[0, 2] / deviation[2, 2] == pytest.approx(1 + 2 / 8**0.5, rel=0.03)
    assert weight.square().mean() == pytest.approx(2 / (50 * 25), rel=0.01)
    assert receptive_field_(torch.empty(400, 50, 1, 1)).square().mean() == pytest.approx(2 / 50, rel=0.03)


def test_dilation_widens_the_window():
    convolution = CNN(dilation=3).convolutions[0]
    image = torch.zeros(1, 1, 28, 28, requires_grad=True)
    convolution(image)[0, :, 14, 14].sum().backward()
    assert image.grad[0, 0].any(1).nonzero().flatten().tolist() == [11, 14, 17]


def test_inputs_are_standardised_by_the_training_images_alone():
    images = torch.rand(40, 2, 4, 4, generator=torch.Generator().manual_seed(0)) * torch.tensor([5.0, 0]).view(2, 1, 1)
    loaders = tuple(DataLoader(TensorDataset(images + each, torch.arange(40) % 3), 16) for each in (2, 50, 90))
    run = evolve(CNN, loaders, method={"population": 2, "phi": 1}, stop={"generations": 1})
    module, seen = CNN.load_from_checkpoint(run.best_checkpoint), []
    module.convolutions[0].register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    assert module(images + 2).shape == (40, 3)
    deviation, mean = torch.std_mean(seen[0], (0, 2, 3), correction=0)
    assert [*mean, *deviation] == pytest.approx([0, 0, 1, 0], abs=1e-4)


@pytest.mark.parametrize(
    ("settings", "kind", "rates"),
    [
        ({"optimizer": "sgd", "schedule": "step"}, "SGD", [8, 8, 4, 4, 2]),
        ({"optimizer": "Nesterov", "schedule": "exponential"}, "SGD", [8, 32**0.5, 4, 8**0.5, 2]),
        ({"optimizer": "adagrad", "local_contrast": True, "batch_norm": False}, "Adagrad", [8] * 5),
        ({"optimizer": "rmsprop", "init": "receptive_field", "dropout": 0.2}, "RMSprop", [8] * 5),
        ({"channels": [4, 4, 4, 4], "dilation": 2}, "Adam", [8] * 5),
    ],
)
def test_each_technique_trains_in_plain_lightning(settings, kind, rates):
    module = CNN(shape=(1, 8, 8), lr=0.008, decay_steps=2, **settings)
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    trainer = L.Trainer(accelerator="cpu", max_steps=5, limit_val_batches=0, callbacks=Spy().watcher, **quiet)
    trainer.fit(module, Digits())
    (seen,) = Spy.latest
    assert type(trainer.optimizers[0]).__name__ == kind
    assert seen.rates == pytest.approx([each / 1000 for each in rates])
    if kind == "SGD":
        assert (seen.settings[0]["momentum"], seen.settings[0]["nesterov"]) == (0.9, settings["optimizer"] != "sgd")
    assert all(each.isfinite().all() for each in seen.end.values())
    assert not torch.equal(seen.start["convolutions.0.weight"], seen.end["convolutions.0.weight"])


def test_the_techniques_are_genes(capsys):
    genes = {
        "model.dropout": {"uniform": [0, 0.5]},
        "model.dilation": {"integer": [1, 2]},
        "model.local_contrast": {"choice": [False, True]},
        "model.standardise": {"choice": [False, True]},
        "model.optimizer": {"choice": ["nesterov", "adam"]},
    }
    run = evolve(CNN, Digits, method={"name": "recommended", "founders": 4, "phi": 30, "soup": 0, "genes": genes})
    assert "made no difference" not in capsys.readouterr().err
    best, loaded = run.result["best"], CNN.load_from_checkpoint(run.best_checkpoint)
    assert best["test_error"] < 0.2
    assert {name: loaded.hparams[name.removeprefix("model.")] for name in best["genes"]} == best["genes"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": "adamm"}, "optimizer: no 'adamm'. Did you mean 'adam'"),
        ({"kernel": 4}, "kernel: should be an odd"),
        ({"channels": 16}, "channels: should be a list"),
        ({"dropout": 1}, "dropout: should be at least 0 and below 1"),
        ({"shape": [3, 32, 32]}, r"for images of \[3, 32, 32\], and the data's are \[1, 8, 8\]"),
    ],
)
def test_a_bad_argument_is_named(settings, message):
    with pytest.raises(InputError, match=message):
        evolve({"class_path": "CNN", "init_args": settings}, Digits)
