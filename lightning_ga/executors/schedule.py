"""The order in which workers take a generation's tasks, so that they all finish together."""

import functools
import math
from collections import defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from lightning_ga.core.work import Job, Outcome, Problem, Score, Survey, Trained
from lightning_ga.executors.base import StepReport


@dataclass(frozen=True, eq=False)
class Task:
    """A call of one method of a worker's session."""

    method: str
    args: tuple[Any, ...]
    job: Job | None = None
    progress: Any = None


class Schedule(Protocol):
    def take(self, time_left: float) -> Task | None:
        """The task for an idle worker, if there is one now."""

    def finish(self, task: Task, result: Any) -> list[Outcome]:
        """Take a task's result, and return the outcomes that it completes."""


def plan(
    jobs: Sequence[Job], wanted: Collection[int], problem: Problem, survey: Survey, workers: int, report: StepReport
) -> Schedule:
    if survey.graphs_at_once and not any(job.phi for job in jobs):
        return Batches(jobs, wanted, survey.graphs_at_once)
    if survey.stacking:
        return Groups("run_stack", stacks(jobs, problem.stack, survey.reads_phi), wanted, report)
    jobs = [job for job in jobs if job.id in wanted]
    if survey.replaying:  # A lane's result does not depend on its neighbours, so any worker may take any job.
        return Groups("run_lanes", _dealt(jobs, problem.stack, workers), wanted, report)
    return OneByOne(jobs, survey.passes, workers, report)


def stacks(jobs: Sequence[Job], size: int, reads_phi: bool) -> list[Sequence[Job]]:
    """Jobs are dealt into stacks whatever the number of workers, and whichever of them are wanted.

    Rounding depends on a stack's shape, so only then does a job give the same bits in every run.
    """
    alike = defaultdict(list)
    for job in jobs:
        alike[job.stack_key(reads_phi)].append(job)
    return [stack for each in alike.values() for stack in _dealt(each, size)]


def _dealt(jobs: Sequence[Job], size: int, at_least: int = 1) -> list[Sequence[Job]]:
    count = min(len(jobs), max(at_least, math.ceil(len(jobs) / size)))
    return [jobs[first::count] for first in range(count)]


class OneByOne:
    """Each job is scored as soon as it is trained, but for the last few: their short passes fill the end."""

    def __init__(self, jobs: Sequence[Job], passes: int, workers: int, report: StepReport) -> None:
        self._untrained = deque(jobs)
        self._unscored: list[Task] = []
        self._passes, self._workers, self._report = passes, workers, report
        self._trained: dict[int, Trained] = {}
        self._scores: dict[int, dict[int, Score]] = defaultdict(dict)
        self._longest: dict[int | None, float] = defaultdict(float)
        self._started = False

    def take(self, time_left: float) -> Task | None:
        if time_left <= 0 and self._started:
            self._untrained.clear()
        self._started = True
        # Near the deadline nothing waits, so that the run ends within one fine-tune of it.
        is_late = time_left <= 4 * sum(self._longest.values())
        may_wait = self._workers > 1 and len(self._untrained) < 2 * self._workers and not is_late
        if self._untrained and (may_wait or not self._unscored):
            job = self._untrained.popleft()
            return Task("train", (job,), job, functools.partial(self._report, job.id))
        if not self._unscored:
            return None
        task = max(self._unscored, key=lambda each: self._longest[each.args[1]])
        self._unscored.remove(task)
        return task

    def finish(self, task: Task, result: Trained | Score) -> list[Outcome]:
        job = task.job
        assert job
        kind = None if isinstance(result, Trained) else task.args[1]
        self._longest[kind] = max(self._longest[kind], result.seconds)
        if isinstance(result, Trained):
            if not result.weights:
                return [Outcome(job, result, Score())]
            self._trained[job.id] = result
            self._unscored += [
                Task("score", (result.weights, each, job.variation), job) for each in range(self._passes)
            ]
            return []
        scores = self._scores[job.id]
        scores[task.args[1]] = result
        if len(scores) < self._passes:
            return []
        return [Outcome(job, self._trained.pop(job.id), Score.combined([scores[each] for each in sorted(scores)]))]


class Groups:
    """Each task trains and scores a whole group of jobs."""

    def __init__(
        self, method: str, groups: Sequence[Sequence[Job]], wanted: Collection[int], report: StepReport
    ) -> None:
        self._method, self._wanted, self._report = method, wanted, report
        self._groups = deque(each for each in groups if any(job.id in wanted for job in each))
        self._started = False

    def take(self, time_left: float) -> Task | None:
        if not self._groups or (time_left <= 0 and self._started):
            return None
        self._started = True
        return Task(self._method, (self._groups.popleft(),), progress=self._progress)

    def _progress(self, steps: Mapping[int, int]) -> None:
        for id in steps.keys() & self._wanted:
            self._report(id, steps[id])

    def finish(self, task: Task, result: list[tuple[Trained, Score]]) -> list[Outcome]:
        return [Outcome(job, *each) for job, each in zip(task.args[0], result, strict=True) if job.id in self._wanted]


class Batches:
    """Graphs that need no training. As with stacks, who shares a batch depends on neither the workers nor `wanted`."""

    def __init__(self, jobs: Sequence[Job], wanted: Collection[int], size: int) -> None:
        self._batches: dict[Task, Sequence[Job]] = {}
        for batch in _dealt(jobs, size):
            if places := [place for place, job in enumerate(batch) if job.id in wanted]:
                self._batches[Task("score_graphs", ([(job.structure, job.weights) for job in batch], places))] = batch
        self._untaken = deque(self._batches)

    def take(self, time_left: float) -> Task | None:
        is_late = time_left <= 0 and len(self._untaken) < len(self._batches)
        return self._untaken.popleft() if self._untaken and not is_late else None

    def finish(self, task: Task, result: tuple[list[Score], int, dict[str, Any]]) -> list[Outcome]:
        """The fittest comes first, so that none without a checkpoint is ever the best so far."""
        (scores, fittest, checkpoint), jobs = result, self._batches[task]
        return [
            Outcome(
                jobs[place],
                Trained(jobs[place].weights or {}, checkpoint if place == fittest else {}, 0, 0.0),
                scores[place],
            )
            for place in sorted(task.args[1], key=lambda each: each != fittest)
        ]
