import pytest
from torch import nn

from lightning_ga import InputError
from lightning_ga.core.classes import resolve


@pytest.mark.parametrize(
    ("path", "arguments", "message"),
    [
        ("lightning_ga.zoo.LeNet5", {}, "model.class_path: 'lightning_ga.zoo' has no 'LeNet5'. Did you mean 'LeNet4'?"),
        ("lightning_ga.zo.LeNet4", {}, "no module 'lightning_ga.zo' .* Did you mean 'zoo'?"),
        ("absent.Net", {}, "no module 'absent' in the current folder"),
        ("Net", {}, "'Net' needs its module"),
        ("LeNet4", {"rl": 1}, "model.init_args.rl: LeNet4 takes no such argument.* Valid names: decay, lr."),
        ("LeNet4", {"lr": "0,1"}, "model.init_args.lr: .*valid number.* got '0,1'"),
        ("tests.modules.Injected", {}, "model.init_args: tests.modules.Injected needs net."),
        (
            "tests.modules.Injected",
            {"net": {"class_path": "Linear"}},
            "model.init_args.net.init_args: Linear needs in_",
        ),
    ],
)
def test_a_wrong_class_or_argument_is_named_with_the_valid_ones(path, arguments, message):
    with pytest.raises(InputError, match=message):
        resolve(path, arguments, "model")


def test_a_missing_import_inside_the_users_file_is_not_taken_for_a_wrong_path(tmp_path, monkeypatch):
    (tmp_path / "needy.py").write_text("import absent_dependency")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ModuleNotFoundError, match="absent_dependency"):
        resolve("needy.Net", {}, "model")


def loosely_typed(width: int, sizes, activation: type[nn.Module], parts):
    return width, sizes, activation, parts


def test_each_call_gets_its_own_arguments_and_loose_annotations_pass():
    arguments = {"width": None, "sizes": [1], "activation": "torch.nn.ReLU", "parts": [{"class_path": "Tanh"}]}
    make = resolve("tests.core.test_classes.loosely_typed", arguments, "model")
    first, second = make(), make()
    assert first[:3] == (None, [1], nn.ReLU)
    assert isinstance(first[3][0], nn.Tanh)
    assert first[1] is not second[1]
    assert first[3][0] is not second[3][0]
