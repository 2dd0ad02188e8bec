"""The order in which workers take a generation's tasks, so that they all finish together."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass

from lightning_ga.core.work import Job, Outcome, Score, Trained


@dataclass(frozen=True, eq=False)
class Task:
    """Training a job, or one scoring pass over what it trained."""

    job: Job
    trained: Trained | None = None
    scoring_pass: int | None = None


class Schedule:
    """Each job is scored as soon as it is trained, but for the last few: their short passes fill the end."""

    def __init__(self, jobs: Sequence[Job], passes: int, workers: int) -> None:
        self._untrained = deque(jobs)
        self._unscored: list[Task] = []
        self._passes, self._workers = passes, workers
        self._scores: dict[int, dict[int, Score]] = defaultdict(dict)
        self._longest: dict[int | None, float] = defaultdict(float)
        self._started = False

    def take(self, time_left: float) -> Task | None:
        """The task for an idle worker, if there is one now."""
        if time_left <= 0 and self._started:
            self._untrained.clear()
        self._started = True
        # Near the deadline nothing waits, so that the run ends within one fine-tune of it.
        may_wait = len(self._untrained) < 2 * self._workers and time_left > 4 * sum(self._longest.values())
        if self._untrained and (may_wait or not self._unscored):
            return Task(self._untrained.popleft())
        if not self._unscored:
            return None
        task = max(self._unscored, key=lambda each: self._longest[each.scoring_pass])
        self._unscored.remove(task)
        return task

    def finish(self, task: Task, result: Trained | Score) -> Outcome | None:
        """Take a task's result, and return the job's outcome if that completes it."""
        self._longest[task.scoring_pass] = max(self._longest[task.scoring_pass], result.seconds)
        if isinstance(result, Trained):
            if not result.weights:
                return Outcome(task.job, result, Score())
            self._unscored += [Task(task.job, result, each) for each in range(self._passes)]
            return None
        assert task.trained
        scores = self._scores[task.job.id]
        scores[task.scoring_pass or 0] = result
        if len(scores) < self._passes:
            return None
        return Outcome(task.job, task.trained, Score.combined([scores[each] for each in range(self._passes)]))
