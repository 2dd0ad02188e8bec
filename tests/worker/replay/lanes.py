"""Modules for lanes, and their comparison with a Trainer. Workers are driven directly, to see every weight."""

import functools
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace

import pytest
import torch
import torchmetrics
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from lightning_ga.config.schema import Config
from lightning_ga.core.records import Tuning
from lightning_ga.core.work import Job, Score
from lightning_ga.worker.factory import do_nothing
from lightning_ga.worker.replay.kernels import QuickKernels
from lightning_ga.worker.worker import Worker
from tests import modules as m
from tests.support import evaluated, small

GPU = torch.cuda.is_available()
DEFAULT = Tuning("line", cosine=(0.0, 0.0), average=1.0, length=1000)


@contextmanager
def worker_for(model, data=m.Points, executor="replayed", trainer=None, **settings):
    trainer = {"accelerator": "cuda" if GPU else "cpu", **(trainer or {})}
    config = Config.model_validate(
        small(model=model, data=data, executor={"name": executor, "stack": 8}, trainer=trainer, **settings)
    )
    with closing(Worker()) as opened:
        yield opened, opened.open(config.worker_config(), 0, None)


def jobs_for(opened, phis, **fields):
    positions = [sum(phis[:id]) for id in range(len(phis))]
    return [Job(id, 100 + id, phi, opened.fresh(id), positions[id], **fields) for id, phi in enumerate(phis)]


def optimizer(name, **arguments):
    return {"optimizer": {"class_path": name, "init_args": {"lr": 0.02, **arguments}}}


def scheduler(name, **arguments):
    return {"lr_scheduler": {"class_path": name, "init_args": arguments}}


def assert_as_under_a_trainer(opened, info, jobs, tolerance=1e-4):
    results = evaluated(opened, jobs)
    assert not any("loops" in trained.checkpoint for trained, _ in results if trained.steps), "a Trainer took over"
    for job, (trained, score) in zip(jobs, results, strict=True):
        with QuickKernels() if info.replaying.way == "tapes" else nullcontext():
            alone = opened.train(job, do_nothing)
        passes = [
            opened.score(replace(job, weights=trained.weights, carry=trained.for_scoring), each)
            for each in range(info.passes)
        ]
        expected = Score.combined(passes)
        assert trained.steps == alone.steps == job.phi
        torch.testing.assert_close(trained.weights, alone.weights, rtol=tolerance, atol=tolerance)
        for key in ("weights", "trainer", "ended"):
            torch.testing.assert_close(trained.carry.get(key), alone.carry.get(key), rtol=tolerance, atol=tolerance)
        if states := trained.carry.get("line", {}).get("optimizers"):
            expected_states = [each["state"] for each in alone.checkpoint["optimizer_states"]]
            torch.testing.assert_close(states, expected_states, rtol=tolerance, atol=tolerance)
        assert trained.checkpoint["hyper_parameters"] == alone.checkpoint["hyper_parameters"]
        assert (score.train_error, score.test_error) == (expected.train_error, expected.test_error)
        assert score.fitness == pytest.approx(expected.fitness, rel=1e-5)
        assert dict(score.metrics) == pytest.approx(dict(expected.metrics), rel=1e-5)
    return [trained for trained, _ in results]


class Normed(m.Classifier):
    def build(self):
        self.net = nn.Sequential(nn.Linear(16, 12, bias=False), nn.BatchNorm1d(12), nn.Tanh(), nn.Linear(12, 3))


class Everything(m.Classifier):
    """BatchNorm, dropout, and a schedule that is planned for φ."""

    def __init__(self, kind: str = "SGD", dropout: float = 0.3):
        self.kind, self.dropout = kind, dropout
        super().__init__()

    def build(self):
        Normed.build(self)
        self.net.insert(3, nn.Dropout(self.dropout))

    def configure_optimizers(self):
        made = getattr(torch.optim, self.kind)(self.parameters(), 0.02, weight_decay=0.01)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(made, self.trainer.estimated_stepping_batches)
        return [made], [{"scheduler": schedule, "interval": "step"}]


class OneEpoch(m.Points):
    """On the CPU, shuffling and dropout share a generator, and a lane shuffles ahead."""

    def train_dataloader(self):
        return DataLoader(TensorDataset(*m.examples(800, 0)), 16, shuffle=True)


class Ragged(m.Points):
    def train_dataloader(self):
        rows = torch.utils.data.Subset(TensorDataset(*m.examples(120, 0)), range(119, 19, -1))
        return DataLoader(rows, 16)


class Sized(m.Points):
    def __init__(self, batch_size: int = 16):
        super().__init__()
        self.batch_size = batch_size

    def train_dataloader(self):
        return DataLoader(self.sets[0], self.batch_size, shuffle=True)


class Padded(m.Points):
    """Batches of several shapes, as dicts that hold text too."""

    def train_dataloader(self):
        def collate(rows):
            x, y = torch.utils.data.default_collate(rows[: 8 + int(rows[0][1])])
            return {"x": x, "y": y, "name": "text"}

        return DataLoader(self.sets[0], 16, shuffle=True, collate_fn=collate)


class Keyed(m.Classifier):
    def training_step(self, batch):
        return {"loss": self.loss((batch["x"], batch["y"]))}


class Gru(m.Classifier):
    def build(self):
        self.gru, self.head = nn.GRU(4, 8, batch_first=True), nn.Linear(8, 3)

    def forward(self, x):
        return self.head(self.gru(x.view(-1, 4, 4))[0][:, -1])


class Measured(m.Classifier):
    def build(self):
        super().build()
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=3)

    def training_step(self, batch, batch_idx):
        self.log("train_accuracy", self.accuracy(self(batch[0]), batch[1]), prog_bar=True)
        return self.loss(batch)


class Drifting(m.Classifier):
    """Changes its batch in place, and a buffer that is in no state dict."""

    def build(self):
        super().build()
        self.register_buffer("offset", torch.zeros(()), persistent=False)

    def loss(self, batch):
        batch[0].mul_(0.5)
        if self.training:
            self.offset += 0.01
        return F.cross_entropy(self(batch[0] + self.offset), batch[1])


SGD = optimizer("SGD", momentum=0.9, weight_decay=0.01)
CASES = {
    **{
        f"{kind} in {precision}": (
            functools.partial(Everything, kind),
            OneEpoch,
            {"trainer": {"precision": precision}},
        )
        for kind in ("SGD", "AdamW")
        for precision in ("32-true", "bf16-mixed")
    },
    **{name: (m.Classifier, m.Points, optimizer(name)) for name in ("Adadelta", "Adamax", "NAdam", "RAdam")},
    "RMSprop": (m.Classifier, m.Points, optimizer("RMSprop", lr=0.001, momentum=0.5, eps=1e-3)),
    "one cycle": (m.OneCycle, m.Points, {}),
    "epochs": (m.Classifier, m.Points, SGD | scheduler("StepLR", step_size=1)),
    "plateau": (m.Plateau, m.Points, {}),
    "clipped, accumulated": (
        Normed,
        Ragged,
        SGD | {"trainer": {"gradient_clip_val": 0.1, "accumulate_grad_batches": 3}},
    ),
    "float64": (m.Classifier, m.Points, {"trainer": {"precision": "64-true"}}),
    "convolution": (m.ConvNet, OneEpoch, SGD | {"fitness": {"metric": "error", "split": "train"}}),
    "recurrent": (Gru, m.Points, SGD),
    "frozen": (m.FrozenBackbone, m.Points, SGD),
    "regression": (m.Autoencoder, m.Points, {"fitness": "training_loss"}),
    "torchmetrics": (Measured, m.Points, {}),
    "in place": (Drifting, m.Points, {}),
    "loader": (Normed, m.NoisyPoints(0), {}),
    "loader workers": (Normed, m.NoisyPoints(2), {}),
    "padded": (Keyed, Padded, {}),
    "stream": (m.Classifier, m.StreamedPoints, {}),
}


UNFUSED = ("Adadelta", "Adamax", "NAdam", "RAdam", "RMSprop")
"""On the CPU, these read their step count, so only a GPU can replay them."""
NO_LINES = ("plateau", "in place", "stream")


def assert_two_generations(opened, info, case, tolerance):
    tuning = Tuning("weights" if case in NO_LINES else "line", average=0.5, length=50)
    jobs = jobs_for(opened, [30, 13, 1], tuning=tuning)
    parents = assert_as_under_a_trainer(opened, info, jobs, tolerance)
    children = [
        replace(job, phi=phi, weights=parent.weights, carry=parent.carry, tuning=replace(job.tuning, refresh=True))
        for job, phi, parent in zip(jobs, (14, 5, 0), parents[::-1], strict=True)
    ]
    assert_as_under_a_trainer(opened, info, children, tolerance)
