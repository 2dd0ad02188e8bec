"""What is done once for a run that has stopped: its winner is completed, and an ensemble is chosen."""

from collections.abc import Sequence
from dataclasses import replace

from lightning_ga.core.frozen import packed
from lightning_ga.core.model_info import ModelInfo
from lightning_ga.core.records import ATTRIBUTES_KEY, Individual, Tuning
from lightning_ga.core.work import Ensemble, Job
from lightning_ga.executors.base import Executor
from lightning_ga.storage.checkpoint import State


def complete_best(state: State, info: ModelInfo, executor: Executor, threads: int) -> bool:
    """Give the winner the errors and the Trainer's state that it lacks, and verify it. True if its record changed."""
    if not (state.best and state.best_checkpoint):
        return False
    before = state.best
    if state.incomplete:
        lacks_errors = state.incomplete.carry["lacks_errors"]
        job = replace(_as_job(state.incomplete, info), is_scored=lacks_errors, threads=threads)
        checkpoint, score = executor.call("complete", job, "loops" not in state.best_checkpoint)
        state.best_checkpoint, state.incomplete = checkpoint or state.best_checkpoint, None
        if lacks_errors:
            train_error = score.train_error if before.train_error is None else before.train_error
            metrics = before.metrics | dict(score.metrics)
            state.best = replace(before, train_error=train_error, test_error=score.test_error, metrics=metrics)
    if info.needs_verifying or ATTRIBUTES_KEY in state.best_checkpoint:
        state.best_checkpoint = executor.call("verify", state.best_checkpoint, before.fitness or 0.0, before.genes)
    return state.best != before


def choose_ensemble(
    snapshots: Sequence[Individual], to_beat: float, info: ModelInfo, executor: Executor, threads: int
) -> Ensemble | None:
    """`snapshots` are best first. Those that take other inputs than the best cannot join it."""
    alike = [
        replace(_as_job(each, info), threads=threads)
        for each in snapshots
        if all(each.genes.get(name) == snapshots[0].genes.get(name) for name in info.scoring_genes)
    ]
    return executor.call("ensemble", alike, to_beat) if len(alike) > 1 else None


def _as_job(individual: Individual, info: ModelInfo) -> Job:
    job = Job(individual.id, 0, 0, individual.weights, 0, individual.genes, Tuning("line"), individual.carry)
    return packed(replace(job, structure=individual.structure), info.frozen)
