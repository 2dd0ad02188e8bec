import math

import pytest
import torch

from lightning_ga import InputError
from tests import modules as m
from tests.support import Spy, evolve

SGD = {"class_path": "SGD", "init_args": {"lr": 0.2}}
DECAY = {"optimizer": SGD, "lr_scheduler": {"class_path": "StepLR", "init_args": {"step_size": 1}}}


def spied(method, steps, **settings):
    spy = Spy()
    run = evolve(
        m.Classifier, m.Points, method=method, stop={"generations": None, "steps": steps}, **settings | spy.settings()
    )
    return run, spy.fits


def test_the_baseline_is_one_fit_of_the_whole_budget():
    run, fits = spied({"name": "sgd", "phi": "all"}, 30, **DECAY)
    assert (run.result["stop_reason"], run.result["steps"]) == ("finished", 30)
    assert [each["lr"] for each in fits[0].settings[::12]] == pytest.approx([0.2, 0.02, 0.002])


def test_restarts_keep_the_weights_and_not_the_schedule():
    _, fits = spied({"name": "sgd", "phi": 15}, 30, **DECAY)
    torch.testing.assert_close(fits[1].start, fits[0].end)
    assert fits[0].rates == fits[1].rates


def test_the_strong_control_is_one_run_with_momentum_a_cosine_and_averaged_weights():
    run, fits = spied({"name": "strong", "rounds": 3}, 30, **DECAY)
    module = m.Classifier()
    module.load_state_dict(fits[0].start)
    optimizer, trail = torch.optim.SGD(module.parameters(), 1, momentum=0.9), []
    for step, batch in enumerate(batch for each in fits.values() for batch in each.batches):
        optimizer.param_groups[0]["lr"] = 0.02 * (1 + math.cos(math.pi * step / 30)) / 2
        optimizer.zero_grad()
        module.loss(batch).backward()
        optimizer.step()
        trail.append(module.net[0].weight.detach().clone())
    assert (len(trail), run.result["best"]["id"]) == (30, 2)
    torch.testing.assert_close(run.best_module.net[0].weight.data, torch.stack(trail[20:]).mean(0))


@pytest.mark.parametrize("method", [{"name": "strong"}, {"name": "sgd", "phi": "all"}])
def test_a_control_that_plans_needs_a_budget(method):
    with pytest.raises(InputError, match=r"needs trainer\.max_epochs, stop\.steps"):
        evolve(method=method)


class Noam(m.Classifier):
    """Its optimizer's rate of 1 is only a factor. The schedule peaks at 0.01."""

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 1.0)
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: 0.01 * min(step / 400, 20 / (step or 1) ** 0.5)
        )
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


def test_a_constant_rate_follows_the_modules_schedule_up_to_its_peak():
    spy = Spy()
    method = {"name": "recommended", "schedule": "constant", "genes": {}, "population": 1, "founders": 1, "phi": 250}
    evolve(Noam, m.Points, method=method, stop={"generations": 2}, **spy.settings())
    rates = [each["lr"] for id in (0, 2) for each in spy.fits[id].settings]
    assert rates == pytest.approx([0.01 * min(step / 400, 1) for step in range(500)])
