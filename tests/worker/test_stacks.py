"""A stack gives each individual what it would have got alone. Workers are driven directly, to see every weight."""

import gc
import types
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

import lightning as L
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lightning_ga import InputError
from lightning_ga.config.schema import Config
from lightning_ga.core.work import Job, Score
from lightning_ga.worker.stacking import gradients
from lightning_ga.worker.replay.effects import run_watched
from lightning_ga.worker.worker import Worker
from tests import modules as m
from tests.support import evaluated, small


class Normed(m.Classifier):
    def build(self):
        self.net = nn.Sequential(nn.Linear(16, 12, bias=False), nn.BatchNorm1d(12), nn.Tanh(), nn.Linear(12, 3))


class Ragged(m.Points):
    """Unshuffled and with a short last batch, which each individual meets at another step."""

    def train_dataloader(self):
        return DataLoader(TensorDataset(*m.examples(100, 0)), 16)


class Dropping(m.Classifier):
    def build(self):
        self.net = nn.Sequential(nn.Linear(16, 12), nn.Dropout(0.5), nn.Linear(12, 3))


@contextmanager
def worker_for(model, data=m.Points, executor="stacked", **settings):
    config = Config.model_validate(small(model=model, data=data, executor={"name": executor, "stack": 8}, **settings))
    with closing(Worker()) as opened:
        yield opened, opened.open(config.worker_config(), 0, None)


def jobs_for(opened, phis):
    return [Job(id, 100 + id, phi, opened.fresh(id), 0) for id, phi in enumerate(phis)]


def optimizer(name, **arguments):
    return {"optimizer": {"class_path": name, "init_args": {"lr": 0.02, **arguments}}}


CASES = {
    "SGD": (m.Classifier, m.Points, optimizer("SGD", momentum=0.9, weight_decay=0.01)),
    "Adam": (m.Classifier, m.Points, {}),
    "Adagrad": (m.Classifier, m.Points, optimizer("Adagrad")),
    "NAdam": (m.Classifier, m.Points, optimizer("NAdam")),
    "BatchNorm": (Normed, m.Points, {"fitness": {"metric": "error", "split": "train"}}),
    "short batches": (Normed, Ragged, {}),
    "augmentation": (m.Classifier, m.NoisyPoints(0), {}),
    "loader workers": (m.Classifier, m.NoisyPoints(1), {}),
    "frozen": (m.FrozenBackbone, m.Points, optimizer("SGD")),
    "regression": (m.Autoencoder, m.Points, {}),
    "clipped, accumulated": (
        m.Classifier,
        m.Points,
        optimizer("SGD") | {"trainer": {"gradient_clip_val": 0.1, "accumulate_grad_batches": 5}},
    ),
    "scheduled": (
        m.Classifier,
        m.Points,
        optimizer("SGD") | {"lr_scheduler": {"class_path": "StepLR", "init_args": {"step_size": 1}}},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_weights_and_scores_equal_those_of_one_trainer_each(case):
    model, data, settings = CASES[case]
    with worker_for(model, data, **settings) as (opened, info):
        assert all(info.stacking.passes)
        jobs = jobs_for(opened, [30, 13, 12, 12, 1])
        for job, (trained, score) in zip(jobs, evaluated(opened, jobs), strict=True):
            alone = opened.train(job, print)
            expected = Score.combined(
                [opened.score(replace(job, weights=alone.weights), each) for each in range(info.passes)]
            )
            assert trained.steps == alone.steps == job.phi
            torch.testing.assert_close(trained.weights, alone.weights, rtol=1e-4, atol=2e-5)
            assert (score.train_error, score.test_error) == (expected.train_error, expected.test_error)
            assert score.fitness == pytest.approx(expected.fitness, rel=1e-4)
            assert dict(score.metrics) == pytest.approx(dict(expected.metrics), rel=1e-4)


def test_one_that_diverges_harms_no_other():
    with worker_for(Normed, trainer={"gradient_clip_val": 1.0}) as (opened, _):
        jobs = jobs_for(opened, [9, 9, 5])
        before = evaluated(opened, jobs)
        jobs[1].weights["net.3.bias"][0] = torch.inf
        after = evaluated(opened, jobs)
    assert (after[1][0].weights, after[1][0].steps, after[1][1].fitness) == ({}, 1, None)
    for slot in (0, 2):
        torch.testing.assert_close(after[slot][0].weights, before[slot][0].weights, rtol=0, atol=0)
        assert after[slot][1].fitness == before[slot][1].fitness


def test_a_schedule_that_depends_on_phi_is_stacked_by_phi():
    with worker_for(m.OneCycle) as (_, info):
        assert info.stacking
        assert len({Job(0, 0, phi, None, 0).stack_key(info.reads_phi) for phi in (3, 3, 4)}) == 2


def test_each_slot_draws_its_own_dropout():
    with worker_for(Dropping) as (opened, _):
        twins = [Job(id, 0, 3, opened.fresh(0), 0) for id in range(2)]
        (first, _), (second, _) = evaluated(opened, twins)
    assert not torch.equal(first.weights["net.2.weight"], second.weights["net.2.weight"])


def test_scoring_that_cannot_be_stacked_is_done_one_by_one():
    class Median(m.Classifier):
        def validation_step(self, batch, batch_idx):
            self.log("val_loss", self.loss(batch), reduce_fx="max")

    with worker_for(Median) as (opened, info):
        assert info.stacking.passes == (False, True, False)
        ((trained, score),) = evaluated(opened, jobs_for(opened, [3]))
        assert score.fitness == opened.scorer.score(trained.weights, 0).fitness


def test_auto_trains_one_by_one_when_a_later_step_cannot_be_stacked():
    class Later(m.Classifier):
        def training_step(self, batch, batch_idx):
            loss = self.loss(batch)
            return loss / loss.item() if batch_idx == 5 else loss

    with worker_for(Later, executor="auto") as (opened, info):
        assert info.stacking
        jobs = jobs_for(opened, [8, 8])
        torch.testing.assert_close(evaluated(opened, jobs)[1][0].weights, opened.train(jobs[1], print).weights)


class Annealed(m.Classifier):
    def training_step(self, batch, batch_idx):
        return self.loss(batch) / (1 + self.current_epoch)


class Counting(m.Classifier):
    def build(self):
        super().build()
        self.clock = types.SimpleNamespace(steps=0)

    def training_step(self, batch, batch_idx):
        self.clock.steps += 1
        return self.loss(batch) * (self.clock.steps < 12)


class Indexing(m.Classifier):
    def training_step(self, batch, batch_idx):
        return self.loss(batch) * (2 if batch_idx == 7 else 1)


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
    Indexing.calls = getattr(Indexing, "calls", 0) + 1


def calling(function):
    class Calling(m.Classifier):
        def training_step(self, batch, batch_idx):
            function()
            return self.loss(batch)

    return Calling


@pytest.mark.parametrize(
    ("model", "replayed"),
    [(Normed, True), (Dropping, True), (calling(lambda: CALLS), True), (Counting, False), (Indexing, False)]
    + [
        (calling(each), False)
        for each in (count_globally, counter_in_a_closure(), count_on_a_class, partial(list.append, [], 0))
    ],
)
def test_a_replayed_step_gives_the_same_bits_or_is_not_replayed(model, replayed, monkeypatch):
    outcomes = []
    for threshold in (10**9, 3):
        monkeypatch.setattr(gradients, "STEPS_BEFORE_RECORDING", threshold)
        with worker_for(model) as (opened, _):
            jobs = jobs_for(opened, [20, 15])
            outcomes.append([trained.weights for _ in range(2) for trained, _ in evaluated(opened, jobs)])
            recorded = any(opened.evaluator.recordings.graphs.values())
    assert recorded == replayed
    torch.testing.assert_close(*outcomes, rtol=0, atol=0)


class Scheduled(m.Classifier):
    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.05)
        self.schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1.0)
        return [optimizer], [{"scheduler": self.schedule, "interval": "step"}]

    def training_step(self, batch, batch_idx):
        return self.loss(batch) * (-1 if self.schedule.last_epoch in (7, 8) else 1)


def test_a_recording_freezes_no_value_that_changes(monkeypatch):
    monkeypatch.setattr(gradients, "STEPS_BEFORE_RECORDING", 3)
    outside = {"weight": 1}

    class Weighted(m.Classifier):
        def training_step(self, batch, batch_idx):
            return self.loss(batch) * outside["weight"]

    for model in (Scheduled, Weighted):
        with worker_for(model) as (opened, _):
            jobs = jobs_for(opened, [12, 10])
            evaluated(opened, jobs)
            outside["weight"] *= -1
            for job, (trained, _) in zip(jobs, evaluated(opened, jobs), strict=True):
                torch.testing.assert_close(trained.weights, opened.train(job, print).weights)


@pytest.mark.parametrize("name", ["SGD", "AdamW"])
def test_each_slot_trains_at_its_own_rate(name):
    with worker_for(m.Classifier, **optimizer(name, weight_decay=0.1)) as (opened, _):
        rates = zip(jobs_for(opened, [9, 7, 7]), (0.001, 0.05, 0.01), strict=True)
        jobs = [replace(job, genes={"optimizer.lr": rate}) for job, rate in rates]
        assert len({job.stack_key(False) for job in jobs}) == 1
        for job, (trained, _) in zip(jobs, evaluated(opened, jobs), strict=True):
            torch.testing.assert_close(trained.weights, opened.train(job, print).weights)


class Branching(m.Classifier):
    def training_step(self, batch, batch_idx):
        loss = self.loss(batch)
        return loss if loss.item() > 1 else 2 * loss


class Remembering(m.Classifier):
    def build(self):
        super().build()
        self.register_buffer("last", torch.zeros(()))

    def training_step(self, batch, batch_idx):
        self.last = batch[0].sum()
        return self.loss(batch)


@pytest.mark.parametrize(
    ("model", "data", "settings", "reason"),
    [
        (m.TwoOptimizers, m.Points, {}, "it optimises manually"),
        (m.InitialisedAtFitStart, m.Points, {}, "on_fit_start is overridden"),
        (m.Classifier, m.StreamedPoints, {}, "its training data is a stream"),
        (m.Classifier, m.Points, optimizer("LBFGS"), "LBFGS is not known to treat each weight by itself"),
        (m.Classifier, m.Points, {"trainer": {"callbacks": L.Callback()}}, "trainer.callbacks"),
        (m.Plateau, m.Points, {}, "ReduceLROnPlateau"),
        (m.Recurrent, m.Points, {"fitness": "error"}, "torch.func cannot batch its training_step"),
        (Annealed, m.Points, {}, "its step uses the Trainer's state"),
        (Branching, m.Points, {}, "torch.func cannot batch its training_step.*item"),
        (Remembering, m.Points, {}, "it trains to other weights in a stack"),
    ],
)
def test_what_cannot_be_stacked_is_refused_with_the_reason_and_auto_goes_one_by_one(model, data, settings, reason):
    with pytest.raises(InputError, match=f"cannot be stacked, because {reason}"), worker_for(model, data, **settings):
        pass
    with worker_for(model, data, "auto", **settings) as (_, info):
        assert info.stacking is None


@pytest.mark.parametrize(
    ("model", "stacked"),
    [(m.Classifier, True), (Normed, True), (m.ConvNet, False), (Dropping, False), (m.OneCycle, False)],
)
def test_auto_stacks_only_what_is_verified_and_faster(model, stacked):
    with worker_for(model, executor="auto") as (_, info):
        assert bool(info.stacking) == stacked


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
