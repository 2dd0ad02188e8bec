"""Long-lived worker processes on this machine."""

import functools
import math
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import psutil

from lightning_ga.core.child import Child, ChildLost
from lightning_ga.core.errors import RunError
from lightning_ga.core.records import Weights
from lightning_ga.core.work import Job, Outcome, Problem, Survey
from lightning_ga.executors.base import StepReport, TimeLeft
from lightning_ga.executors.resources import free_memory
from lightning_ga.executors.schedule import Schedule, Task

ATTEMPTS = 3
_BYTES_TO_IMPORT = 800 * 2**20


class _Worker:
    """A session in a child process, which is started again if it dies."""

    def __init__(self, device: int, threads: int, notify: Callable[[str], None]) -> None:
        self._device, self._notify = device, notify
        self._environment = {
            "OMP_NUM_THREADS": str(threads),
            "MKL_NUM_THREADS": str(threads),
            "OPENBLAS_NUM_THREADS": str(threads),
            # glibc would give each large tensor back to the system and fault it in again at the next step.
            "MALLOC_MMAP_THRESHOLD_": str(2**30),
            "MALLOC_TRIM_THRESHOLD_": str(2**30),
        }
        self._closed = False
        self.problem: Problem | None = None
        self.survey: Survey | None = None
        self._start()

    def _start(self) -> None:
        self.child = Child("lightning_ga.training.session.Session", self._environment)
        self._is_open = False

    def call(self, method: str | None, *args: Any, progress: Callable[[int], None] | None = None) -> Any:
        """Call a method of the session, opening that first if need be."""
        attempt = 1
        while True:
            try:
                if not self._is_open:
                    self.survey = self.child.call("open", self.problem, self._device, self.survey)
                    self._is_open = True
                return method and self.child.call(method, *args, progress=progress)
            except ChildLost as lost:
                if self._closed:
                    raise
                if attempt == ATTEMPTS:
                    raise RunError(_explain(lost)) from None
                attempt += 1
                self._start()
                if self._closed:  # Closed by another thread in the meantime.
                    self.child.kill()
                self._notify(f"A worker was lost ({lost}). Trying its job again in a new one.")

    def close(self) -> None:
        self._closed = True
        self.child.kill()


def _explain(lost: ChildLost) -> str:
    message = f"A worker died {ATTEMPTS} times on the same job ({lost})."
    if lost.status == -getattr(signal, "SIGKILL", 9):
        return (
            f"{message} The system does that when memory runs out: lower executor.workers, "
            "executor.cache_mb or the batch size."
        )
    return f"{message} Set executor.name to serial to debug it."


def _perform(worker: _Worker, task: Task, report: StepReport) -> Any:
    if task.trained:
        return worker.call("score", task.trained.weights, task.scoring_pass)
    return worker.call("train", task.job, progress=functools.partial(report, task.job.id))


class ProcessExecutor:
    def __init__(
        self,
        workers: int,
        fit_memory: bool,
        devices: Sequence[int],
        threads: int,
        notify: Callable[[str], None],
    ) -> None:
        """Starts the workers at once, so that they import while the driver does. `fit_memory` allows fewer."""
        self._memory = free_memory() if fit_memory else math.inf
        self._notify = notify
        count = int(max(1, min(workers, self._memory / _BYTES_TO_IMPORT)))
        self._workers = [_Worker(devices[index % len(devices)], threads, notify) for index in range(count)]
        self._threads = ThreadPoolExecutor(count)

    @property
    def workers(self) -> int:
        return len(self._workers)

    def open(self, problem: Problem) -> Survey:
        first = self._workers[0]
        first.problem = problem
        first.call(None)
        assert first.survey
        need = psutil.Process(first.child.pid).memory_info().rss + problem.cache_bytes
        if self.workers > (fitting := max(1, self._memory / need)):
            self._notify(
                f"Using {int(fitting)} of {self.workers} workers: each may need {need / 2**30:.1f} GiB of memory."
            )
            while self.workers > fitting:
                self._workers.pop().close()
        for worker in self._workers:
            worker.problem, worker.survey = problem, first.survey
        list(self._threads.map(lambda worker: worker.call(None), self._workers))
        self._passes = first.survey.passes
        return first.survey

    def fresh(self, seed: int) -> Weights:
        return self._workers[0].call("fresh", seed)  # type: ignore[no-any-return]

    def run(self, jobs: Sequence[Job], time_left: TimeLeft, report: StepReport) -> Iterator[Outcome]:
        schedule = Schedule(jobs, self._passes, self.workers)
        idle = list(self._workers)
        running: dict[Future[Any], tuple[_Worker, Task]] = {}
        outcomes: list[Outcome | None] = []
        while True:
            while idle and (task := schedule.take(time_left())):
                worker = idle.pop()
                running[self._threads.submit(_perform, worker, task, report)] = worker, task
            yield from filter(None, outcomes)  # Only now, so that no worker waits for the manager.
            if not running:
                return
            outcomes = []
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                worker, task = running.pop(future)
                idle.append(worker)
                outcomes.append(schedule.finish(task, future.result()))

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
        self._threads.shutdown()
