"""Tries the extremes of every gene for two steps, so that a mistake shows before any real work is spent."""

from typing import TYPE_CHECKING

import torch

from lightning_ga.core.errors import InputError
from lightning_ga.core.records import Tuning, Weights, shapes_of
from lightning_ga.core.seeds import derive
from lightning_ga.core.work import Job
from lightning_ga.worker import one_by_one
from lightning_ga.worker.training.fine_tune import TRIAL_LENGTH

if TYPE_CHECKING:
    from lightning_ga.worker.worker import Worker

_STEPS = 2


def try_genes(worker: Worker, weights: Weights) -> list[str]:
    """Raises InputError for a gene that cannot work, and returns notices about those that do nothing."""
    config, notices = worker.config, []
    tuning = Tuning("line" if config.needs.lines else "weights", length=TRIAL_LENGTH)
    for name, values in config.needs.genes.items():
        results = []
        for value in values:
            try:
                with worker.varied({name: value}) as varied:
                    if name.startswith("model.") and shapes_of(worker.initializer.fresh(0)) != shapes_of(weights):
                        raise InputError(f"{value!r} changes the shapes of the weights, so they cannot be inherited.")
                    job = Job(0, derive(config.seed, "genes"), _STEPS, weights, 0, {name: value}, tuning)
                    results.append(one_by_one.train(varied, job).weights)
            except InputError as error:
                cause = str(error).removeprefix(f"method.genes.{name}: ").removeprefix("method.genes: ")
                raise InputError(f"method.genes.{name}: {cause}") from None
        if len(set(map(repr, values))) > 1 and all(_same(results[0], each) for each in results[1:]):
            notices.append(f"The gene {name} made no difference in two trial steps. Does training use it?")
    return notices


def _same(a: Weights, b: Weights) -> bool:
    return a.keys() == b.keys() and all(torch.equal(each, b[key]) for key, each in a.items() if torch.is_tensor(each))
