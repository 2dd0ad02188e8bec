"""The GA's parts beyond the paper's, in real runs."""

import pytest
import torch

import lightning_ga
from lightning_ga import InputError
from lightning_ga.config.schema import Config
from lightning_ga.methods import Recommended
from tests import modules as m
from tests.support import DIGITS, Spy, evolve

BRIEF = {"name": "recommended", "founders": 4, "phi": 10}


def test_a_config_without_a_method_gets_it():
    assert Config.model_validate(DIGITS).method == Recommended()
    assert Config.model_validate(DIGITS | {"method": {"phi": 9}}).method == Recommended(phi=9)
    assert (Recommended().mutation_rate, Recommended(mutation="gaussian").mutation_rate) == (0, 0.2)


def test_founders_share_an_ancestor_and_children_go_on_from_the_mean_of_their_parents_last_steps():
    spy = Spy()
    table = evolve(m.Classifier, m.Points, method=BRIEF | {"soup": 0}, **spy.settings()).individuals
    assert table.phi.tolist() == [5] * 4 + [10] * 4
    for founder in range(1, 4):
        torch.testing.assert_close(spy.fits[founder].start, spy.fits[0].start, rtol=0, atol=0)
    for child in table[4:].itertuples():
        a, b = spy.fits[child.parent_a].end, spy.fits[child.parent_b].end
        torch.testing.assert_close(spy.fits[child.id].start, {key: (a[key] + b[key]) / 2 for key in a})


@pytest.mark.parametrize("stop", [{"generations": 4}, {"generations": None, "steps": 65}])
def test_the_soup_comes_last_and_wins_only_if_fitter(stop):
    run = evolve(m.Classifier, m.Points, method=BRIEF | {"soup": 3}, stop=stop)
    table = run.individuals
    assert table.operators.eq("soup").tolist()[-3:] == [False, True, True]
    assert (run.result["generations"], table.generation.max(), len(run.generations)) == (4, 3, 4)
    assert run.result["best"]["id"] == table.id[table.fitness.idxmin()]
    longer = lightning_ga.resume(run.folder, stop={"generations": 5, "steps": None}, progress=False).individuals
    assert longer.id.is_unique
    assert longer.operators[len(table) :].eq("soup").tolist() == [False, False, True, True]


class Unlucky(m.Classifier):
    """Individuals 4 and 5 diverge, and 6 collapses."""

    fits = None

    def on_train_batch_end(self, *_):
        if self.global_step % 10 == 5:  # The last step of a fine-tune.
            for each in self.parameters():
                each.data *= {4: torch.nan, 5: torch.nan, 6: -30}.get(Unlucky.fits, 1)


class Counting(lightning_ga.Callback):
    def on_start(self, plan):
        Unlucky.fits = 0

    def on_individual(self, record):
        Unlucky.fits += 1

    def on_end(self, result):
        Unlucky.fits = None


def test_without_an_elite_neither_divergence_nor_collapse_is_handed_on():
    method = BRIEF | {"average": 0, "soup": 0}
    table = evolve(Unlucky, m.Points, method=method, stop={"generations": 4}, callbacks=[Counting]).individuals
    assert table.status[4:6].eq("diverged").all()
    parents = table[["parent_a", "parent_b"]]
    assert parents[6:8].eq(table.fitness[:4].idxmin()).all(axis=None)
    assert parents[8:].eq(7).all(axis=None)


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
