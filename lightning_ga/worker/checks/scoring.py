"""Scores two batches of each split, to learn what can be measured on this module."""

from typing import Any

from lightning_ga.core.errors import InputError, suggest
from lightning_ga.core.records import Weights
from lightning_ga.core.settings import DEVIATIONS, Fitness
from lightning_ga.worker.data.loaders import map_loaders
from lightning_ga.worker.scoring.classification import NotAClassifier
from lightning_ga.worker.scoring.scorer import Scorer

_BATCHES = 2


def is_classifier(scorer: Scorer, fitness: Fitness, weights: Weights) -> bool:
    """Whether the built-in error can be counted. Raises `InputError` if it cannot and is the fitness."""
    required = fitness.is_error
    try:
        counts = [scorer.run(each, weights, _sample(each.sets))[1] for each in scorer.passes]
        for each in counts:
            each.error()
    except NotAClassifier as reason:
        if required:
            raise InputError(
                f"fitness.metric: the classification error does not apply, because {reason}. "
                "Name a value that validation_step logs."
            ) from None
        return False
    except Exception as error:
        if required:
            error.add_note("The built-in `error` calls the module's forward on a batch's inputs.")
            raise
        return False  # `forward` does not take the batch as it is, and nobody asked for the error.
    # A language model may shift its labels inside the step, so errors per position are counted only on request.
    return required or all(each.one_label_each for each in counts)


def first_logged(scorer: Scorer, weights: Weights) -> dict[str, float]:
    """What the module logs on the split of its fitness."""
    return scorer.run(scorer.passes[0], weights, _sample(scorer.passes[0].sets))[0]


def try_scoring(scorer: Scorer, metric: str, weights: Weights) -> None:
    """Try every pass, and raise `InputError` if the fitness metric is not among the results."""
    try:
        logged = [scorer.run(each, weights, _sample(each.sets))[0] for each in scorer.passes]
    except NotAClassifier as reason:
        raise InputError(f"fitness.metric: '{metric}' does not apply, because {reason}.") from None
    if metric != "error" and metric not in logged[0]:
        valid = {*logged[0], "error", "training_loss", *DEVIATIONS}
        raise InputError(f"fitness.metric: validation_step does not log '{metric}'. {suggest(metric, valid)}")


def _sample(sets: Any) -> Any:
    return map_loaders(lambda each: each.sample(_BATCHES), sets)
