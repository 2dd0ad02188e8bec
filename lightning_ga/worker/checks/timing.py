"""How long a step takes, for a method that plans by the clock and for the estimate that a run starts with."""

from dataclasses import replace
from typing import TYPE_CHECKING

from lightning_ga.core.records import Tuning
from lightning_ga.core.seeds import derive
from lightning_ga.core.work import Job, Outcome
from lightning_ga.worker.factory import do_nothing
from lightning_ga.worker.training.fine_tune import TRIAL_LENGTH

if TYPE_CHECKING:
    from lightning_ga.worker.worker import Worker

_FEWEST, _MOST, _SECONDS = 3, 100, 0.25


def time_steps(worker: Worker) -> tuple[float, float] | None:
    """As `ModelInfo.timing`. None if the trial's line ends or fails at once."""
    tuning = Tuning("line", length=TRIAL_LENGTH)
    job = Job(0, derive(worker.config.seed, "timing"), _FEWEST, None, 0, tuning=tuning, is_scored=False)

    def timed(phi: int) -> Outcome | Exception | None:
        return worker.evaluator.evaluate([replace(job, phi=phi)], {0}, do_nothing).get(0)

    job = worker.ready(job)
    short = [timed(_FEWEST) for _ in range(1 + bool(worker.info.replaying))][-1]  # A lane may have to be set up first.
    if not isinstance(short, Outcome):
        return None
    long = timed(min(_MOST, max(2 * _FEWEST, round(_FEWEST * _SECONDS / short.seconds))))
    if not (isinstance(long, Outcome) and long.steps > short.steps):
        return None
    step = max((long.seconds - short.seconds) / (long.steps - short.steps), long.seconds / long.steps / 3)
    return step, max(0.0, short.seconds - short.steps * step)
