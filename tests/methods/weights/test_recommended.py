"""The default method, in real runs."""

import re
from dataclasses import replace

import lightning as L
import mlflow
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import lightning_ga
from lightning_ga import InputError
from lightning_ga.config.schema import Config
from lightning_ga.core.budget import Budget
from lightning_ga.core.settings import Fitness, Stop
from lightning_ga.methods import Recommended
from lightning_ga.methods.base import Context
from lightning_ga.methods.weights.rounds import Round, Sizes
from tests import modules as m
from tests.support import DIGITS, Spy, evolve

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}


def test_a_config_without_a_method_gets_it():
    assert Config.model_validate(DIGITS).method == Recommended()
    assert Config.model_validate(DIGITS | {"method": {"phi": 9}}).method == Recommended(phi=9)
    assert (Recommended().mutation_rate, Recommended(mutation="gaussian").mutation_rate) == (0, 0.2)


def planned(trainings, model=m.Classifier, data=m.Points, method=None, steps=120, **settings):
    settings = {"executor": {"name": "replayed", "workers": 1}, "trainer": {"max_steps": steps}} | settings
    stop = {"generations": None, "trainings": trainings}
    return evolve(model, data, method={"name": "recommended", **(method or {})}, stop=stop, **settings)


def line_of(table, id):
    rows = table.set_index("id")
    return [id] if pd.isna(rows.parent_a[id]) else [*line_of(table, rows.parent_a[id]), id]


def test_one_training_is_spent_on_halving_and_then_on_one_line_whose_rate_falls_to_nothing():
    spy = Spy()
    method = {"soup": 0, "genes": {"optimizer.lr": {"log": [1e-4, 1]}}}
    run = planned(1, steps=900, method=method, executor={"name": "serial"}, **spy.settings(max_steps=900))
    table = run.individuals.query("phi > 0")
    widths = table.groupby("generation").size().tolist()
    assert (widths[:3], set(widths[3:])) == ([8, 4, 2], {1})
    assert 890 <= run.result["steps"] <= 900
    rates = [each["lr"] for id in table.query("generation >= 3").id for each in spy.fits[id].settings]
    assert rates == pytest.approx(np.linspace(rates[0], 0, len(rates) + 1)[:-1], rel=0.02, abs=rates[0] / 500)


def test_the_users_own_fit_runs_to_its_end_unchanged_and_the_winner_is_no_worse():
    spy = Spy()
    run = planned(2.5, executor={"name": "serial"}, **spy.settings(max_steps=120))
    table = run.individuals
    (end,) = (id for id in table.id[table.phi > 0] if is_own_and_whole(table, id, spy))
    module = m.Classifier()
    module.load_state_dict(spy.fits[0].start)
    batches = [batch for id in line_of(table, end) for batch in spy.fits[id].batches]
    L.Trainer(max_epochs=1, **QUIET).fit(module, DataLoader(batches, None))
    torch.testing.assert_close(spy.fits[end].end, module.state_dict(), rtol=0, atol=0)
    assert run.result["best"]["fitness"] <= table.fitness[end]
    assert table.fitness[end] == pytest.approx(module.loss(m.examples(70, 1)).item(), rel=1e-5)


def is_own_and_whole(table, id, spy):
    rates = [each["lr"] for one in line_of(table, id) for each in spy.fits[one].settings]
    return len(rates) == 120 and len(set(rates)) == 1


def test_weights_that_training_only_spoils_win_as_they_are():
    start = evolve(m.Classifier, m.Points, out="first")
    spoilt = {"class_path": "SGD", "init_args": {"lr": 0.5, "maximize": True}}
    run = planned(1, start_from=start.best_checkpoint, optimizer=spoilt, executor={"name": "serial"}, steps=40)
    assert run.individuals.operators[run.result["best"]["id"]] == "start"
    assert run.result["best"]["fitness"] == pytest.approx(start.result["best"]["fitness"])


@pytest.mark.parametrize(("steps", "copies"), [(120, True), (132, False)])
def test_the_worst_take_the_weights_of_the_best_unless_lines_are_long_enough_to_overfit(steps, copies):
    table = planned(9, steps=steps, method={"population": 4}).individuals
    bred = table[table.operators == "copy+genes"]
    assert len(bred) > 1
    assert ("genes_from" not in table) == copies
    assert any(table.parent_a[table.operators == "copy"].isin(bred.parent_a)) or not copies


def test_with_no_stop_a_run_takes_a_few_trainings_says_so_and_can_be_extended(capsys):
    settings = {"trainer": {"max_epochs": 10, "accelerator": "cpu"}, "tracking": False, "executor": {"workers": 1}}
    run = lightning_ga.evolve(m.Classifier, m.Points, **settings)
    assert re.search(
        r"Plan: \d+ → .* lines of up to 120 steps beside your own fit.*; about 0:00:0", capsys.readouterr().err
    )
    before = run.result
    assert 3 * 120 < before["steps"] <= 4 * 120
    assert lightning_ga.resume(run.folder, progress=False).result["individuals"] == before["individuals"]
    longer = lightning_ga.resume(run.folder, stop={"trainings": 8}, progress=False)
    assert 7 * 120 <= longer.result["steps"] <= 8 * 120
    assert longer.result["best"]["fitness"] <= before["best"]["fitness"]
    assert longer.individuals.id.is_unique


def test_without_a_length_a_run_ends_on_a_plateau():
    result = lightning_ga.evolve(m.Classifier, m.Points, tracking=False, progress=False, executor={"workers": 1}).result
    assert (result["stop_reason"], result["generations"] > 5) == ("plateau", True)


def test_any_method_ends_after_so_many_generations_without_a_gain():
    run = evolve(
        m.Classifier, m.Points, method={"phi": 0, "mutation_rate": 0.1}, stop={"generations": 99, "patience": 2}
    )
    assert run.result["stop_reason"] == "plateau"
    assert run.result["generations"] == run.individuals.generation[run.result["best"]["id"]] + 3


def test_a_budget_in_seconds_keeps_every_worker_busy_until_the_rate_has_fallen():
    settings = {"executor": {"name": "replayed", "workers": 2}, "stop": {"generations": None, "seconds": 2}}
    run = evolve(m.Classifier, m.Points, method={"name": "recommended"}, **settings)
    assert run.individuals.query("phi > 0").groupby("generation").size().min() >= 2
    assert run.result["stop_reason"] in ("finished", "seconds")


@given(st.integers(1, 10**5), st.floats(0.05, 100), st.sampled_from([None, 1, 3, 16]), st.sampled_from([None, 7, 500]))
def test_any_plan_spends_no_more_than_its_budget_and_ends_the_users_own_fit(length, trainings, population, phi):
    total = max(200, min(round(length * trainings), 2000 * (phi or 10**9)))
    context = Context(0, None, (), Fitness(), None, None, Budget(Stop(steps=total)), training_steps=length)
    race, spent = Round.planned(Sizes(phi, population, None), context, True), 0
    assert race.has_control == (total >= 2 * length and population != 1)
    while not race.is_over:
        context = replace(context, budget=replace(context.budget, steps=spent))
        steps, fall = race.next_stretch(context, True)
        own = min(race.control_phi(steps, context), length - race.control_position) if race.has_control else 0
        spent += race.width * steps + own
        race.position, race.control_position = race.position + steps, race.control_position + own
        assert steps > 0 and (not fall or 1 >= fall[0] >= fall[1] >= 0)
    assert race.position <= length and spent <= total + race.last
    assert race.control_position == length * race.has_control


class Unlucky(m.Classifier):
    """Diverges from the 12th step of a line on, for as long as `spell` lasts."""

    spell = 0

    def on_train_batch_end(self, *_):
        if self.global_step >= 12 and Unlucky.spell:
            Unlucky.spell -= 1
            self.net[0].bias.data *= torch.nan


def test_a_generation_that_diverges_is_tried_again_from_its_parents():
    class Casting(lightning_ga.Callback):
        def on_start(self, plan):
            Unlucky.spell = 1

    method = {"name": "recommended", "phi": 12, "population": 1, "founders": 2, "soup": 0}
    table = evolve(Unlucky, m.Points, method=method, stop={"generations": 4}, callbacks=[Casting()]).individuals
    table = table.query("generation > 0")
    assert table.status.tolist() == ["diverged", "ok", "ok"]
    assert table.parent_a.iloc[0] == table.parent_a.iloc[1]


class Many(m.Points):
    def setup(self, stage):
        self.sets = [self.wrap(*m.examples(count, seed)) for seed, count in enumerate((4000, 70, 4000))]


def test_errors_that_are_dear_are_left_out_but_for_the_winner_whose_checkpoint_trains_on():
    run = planned(1, data=Many, tracking={"enabled": True})
    best, table, (x, y) = run.result["best"], run.individuals, m.examples(4000, 2)
    assert table.id[table.test_error.notna()].tolist() == [best["id"]]
    assert best["test_error"] == pytest.approx((run.best_module(x).argmax(1) != y).double().mean().item())
    assert pd.read_csv(run.folder / "individuals.csv").test_error[best["id"]] == pytest.approx(best["test_error"])
    logged = mlflow.MlflowClient("sqlite:///mlflow.db").get_run(run.result["mlflow_run_id"]).data.metrics
    assert logged["test_error"] == best["test_error"]
    trainer = L.Trainer(max_steps=121, **QUIET)
    trainer.fit(m.Classifier(), Many(), ckpt_path=run.best_checkpoint)
    assert next(iter(trainer.optimizers[0].state.values()))["step"] == 121


@pytest.mark.parametrize("executor", ["serial", "stacked"])
def test_phi_0_is_pure_neuroevolution(executor):
    method = {"population": 8, "phi": 0, "selection": "tournament", "crossover": "uniform", "mutation": "gaussian"}
    settings = {"executor": {"name": executor, "workers": 1}, "fitness": "sse", "stop": {"generations": 12}}
    run = evolve(m.Classifier, m.Points, method=method | {"mutation_rate": 1, "mutation_strength": 0.5}, **settings)
    table = run.individuals
    assert run.result["steps"] == 0
    assert run.result["best"]["fitness"] < 0.95 * table.fitness[:8].min()
    assert torch.equal(m.Classifier.load_from_checkpoint(run.best_checkpoint).net[0].bias, run.best_module.net[0].bias)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": {"phi": 0}, "stop": {"generations": None, "steps": 9}}, "takes no steps"),
        ({"method": {"selection": "Tornament"}}, "Did you mean 'tournament'"),
    ],
)
def test_a_mix_that_cannot_work_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        evolve(**settings)
