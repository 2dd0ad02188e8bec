"""The order in which workers take a generation's tasks, so that they all finish together."""

import functools
import math
from collections import defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from lightning_ga.core.model_info import ModelInfo
from lightning_ga.core.work import Job, Outcome, Score, WorkerConfig
from lightning_ga.executors.base import StepReport


@dataclass(frozen=True, eq=False)
class Call:
    """A call of one method of a worker."""

    method: str
    args: tuple[Any, ...]
    job: Job | None = None
    progress: Any = None

    def as_failed(self, reason: str) -> Outcome | list[Outcome] | Score | None:
        """What stands for its result if it kills its workers, as long as one job's genes may be the cause."""
        if not (self.job and self.job.genes):
            return None
        failed = Outcome.failed(self.job, reason)
        return {"train": failed, "evaluate": [failed], "score": failed.score}[self.method]  # type: ignore[return-value]


class Schedule(Protocol):
    """Hands out the calls that evaluate some jobs, and puts their results together."""

    def take(self, time_left: float) -> Call | None:
        """The task for an idle worker, if there is one now."""

    def finish(self, task: Call, result: Any) -> list[Outcome]:
        """Take a task's result, and return the outcomes that it completes."""


def plan(
    jobs: Sequence[Job],
    wanted: Collection[int],
    config: WorkerConfig,
    info: ModelInfo,
    workers: int,
    report: StepReport,
) -> Schedule:
    """The schedule that suits the workers' evaluator."""
    if info.untrained_at_once and not any(job.phi for job in jobs):
        return Groups(_dealt(jobs, info.untrained_at_once), wanted, report)
    jobs = [job for job in jobs if job.id in wanted]
    if info.replaying:  # A lane's result does not depend on its neighbours, so any worker may take any job.
        at_once = config.stack if info.replaying.way == "graphs" else 1
        return Groups(_dealt(jobs, at_once, workers), wanted, report)
    return OneByOne(jobs, info, workers, report)


def _dealt(jobs: Sequence[Job], size: int, at_least: int = 1) -> list[Sequence[Job]]:
    count = min(len(jobs), max(at_least, math.ceil(len(jobs) / size)))
    return [jobs[first::count] for first in range(count)]


class OneByOne:
    """Each job is scored as soon as it is trained, but for the last few: their short passes fill the end."""

    def __init__(self, jobs: Sequence[Job], info: ModelInfo, workers: int, report: StepReport) -> None:
        self._untrained = deque(jobs)
        self._unscored: list[Call] = []
        self._info, self._workers, self._report = info, workers, report
        self._trained: dict[int, Outcome] = {}
        self._scores: dict[int, dict[int, Score]] = defaultdict(dict)
        self._longest: dict[int | None, float] = defaultdict(float)
        self._started = False

    def take(self, time_left: float) -> Call | None:
        if time_left <= 0 and self._started:
            self._untrained.clear()
        self._started = True
        # Near the deadline nothing waits, so that the run ends within one fine-tune of it.
        is_late = time_left <= 4 * sum(self._longest.values())
        may_wait = self._workers > 1 and len(self._untrained) < 2 * self._workers and not is_late
        if self._untrained and (may_wait or not self._unscored):
            job = self._untrained.popleft()
            return Call("train", (job,), job, functools.partial(self._report, job.id))
        if not self._unscored:
            return None
        task = max(self._unscored, key=lambda each: self._longest[each.args[1]])
        self._unscored.remove(task)
        return task

    def finish(self, task: Call, result: Outcome | Score) -> list[Outcome]:
        job = task.job
        assert job
        kind = None if isinstance(result, Outcome) else task.args[1]
        self._longest[kind] = max(self._longest[kind], result.seconds)
        if isinstance(result, Outcome):
            if not result.weights:
                return [result]
            self._trained[job.id] = result
            trained = replace(job, weights=result.weights, carry=result.for_scoring)
            self._unscored += [Call("score", (trained, each), job) for each in job.passes(self._info)]
            return []
        scores = self._scores[job.id]
        scores[task.args[1]] = result
        if len(scores) < len(job.passes(self._info)):
            return []
        return [replace(self._trained.pop(job.id), score=Score.combined([scores[each] for each in sorted(scores)]))]


class Groups:
    """Each call trains and scores a whole group of jobs."""

    def __init__(self, groups: Sequence[Sequence[Job]], wanted: Collection[int], report: StepReport) -> None:
        self._wanted, self._report = wanted, report
        self._groups = deque(each for each in groups if any(job.id in wanted for job in each))
        self._started = False

    def take(self, time_left: float) -> Call | None:
        if not self._groups or (time_left <= 0 and self._started):
            return None
        self._started, group = True, self._groups.popleft()
        only = group[0] if len(group) == 1 else None
        return Call("evaluate", (group, {job.id for job in group if job.id in self._wanted}), only, self._progress)

    def finish(self, task: Call, result: list[Outcome]) -> list[Outcome]:
        return result

    def _progress(self, steps: Mapping[int, int]) -> None:
        for each in steps.items():
            self._report(*each)
