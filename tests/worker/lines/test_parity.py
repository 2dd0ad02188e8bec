"""A line that is cut anywhere makes the steps of one uninterrupted `Trainer.fit`, and ends with its weights."""

import io
from contextlib import closing

import lightning as L
import pytest
import torch

from lightning_ga.config.schema import Config
from lightning_ga.core.records import Tuning
from lightning_ga.core.seeds import derive
from lightning_ga.core.work import Job
from lightning_ga.storage import checkpoint
from lightning_ga.worker.factory import do_nothing
from lightning_ga.worker.isolation import isolated, seed_all
from lightning_ga.worker.worker import Worker
from tests.support import small
from tests.worker.lines.projects import EPOCHS, PROJECTS, SCHEDULERS, TRACE, Data

pytestmark = pytest.mark.filterwarnings("ignore")
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
NOT_COPIED = {"Locked", "Generating", "compiled"}
NOT_STORED = {"Generating", "SelfPruning", "ModelPruning", "StochasticWeightAveraging"}


class SameRandomNumbers(L.Callback):
    def on_train_epoch_start(self, trainer, module):
        if not trainer.current_epoch:
            seed_all(derive(0, "fit"))


def uninterrupted(model, data, arguments):
    built = {key: [make() for make in arguments.get(key, ())] for key in ("callbacks", "plugins")}
    built["callbacks"].insert(0, SameRandomNumbers())
    TRACE.clear()
    (trainer := L.Trainer(accelerator="cpu", **QUIET, **arguments | built)).fit(model(), datamodule=data())
    return list(TRACE), trainer


def as_stored(carry):
    torch.save(checkpoint.encode(carry), file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def in_pieces(worker, phi, between):
    """The last outcome, what each piece traced, and all notices."""
    weights, carry, traces, notices = worker.fresh(0), {}, [], set()
    while not carry.get("ended"):
        TRACE.clear()
        job = Job(len(traces), 0, phi, weights, 0, tuning=Tuning("line", branches=False), carry=between(carry))
        (outcome,) = worker.evaluate([job], [job.id], do_nothing)
        assert outcome.steps == phi or outcome.carry["ended"]
        assert outcome.score.fitness is not None
        weights, carry = outcome.carry.get("weights", outcome.weights), outcome.carry
        traces.append(list(TRACE))
        notices.update(outcome.notices)
    return outcome, traces, notices


@pytest.mark.parametrize("name", PROJECTS)
def test_a_line_is_one_fit(name):
    model, arguments = PROJECTS[name]
    arguments = {"max_epochs": EPOCHS, **arguments}
    data = arguments.pop("data", Data)
    method = {"name": "recommended", "genes": {}}
    config = Config.model_validate(small(model=model, data=data, trainer=arguments, method=method))
    with isolated(config.worker_config()):  # With as many threads, which decide the rounding.
        trace, trainer = uninterrupted(model, data, arguments)
    with closing(Worker()) as worker:
        worker.open(config.worker_config(), 0, None)
        for phi, between in ((5, dict), (6, dict), (7, as_stored)):
            last, traces, notices = in_pieces(worker, phi, between)
            weights = last.carry.get("weights", last.weights)
            torch.testing.assert_close(weights, dict(trainer.lightning_module.state_dict()), rtol=0, atol=0)
            assert last.carry["trainer"][:2] == [trainer.current_epoch, trainer.global_step]
            is_copied = between is dict and name not in NOT_COPIED
            assert len(notices) == (name in NOT_STORED and not is_copied), notices
            if is_copied:
                assert [step for each in traces for step in each] == trace
            else:  # The training on which the state is imposed has traced steps of its own.
                assert traces[-1][-1] == trace[-1] or not last.steps


def test_every_scheduler_of_torch_is_among_them():
    assert set(torch.optim.lr_scheduler.__all__) - {"LRScheduler"} <= set(SCHEDULERS)
