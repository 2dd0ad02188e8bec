import functools
import time

import pandas as pd
import pytest
import torch

import lightning_ga
from lightning_ga import Candidate, Population, RunError, zoo
from tests import modules as m
from tests.support import Spy, evolve, results


@pytest.mark.parametrize("seed", range(3))
def test_a_run_keeps_its_promises(seed):
    spy = Spy()
    method = {"population": 5, "elite": 2, "mutation_rate": 0, "phi": {"min": 1, "max": 60}}
    run = evolve(seed=seed, method=method, stop={"generations": 4}, **spy.settings())
    table = run.individuals

    assert table.id.tolist() == list(range(5 + 3 * 3))  # Elites are not evaluated again.
    assert [spy.fits[id].updates for id in table.id] == table.phi.tolist() == table.steps.tolist()
    assert run.generations["best/fitness"].is_monotonic_decreasing
    best = run.result["best"]
    assert best["id"] == table.fitness.idxmin()
    assert (run.result["steps"], run.result["generations"]) == (table.steps.sum(), 4)

    module = zoo.MLP.load_from_checkpoint(run.best_checkpoint, map_location="cpu")
    for split, (x, y) in zip(("train", "test"), zoo.Digits().read(), strict=True):
        assert int((module(x).argmax(1) != y).sum()) / len(y) == best[f"{split}_error"]


def test_the_run_folder_has_the_documented_files_and_repeats_itself():
    run = evolve(out="first")
    assert run.result["stop_reason"] == "generations"
    columns = "id generation parent_a parent_b operators phi steps fitness train_error test_error seconds status"
    assert list(pd.read_csv("first/individuals.csv").columns[:12]) == columns.split()
    lightning_ga.evolve(config="first/config.yaml", out="second", progress=False)
    assert results("first") == results("second")
    assert results("first") != results(evolve(seed=1).folder)
    pd.testing.assert_frame_equal(lightning_ga.load("first").individuals, run.individuals)


def test_test_data_steers_nothing():
    class OtherTests(m.Points):
        def test_dataloader(self):
            x, y = m.examples(20, 9)
            return [(x * torch.nan, y)]

    first, second = (evolve(m.Classifier, data).individuals for data in (m.Points, OtherTests))
    columns = ["parent_a", "parent_b", "fitness", "cuts"]
    pd.testing.assert_frame_equal(first[columns], second[columns])
    assert first.test_error.notna().all()


def test_the_target_stops_the_run_at_the_end_of_a_generation():
    run = evolve(stop={"target": 0.5, "generations": 30})
    best = run.generations["best/fitness"]
    assert run.result["stop_reason"] == "target"
    assert best.iloc[-1] <= 0.5 < best.iloc[-2]


@pytest.mark.parametrize("steps", [1, 32, 41])
def test_the_step_budget_holds_to_within_one_fine_tune(steps):
    result = evolve(stop={"steps": steps, "generations": None}).result
    assert result["stop_reason"] == "steps"
    assert steps <= result["steps"] < steps + 8


def test_no_fine_tune_starts_after_the_deadline_and_the_clock_runs_on_after_resuming():
    class Slow(lightning_ga.Callback):
        def on_individual(self, record):
            time.sleep(1)

    run = evolve(stop={"seconds": 1, "generations": None}, callbacks=[Slow()], out="run")
    assert (run.result["stop_reason"], run.result["individuals"]) == ("seconds", 1)
    again = lightning_ga.resume("run", callbacks=[], progress=False)
    assert (again.result["stop_reason"], again.result["individuals"]) == ("seconds", 1)
    assert lightning_ga.resume("run", stop={"seconds": 2.5}, progress=False).result["individuals"] > 1


class SometimesDiverges(m.Classifier):
    def training_step(self, batch, batch_idx):
        doomed = batch_idx == 3 and torch.rand(()) < 0.5
        return self.loss(batch) * (torch.nan if doomed else 1)

    def validation_step(self, batch, batch_idx):
        self.log("gain", -self.loss(batch))


def test_a_diverged_child_is_abandoned_and_never_wins_even_when_maximising():
    run = evolve(SometimesDiverges, m.Points, fitness={"metric": "gain", "mode": "max"}, method={"population": 6})
    table = run.individuals
    diverged = table[table.status == "diverged"]
    assert set(diverged.steps) == {4}
    assert diverged.fitness.isna().all()
    assert run.result["best"]["fitness"] == table.fitness.max()
    assert not set(diverged.id) & {*table.parent_a.dropna(), *table.parent_b.dropna()}


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_fitness_that_is_not_finite_ranks_last(value):
    class Unscorable(m.Classifier):
        def validation_step(self, batch, batch_idx):
            self.log("gain", value if self.net[0].weight[0, 0] > 0 else -self.loss(batch))

    run = evolve(Unscorable, m.Points, fitness={"metric": "gain", "mode": "max"}, method={"population": 6})
    assert (run.individuals.status == "diverged").any()
    assert run.result["best"]["fitness"] < 0


def test_a_run_in_which_everything_diverges_fails():
    with pytest.raises(RunError, match=r"Every individual of generation 0 diverged.*learning rate"):
        evolve(functools.partial(zoo.MLP, inputs=64, lr=1e30), zoo.Digits, out="run")
    assert lightning_ga.load("run").result["stop_reason"] == "failed"
    assert lightning_ga.load("run").result["best"] is None


class Forgetful:
    """A user's method that starts over with less training each time, in two calls of `evaluate`."""

    width = 1

    def start(self, context):
        return self.advance(Population((), {"phi": 40}), context)

    def advance(self, population, context):
        phi = population.memory["phi"]
        (first,) = context.evaluate([Candidate(phi)])
        assert not hasattr(first, "test_error")
        return Population(tuple(context.evaluate([Candidate(phi, first.weights, (first.id,))])), {"phi": phi // 6})


def test_the_exported_model_is_the_best_ever_and_not_the_last_generations():
    spy = Spy()
    run = evolve(method={"class_path": "tests.engine.test_manager.Forgetful"}, **spy.settings())
    assert run.individuals.phi.tolist() == [40, 40, 6, 6, 1, 1]
    assert run.result["best"]["id"] == 1
    torch.testing.assert_close(run.best_module.state_dict(), spy.fits[1].end, rtol=0, atol=0)


def test_a_users_method_resumes_within_a_generation():
    whole = evolve(method=Forgetful(), out="whole")
    evolve(method=Forgetful(), stop={"steps": 81}, out="parts")
    lightning_ga.resume("parts", method=Forgetful(), stop={"steps": None}, progress=False)
    assert results("parts") == results(whole.folder)


def best_with_best(elites, others, rng):
    return [(elites[0], elites[0])] * len(others)


class Shrink:
    def __init__(self, factor: float):
        self.factor = factor

    def __call__(self, weights, layer, fresh, rng):
        return {**weights, **{key: weights[key] * self.factor for key in layer.owners}}, {"shrunk": layer.name}


def test_operators_can_be_the_users_own():
    spy = Spy()
    method = {
        "crossover_rate": 1,
        "mutation_rate": 1,
        "selection": "tests.engine.test_manager.best_with_best",
        "crossover": lambda a, b, layers, rng: (b, {"took": "=b"}),
        "mutation": {"class_path": "tests.engine.test_manager.Shrink", "init_args": {"factor": 0}},
    }
    run = evolve(method=method, stop={"generations": 2}, **spy.settings())
    table = run.individuals
    for child in table[table.generation == 1].itertuples():
        assert child.parent_a == child.parent_b == table[table.generation == 0].fitness.idxmin()
        assert not spy.fits[child.id].start[f"{child.shrunk}.weight"].any()
        assert child.took == "=b"
    assert set(pd.read_csv(run.folder / "individuals.csv").took.dropna()) == {"'=b"}  # Not a formula in a spreadsheet.


def test_a_callback_sees_the_run_and_can_stop_it():
    class Stopper(lightning_ga.Callback):
        def on_generation(self, generation):
            return generation.index == 1

        def on_end(self, result):
            self.result = result

    run = evolve(callbacks=(stopper := Stopper()))
    assert stopper.result == run.result
    assert (run.result["stop_reason"], run.result["generations"]) == ("callback", 2)


def test_sgd_trains_one_network_and_restarts_its_schedule():
    spy = Spy()
    run = evolve(method={"name": "sgd", "phi": 5}, **spy.settings())
    assert run.individuals.parent_a.tolist() == [pd.NA, 0, 1]
    torch.testing.assert_close(spy.fits[2].start, spy.fits[1].end, rtol=0, atol=0)
    assert spy.fits[0].rates == spy.fits[2].rates == pytest.approx([0.1 * 0.999**step for step in range(5)])
