"""A lane on the CPU gives each individual what a Trainer would, from a tape or by calling its step."""

import functools
import gc
from dataclasses import replace
from functools import partial

import pytest
import torch
import torchmetrics
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

from lightning_ga.core.records import Tuning
from lightning_ga.worker.factory import do_nothing
from lightning_ga.worker.replay import convolution
from lightning_ga.worker.replay.effects import run_watched
from lightning_ga.worker.replay.kernels import QuickKernels
from lightning_ga.worker.replay.tape import Tape
from tests import modules as m
from tests.support import evaluated
from tests.worker.replay import lanes
from tests.worker.replay.lanes import (
    CASES,
    DEFAULT,
    UNFUSED,
    Everything,
    OneEpoch,
    assert_as_under_a_trainer,
    assert_two_generations,
    jobs_for,
)


def worker_for(model, data=m.Points, executor="replayed", trainer=None, **others):
    return lanes.worker_for(model, data, executor, {"accelerator": "cpu", **(trainer or {})}, **others)


@pytest.mark.parametrize("case", CASES)
def test_two_generations_equal_those_of_one_trainer_each(case):
    model, data, others = CASES[case]
    with worker_for(model, data, **others) as (opened, info):
        assert info.replaying.way == ("python" if case in (*UNFUSED, "padded") else "tapes")
        assert all(info.replaying.direct)
        assert_two_generations(opened, info, case, 5e-3 if "bf16" in case else 1e-4)


class Tunable(m.Classifier):
    def __init__(self, kind="SGD", schedule=None, dropout=0.1, noise=0.1, smoothing=0.1, weight=1.0):
        self.given = kind, schedule, dropout, noise, smoothing, weight
        super().__init__()

    def build(self):
        self.net = nn.Sequential(nn.Linear(16, 8), nn.GELU(), nn.Dropout(self.given[2]), nn.Linear(8, 3))

    def training_step(self, batch, batch_idx):
        *_, noise, smoothing, weight = self.given
        total = torch.tensor(0.0, dtype=batch[0].dtype)
        total += F.cross_entropy(
            self(batch[0] + noise * torch.randn_like(batch[0])), batch[1], label_smoothing=smoothing
        )
        return weight * total

    def configure_optimizers(self):
        made, kinds = getattr(torch.optim, self.given[0])(self.parameters(), 0.02), torch.optim.lr_scheduler
        schedules = {
            "cosine": lambda: kinds.CosineAnnealingLR(made, self.trainer.estimated_stepping_batches),
            "steps": lambda: kinds.StepLR(made, 3, 0.5),
            "by weight": lambda: kinds.LambdaLR(made, lambda step: 1 / (1 + step * self.given[-1])),
        }
        return [made], [{"scheduler": schedules[name](), "interval": "step"} for name in self.given[1:2] if name]


@st.composite
def genomes(draw):
    kind, share = draw(st.sampled_from(["SGD", "Adam", "AdamW"])), st.integers(0, 50).map(lambda each: each / 100)
    own = {"momentum": share} if kind == "SGD" else {"beta1": share, "eps": st.sampled_from([1e-8, 1e-3])}
    numbers = {f"model.{name}": share for name in ("dropout", "noise", "smoothing", "weight")}
    settings = {f"optimizer.{name}": each for name, each in {"lr": share, "weight_decay": share, **own}.items()}
    schedule = draw(st.sampled_from([None, "cosine", "steps", "by weight"]))
    return {
        "model.kind": kind,
        "model.schedule": schedule,
        **draw(st.fixed_dictionaries({}, optional=numbers | settings)),
    }


def test_any_genes_optimizer_and_schedule_give_a_trainers_weights_in_float64(monkeypatch):
    made, function = [], Tape.function
    monkeypatch.setattr(Tape, "function", lambda self: made.append(1) or function(self))
    with worker_for(Tunable, OneEpoch, trainer={"precision": "64-true", "gradient_clip_val": 1}) as (opened, info):

        @settings(max_examples=20)
        @given(genomes(), st.sampled_from([None, (1.0, 0.0)]), st.integers(3, 12))
        def check(genes, fall, phi):
            opened.evaluator.release()
            made.clear()
            (job,) = jobs_for(opened, [phi], genes=genes, tuning=Tuning("line", average=0.5, length=20, fall=fall))
            assert_as_under_a_trainer(opened, info, [job], tolerance=1e-9)
            assert made

        check()


def test_a_result_depends_on_nothing_that_its_worker_did_before():
    with worker_for(functools.partial(Everything, "AdamW")) as (opened, _):
        jobs = jobs_for(opened, [40, 40, 9], tuning=DEFAULT)
        jobs[1] = replace(jobs[1], genes={"model.dropout": 0.1})
        first, again = evaluated(opened, jobs), evaluated(opened, jobs[::-1])[::-1]
    torch.testing.assert_close([each.weights for each, _ in first], [each.weights for each, _ in again], rtol=0, atol=0)


def test_a_quick_mask_keeps_the_share_that_dropout_asks_for():
    torch.manual_seed(0)
    with QuickKernels():
        kept = F.dropout(torch.ones(999, 1001), 0.3)
    assert kept.unique().tolist() == pytest.approx([0, 1 / 0.7])
    assert float((kept > 0).double().mean()) == pytest.approx(0.7, abs=0.002)


@given(*(st.integers(1, 4) for _ in range(5)), st.integers(0, 3), st.integers(4, 9), st.booleans())
def test_a_small_convolution_equals_torchs(count, channels, filters, size, stride, padding, length, has_bias):
    generator = torch.Generator().manual_seed(length)
    shapes = [(count, channels, length), (filters, channels, size), *[(filters,)] * has_bias]
    given = [torch.randn(each, generator=generator, dtype=torch.float64, requires_grad=True) for each in shapes]

    def results():
        output = F.conv1d(*given, stride=stride, padding=padding)
        return output, torch.autograd.grad(output.sin().sum(), given)

    assert convolution.is_small(*given[:2], [stride], [padding], [1], False, [0], 1)
    with QuickKernels():
        quick = results()
    torch.testing.assert_close(quick, results())


def stepping(factor):
    return type("Stepping", (m.Classifier,), {"training_step": lambda self, b, i: self.loss(b) * factor(self, b, i)})


@pytest.mark.parametrize(
    ("factor", "reason"),
    [
        (lambda self, batch, index: 1 + index % 2, "uses batch_idx"),
        (lambda self, batch, index: 1 if batch[0][0, 0] > 0 else 2, "reads the values"),
        (lambda self, batch, index: 1 + batch[1].tolist()[0], "reads the values"),
        (lambda self, batch, index: 1 + float(batch[0].numpy().std()), "reads the values"),
        (lambda self, batch, index: batch[0][batch[0] > 0].mean(), "reads the values"),
    ],
)
def test_a_step_that_no_tape_can_hold_runs_as_it_is(factor, reason):
    with worker_for(stepping(factor)) as (opened, info):
        assert (info.replaying.way, reason in info.why_not_replayed) == ("python", True)
        assert_as_under_a_trainer(opened, info, jobs_for(opened, [19, 6], tuning=DEFAULT))


CALLS = 0


def count_globally():
    global CALLS
    CALLS += 1


def counter_in_a_closure():
    calls = 0

    def count():
        nonlocal calls
        calls += 1

    return count


def count_on_a_class():
    OneEpoch.calls = getattr(OneEpoch, "calls", 0) + 1


@pytest.mark.parametrize(
    "effect", [count_globally, counter_in_a_closure(), count_on_a_class, partial(list.append, [], 0)]
)
def test_a_step_with_effects_trains_under_a_trainer(effect):
    with worker_for(stepping(lambda *_: effect() or 1), executor="auto") as (_, info):
        assert (info.replaying, "Python state" in info.why_not_replayed) == (None, True)


OUTSIDE = {"weight": 1}


def late_change(self, batch, index):
    self.factor = 3 if index == 6 else getattr(self, "factor", 1)
    return self.factor


@pytest.mark.parametrize("factor", [lambda *_: OUTSIDE["weight"], late_change])
def test_what_changes_after_the_check_is_noticed_and_a_trainer_does_the_job_again(factor):
    with worker_for(type("Late", (stepping(factor),), {"build": built_with_factor})) as (opened, _):
        jobs = jobs_for(opened, [12, 10])
        evaluated(opened, jobs)
        OUTSIDE["weight"] *= -1
        for job, (trained, _) in zip(jobs, evaluated(opened, jobs), strict=True):
            torch.testing.assert_close(trained.weights, opened.train(job, do_nothing).weights)


def built_with_factor(self):
    m.Classifier.build(self)
    self.factor = 1


class Measuring(m.Classifier):
    def build(self):
        super().build()
        self.train_f1, self.val_f1 = (torchmetrics.F1Score("multiclass", num_classes=3, average="macro") for _ in "tv")

    def training_step(self, batch, batch_idx):
        self.train_f1(self(batch[0]), batch[1])
        self.log("train_f1", self.train_f1, on_epoch=True)
        return self.loss(batch)

    def validation_step(self, batch, batch_idx):
        self.val_f1.update(self(batch[0]), batch[1])
        self.log_dict({"val_f1": self.val_f1, "val_loss": self.loss(batch)})


def test_torchmetrics_objects_score_each_individual_by_itself_in_its_lane():
    with worker_for(Measuring) as (opened, info):
        assert (info.replaying.way, all(info.replaying.direct)) == ("tapes", True)
        assert_as_under_a_trainer(opened, info, jobs_for(opened, [20, 3, 9], tuning=DEFAULT))


class Counted(torch.utils.data.Dataset):
    loads = 0

    def __init__(self):
        self.x, self.y = m.examples(160, 0)

    def __len__(self):
        return len(self.y)

    def __getitem__(self, index):
        Counted.loads += 1
        return self.x[index] + 0.1 * torch.randn(16), self.y[index]


@pytest.mark.parametrize(("cache_bytes", "times"), [(2**20, (1, 1)), (2**15, (2, 2.9))])
def test_jobs_that_share_their_batches_load_them_once_as_far_as_they_fit(cache_bytes, times):
    data = DataLoader(Counted(), 16, shuffle=True), DataLoader(torch.utils.data.TensorDataset(*m.examples(9, 1)))
    with worker_for(Everything, data) as (opened, _):
        opened.config = replace(opened.config, cache_bytes=cache_bytes)
        jobs = [
            replace(job, seed=1)
            for job in jobs_for(opened, [14] * 3, tuning=replace(DEFAULT, average=0, fitness_only=True))
        ]
        alone, Counted.loads = evaluated(opened, jobs), 0
        shared = evaluated(opened, [replace(job, shares_batches=True) for job in jobs])
    assert times[0] <= Counted.loads / (14 * 16) <= times[1]
    torch.testing.assert_close(
        [each.weights for each, _ in shared], [each.weights for each, _ in alone], rtol=0, atol=0
    )


def test_what_the_garbage_collector_runs_is_no_part_of_a_step():
    collections, thresholds = [], gc.get_threshold()
    gc.callbacks.append(lambda *_: collections.append(1))
    gc.set_threshold(1)
    try:
        _, is_pure = run_watched(nn.Identity(), lambda: [[] for _ in range(9999)], ())
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.pop()
    assert (is_pure, bool(collections)) == (True, True)
