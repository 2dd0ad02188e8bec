import enum
from pathlib import Path

import numpy as np
import torch

from tests import modules as m
from tests.support import evolve


class Size(enum.Enum):
    SMALL = "small"


class Particular(m.Classifier):
    def __init__(self, folder: Path, shape: tuple[int, int], lr: float):
        super().__init__(lr)
        self.save_hyperparameters()
        self.given = folder, shape

    def on_save_checkpoint(self, checkpoint):
        checkpoint["vocabulary"] = ["a", "b"]

    def on_load_checkpoint(self, checkpoint):
        self.vocabulary = checkpoint["vocabulary"]


class Enumerated(m.Classifier):
    def __init__(self, size: Size):
        super().__init__()
        self.save_hyperparameters()


def test_awkward_hyperparameters_are_saved_in_plain_types():
    run = evolve(lambda: Particular(Path("somewhere"), (1, 2), np.float32(0.5)), m.Points, stop={"generations": 1})
    saved = torch.load(run.best_checkpoint, weights_only=True)["hyper_parameters"]
    assert saved == {"folder": "somewhere", "shape": (1, 2), "lr": 0.5}
    assert Particular.load_from_checkpoint(run.best_checkpoint).vocabulary == ["a", "b"]


def test_yaml_arguments_get_their_annotated_types():
    model = {
        "class_path": "tests.worker.test_export.Particular",
        "init_args": {"folder": "a", "shape": [1, 2], "lr": 0.1},
    }
    assert evolve(model, m.Points, stop={"generations": 1}).best_module.given == (Path("a"), (1, 2))


def test_arguments_are_saved_for_a_module_that_does_not_save_them():
    run = evolve(
        {"class_path": "tests.modules.Classifier", "init_args": {"lr": 0.5}}, m.Points, stop={"generations": 1}
    )
    assert m.Classifier.load_from_checkpoint(run.best_checkpoint).lr == 0.5


def test_an_enum_argument_is_rebuilt_on_loading():
    model = {"class_path": "tests.worker.test_export.Enumerated", "init_args": {"size": "SMALL"}}
    run = evolve(model, m.Points, stop={"generations": 1})
    assert run.best_module.hparams.size is Size.SMALL
    assert Enumerated.load_from_checkpoint(run.best_checkpoint).net[0].in_features == 16
