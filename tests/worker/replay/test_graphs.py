"""A lane of CUDA graphs gives each individual what a Trainer would."""

import functools
import random
from dataclasses import replace

import lightning as L
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lightning_ga import InputError, zoo
from lightning_ga.core.records import Tuning
from lightning_ga.worker.factory import do_nothing
from lightning_ga.worker.replay import cuda, lane
from tests import modules as m
from tests.support import evaluated
from tests.worker.replay.lanes import (
    CASES,
    DEFAULT,
    GPU,
    Drifting,
    Everything,
    Gru,
    Measured,
    Normed,
    Padded,
    Sized,
    assert_as_under_a_trainer,
    assert_two_generations,
    jobs_for,
    optimizer,
    worker_for,
)

pytestmark = pytest.mark.usefixtures("gpu_or_emulation")
needs_gpu = pytest.mark.skipif(not GPU, reason="needs a CUDA GPU")


# The tapes' tests have all cases, and share most of the code.
EMULATED = (
    "AdamW in bf16-mixed",
    "clipped, accumulated",
    "convolution",
    "in place",
    "loader workers",
    "padded",
    "stream",
)


@pytest.fixture
def recordings(monkeypatch):
    """How often each recording has been replayed."""
    counts, record = [], cuda.Stream.record

    def counting(self, step):
        (replay, result), place = record(self, step), len(counts)
        counts.append(0)

        def counted():
            counts[place] += 1
            replay()

        return counted, result

    monkeypatch.setattr(cuda.Stream, "record", counting)
    return counts


@pytest.mark.parametrize("case", CASES if GPU else EMULATED)
def test_two_generations_equal_those_of_one_trainer_each(case, recordings):
    model, data, settings = CASES[case]
    # One flip in the rounding to bfloat16 changes a gradient by a hundredth. TF32 in cuDNN does the like.
    tolerance = 5e-3 if "bf16" in case else 1e-3 if GPU and case in ("convolution", "recurrent") else 1e-4
    with worker_for(model, data, **settings) as (opened, info):
        assert all(info.replaying.passes)
        assert_two_generations(opened, info, case, tolerance)
    assert sum(recordings) > 25


@pytest.mark.parametrize(
    ("kind", "genes"),
    [
        (optimizer("AdamW"), {"lr": (0.001, 0.05), "weight_decay": (0.0, 1.0)}),
        (optimizer("Adam", amsgrad=True), {"beta1": (0.5, 0.9), "beta2": (0.9, 0.999), "eps": (1e-6, 1e-2)}),
        (optimizer("Adam"), {"lr_factor": (0.1, 1), "weight_decay": (0.0, 0.1)}),
        (optimizer("SGD"), {"momentum": (0.1, 0.9), "weight_decay": (0.0, 0.1)}),
        (optimizer("SGD", momentum=0.5, nesterov=True), {"momentum": (0.1, 0.9)}),
        pytest.param(optimizer("RAdam", decoupled_weight_decay=True), {"weight_decay": (0.0, 1.0)}, marks=needs_gpu),
    ],
)
def test_one_recording_serves_any_optimizer_genes(kind, genes, recordings):
    rng = random.Random(0)
    with worker_for(m.Classifier, **kind) as (opened, info):
        opened.evaluator.most_lanes = 1
        jobs = [
            replace(job, genes={f"optimizer.{name}": rng.uniform(*each) for name, each in genes.items()})
            for job in jobs_for(opened, [12] * 4, tuning=DEFAULT)
        ]
        recordings[:] = [0] * (before := len(recordings))
        assert_as_under_a_trainer(opened, info, jobs)
    assert len(recordings) - before == 1 + info.passes


class Jittery(torch.optim.lr_scheduler.LRScheduler):
    """A user's scheduler, which sets more than the rate."""

    def get_lr(self):
        self.optimizer.param_groups[0]["momentum"] = 0.5 + 0.1 * (self.last_epoch % 3)
        return self.base_lrs


@pytest.mark.parametrize("tuning", [Tuning(), Tuning(cosine=(0.0, 1.0)), DEFAULT], ids=["own", "cosine", "constant"])
@pytest.mark.parametrize(
    "make",
    [
        lambda made, _: torch.optim.lr_scheduler.ExponentialLR(made, 0.9),
        lambda made, trainer: torch.optim.lr_scheduler.OneCycleLR(made, 0.05, trainer.estimated_stepping_batches),
        lambda made, _: Jittery(made),
    ],
    ids=["exponential", "one cycle", "user's"],
)
def test_jobs_that_could_share_a_schedule_each_follow_their_own(make, tuning):
    class Scheduled(m.Classifier):
        def configure_optimizers(self):
            made = torch.optim.SGD(self.parameters(), 0.05, momentum=0.5)
            return [made], [{"scheduler": make(made, self.trainer), "interval": "step"}]

    with worker_for(Scheduled) as (opened, info):
        opened.evaluator.most_lanes = 2
        jobs = jobs_for(opened, [9, 20, 9, 14], tuning=tuning)
        jobs[2] = replace(jobs[2], genes={"optimizer.lr_factor": 0.3})
        assert_as_under_a_trainer(opened, info, jobs)


@pytest.mark.parametrize("tuning", [Tuning(), DEFAULT, replace(DEFAULT, average=0.9)], ids=["last", "all", "uneven"])
def test_steps_are_replayed_in_bursts_between_samples_and_short_batches(tuning, recordings):
    class Long(m.Points):
        def train_dataloader(self):
            return DataLoader(TensorDataset(*m.examples(1000, 0)), 16)

    with worker_for(Normed, Long, **optimizer("SGD", lr=0.002)) as (opened, info):
        recordings[:] = [0] * len(recordings)
        assert_as_under_a_trainer(opened, info, jobs_for(opened, [550], tuning=tuning))
    assert sum(recordings) < 300


def test_long_fine_tunes_follow_a_cosine():
    with worker_for(m.Classifier, **optimizer("SGD")) as (opened, info):
        tuning = Tuning("line", cosine=(0.2, 0.9), momentum=0.9, average=1.0)
        assert_as_under_a_trainer(opened, info, jobs_for(opened, [2 * lane.PLANNED_STEPS + 9], tuning=tuning))


def test_genes_of_the_model_and_the_data_apply():
    with worker_for(Everything, Sized) as (opened, info):
        genes = [{"model.dropout": 0.1}, {"model.dropout": 0.6}, {"data.batch_size": 8}, {}]
        jobs = [replace(job, genes=each) for job, each in zip(jobs_for(opened, [6] * 4), genes, strict=True)]
        assert_as_under_a_trainer(opened, info, jobs)


@needs_gpu
def test_the_zoos_warping_runs_within_the_recording():
    with worker_for(functools.partial(zoo.MLP, 64, [16]), zoo.Digits(augment=1.0)) as (opened, info):
        assert info.replaying.resident
        assert_as_under_a_trainer(opened, info, jobs_for(opened, [50, 7]))


def test_a_result_depends_on_neither_its_lane_nor_its_neighbours():
    with worker_for(functools.partial(Everything, "AdamW")) as (opened, _):
        jobs = jobs_for(opened, [150, 40, 40, 9], tuning=DEFAULT)
        together = evaluated(opened, jobs)
        opened.evaluator.most_lanes = 1
        alone = evaluated(opened, jobs[::-1])[::-1]
        twin, _ = evaluated(opened, [replace(jobs[1], seed=0)])[0]
    for (first, first_score), (second, second_score) in zip(together, alone, strict=True):
        torch.testing.assert_close(first.weights, second.weights, rtol=0, atol=0)
        assert first_score.metrics == second_score.metrics
    assert not torch.equal(twin.weights["net.0.weight"], alone[1][0].weights["net.0.weight"])


def test_one_that_diverges_ends_early_and_harms_neither_its_neighbour_nor_its_lane():
    with worker_for(Normed) as (opened, _):
        jobs = jobs_for(opened, [5000, 9], tuning=DEFAULT)
        short = replace(jobs[0], phi=9)
        before = evaluated(opened, [short, jobs[1]])
        broken = replace(jobs[0], weights={**jobs[0].weights, "net.3.bias": torch.full([3], torch.inf)})
        (diverged, score), neighbour = evaluated(opened, [broken, jobs[1]])
        after = [*evaluated(opened, [short]), neighbour]
    assert (diverged.weights, diverged.steps, score.fitness) == ({}, lane.PLANNED_STEPS, None)
    torch.testing.assert_close(
        [each.weights for each, _ in after], [each.weights for each, _ in before], rtol=0, atol=0
    )


def test_when_memory_runs_out_fewer_run_at_once(monkeypatch):
    with worker_for(Normed) as (opened, _):
        jobs = jobs_for(opened, [40] * 6)
        expected = evaluated(opened, jobs)
        opened.evaluator.release()
        record = cuda.Stream.record

        def within_memory(self, step):
            if len(opened.evaluator._lanes) > room:
                raise torch.OutOfMemoryError("CUDA out of memory")
            return record(self, step)

        monkeypatch.setattr(cuda.Stream, "record", within_memory)
        for room in (2, 0):
            found = evaluated(opened, jobs)
            assert opened.evaluator.most_lanes == room
            torch.testing.assert_close([each.weights for each, _ in found], [each.weights for each, _ in expected])
            opened.evaluator.release()


class Hungry(m.Classifier):
    def loss(self, batch):
        return super().loss(batch) + self.net[0].weight.new_zeros(2**28)[0]


@needs_gpu
def test_a_gpu_with_room_for_few_lanes_trains_them_all():
    with worker_for(Hungry) as (opened, info):
        cuda.free_memory()
        torch.cuda.set_per_process_memory_fraction(12 * 2**30 / torch.cuda.mem_get_info()[1])
        try:
            assert_as_under_a_trainer(opened, info, jobs_for(opened, [200] * 16))
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)
        assert 1 <= opened.evaluator.most_lanes < 16


def stepping(step, base=m.Classifier):
    return type("Stepping", (base,), {"training_step": lambda self, batch, batch_idx: step(self, batch, batch_idx)})


class Scheduled(m.Classifier):
    def configure_optimizers(self):
        made = torch.optim.SGD(self.parameters(), 0.05)
        self.schedule = torch.optim.lr_scheduler.ExponentialLR(made, 0.9)
        return [made], [{"scheduler": self.schedule, "interval": "step"}]


class Rated(Scheduled):
    def configure_optimizers(self):
        (made,), schedules = super().configure_optimizers()
        self.group = made.param_groups[0]
        return [made], schedules

    def training_step(self, batch, batch_idx):
        return self.loss(batch) * (1 if self.group["lr"] > 0.01 else 2)


class Hooked(m.Classifier):
    def configure_optimizers(self):
        made = super().configure_optimizers()
        made.register_step_post_hook(lambda *_: self.net[0].weight.data.clamp_(-1, 1))
        return made


class Stacked(Gru):
    def build(self):
        self.gru, self.head = nn.GRU(4, 8, 2, batch_first=True, dropout=0.2), nn.Linear(8, 3)


def counting(self, batch, _):
    self.calls = getattr(self, "calls", 0) + 1
    return self.loss(batch)


def rebinding(self, batch, _):
    self.offset = self.offset + 0.01
    return m.Classifier.loss(self, batch)


@pytest.mark.parametrize(
    ("model", "data", "settings", "reason"),
    [
        (m.TwoOptimizers, m.Points, {}, "it optimises manually"),
        (m.InitialisedAtFitStart, m.Points, {}, "on_fit_start is overridden"),
        (m.Classifier, m.Points, {"trainer": {"callbacks": L.Callback()}}, "trainer.callbacks"),
        (m.Classifier, m.Points, optimizer("Adagrad"), "Adagrad is not among the optimizers"),
        (m.Classifier, m.Points, optimizer("SGD", momentum=0.9, dampening=0.5), "its optimizer has dampening"),
        (Hooked, m.Points, {}, "its optimizer has hooks"),
        (Rated, m.Points, {}, "its step may depend on Python state"),
        (Stacked, m.Points, {}, "cuDNN has one random state"),
        (stepping(lambda self, b, _: self.loss(b) / self.loss(b).item()), m.Points, {}, "its step makes the host wait"),
        (stepping(lambda self, b, index: self.loss(b) * (index % 2)), m.Points, {}, "its step uses batch_idx"),
        (stepping(lambda self, b, _: self.loss(b) * (1 + self.global_step)), m.Points, {}, "its step uses the Trainer"),
        (
            stepping(lambda self, b, _: self.loss(b) * random.random()),
            m.Points,
            {},
            "its step may depend on Python state",
        ),
        (stepping(counting), m.Points, {}, "its step may depend on Python state"),
        (stepping(rebinding, Drifting), m.Points, {}, "its step may depend on Python state"),
        (
            stepping(lambda self, b, _: self.loss(b) * (self.schedule.last_epoch < 99), Scheduled),
            m.Points,
            {},
            "its step reads the state of ExponentialLR",
        ),
        (
            stepping(lambda self, b, _: self.loss(b) * self.accuracy(self(b[0]), b[1]), Measured),
            m.Points,
            {},
            "its step .*(torchmetrics|Unavailable)",
        ),
        (
            stepping(lambda self, b, _: self.loss((b["x"], b["y"])) * (b["name"] == "text")),
            Padded,
            {},
            "its step uses a part of its batch that is not a tensor",
        ),
    ],
)
def test_what_cannot_be_replayed_is_refused_with_the_reason(model, data, settings, reason):
    with pytest.raises(InputError, match=f"cannot be replayed, because {reason}"), worker_for(model, data, **settings):
        pass


def test_a_step_that_changes_later_is_noticed_and_a_trainer_does_the_job_again():
    outside = {"weight": 1}
    with worker_for(stepping(lambda self, b, _: self.loss(b) * outside["weight"])) as (opened, _):
        jobs = jobs_for(opened, [20, 5])
        evaluated(opened, jobs)
        outside["weight"] = -1
        for job, (trained, _) in zip(jobs, evaluated(opened, jobs), strict=True):
            torch.testing.assert_close(trained.weights, opened.train(job, do_nothing).weights)


def test_scoring_that_cannot_be_replayed_runs_under_a_trainer():
    class Worst(m.Classifier):
        def validation_step(self, batch, batch_idx):
            self.log("val_loss", self.loss(batch), reduce_fx="max")

    with worker_for(Worst) as (opened, info):
        assert info.replaying.passes == (False, True, False)
        assert_as_under_a_trainer(opened, info, jobs_for(opened, [3, 3]))
