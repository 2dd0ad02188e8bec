"""Scores two batches of each split, to learn what can be measured on this module."""

from typing import Any

from lightning_ga.core.errors import InputError, suggest
from lightning_ga.core.records import Weights
from lightning_ga.core.settings import DEVIATIONS, Fitness
from lightning_ga.worker.data.loaders import Data, map_loaders
from lightning_ga.worker.scoring.classification import NotAClassifier
from lightning_ga.worker.scoring.scorer import Scorer

_BATCHES = 2


def is_classifier(scorer: Scorer, fitness: Fitness, weights: Weights, data: Data) -> bool:
    """Whether the built-in error can be counted. Raises `InputError` if it cannot and is the fitness."""
    required = fitness.is_error
    try:
        counts = [scorer.run(each, weights, _sample(each.sets))[1] for each in scorer.passes if each.split != "test"]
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
    if required or all(each.one_label_each for each in counts):
        try_test_data(scorer, data, weights)
        return True
    return False


def try_test_data(scorer: Scorer, data: Data, weights: Weights) -> None:
    """Drop test data that cannot be scored, such as that without labels. `Trainer.fit` would never read it."""
    for plan in (each for each in scorer.passes if each.split == "test"):
        try:
            scorer.run(plan, weights, _sample(plan.sets))[1].error()
        except InputError:
            raise
        except Exception as error:
            data.drop_test(error)


def first_logged(scorer: Scorer, weights: Weights) -> dict[str, float]:
    """What the module logs on the split of its fitness."""
    return scorer.run(scorer.passes[0], weights, _sample(scorer.passes[0].sets))[0]


def try_scoring(scorer: Scorer, metric: str, weights: Weights) -> bool | None:
    """Try every pass, and return whether the fitness metric says that higher is better. It must be logged."""
    try:
        logged = [scorer.run(each, weights, _sample(each.sets))[0] for each in scorer.passes]
    except NotAClassifier as reason:
        raise InputError(f"fitness.metric: '{metric}' does not apply, because {reason}.") from None
    if metric != "error" and metric not in logged[0]:
        valid = {*logged[0], "error", "training_loss", *DEVIATIONS}
        raise InputError(f"fitness.metric: validation_step does not log '{metric}'. {suggest(metric, valid)}")
    return scorer.higher_is_better


def _sample(sets: Any) -> Any:
    return map_loaders(lambda each: each.sample(_BATCHES), sets)
