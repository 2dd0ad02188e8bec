"""Long-lived workers, wherever they live. A lost worker is replaced, and its task goes to the first that is free."""

from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, Protocol

from lightning_ga.core.errors import RunError
from lightning_ga.core.model_info import ModelInfo
from lightning_ga.core.process import WorkerLost
from lightning_ga.core.records import Weights
from lightning_ga.core.work import Job, Outcome, WorkerConfig
from lightning_ga.executors.base import StepReport, TimeLeft
from lightning_ga.executors.schedule import Call, plan

ATTEMPTS = 3
_SECONDS_FOR_LATECOMERS = 30


class WorkerHandle(Protocol):
    """A session somewhere else."""

    def call(self, method: str, *args: Any, progress: Callable[[Any], None] | None = None) -> Any:
        """Wait for the result. Raises WorkerLost if none can come."""

    def kill(self) -> None: ...


class Backend(Protocol):
    """Where workers live."""

    workers: int

    def start(self) -> WorkerHandle: ...

    def retire(self, worker: Any) -> None:
        """The run is done with this worker, which is idle."""

    def device(self, place: int) -> int: ...

    def room(self, first: Any, config: WorkerConfig, info: ModelInfo) -> int:
        """How many workers to keep, now that the first has shown what one needs."""

    def close(self) -> None: ...


class Pool:
    """The executor for workers in other processes, which a `Backend` starts."""

    def __init__(self, backend: Backend, notify: Callable[[str], None]) -> None:
        """Starts the workers at once, so that they import while the driver does."""
        self._backend, self._notify = backend, notify
        self._workers = [backend.start() for _ in range(backend.workers)]
        self._threads = ThreadPoolExecutor(backend.workers)
        self._idle: list[int] = []
        self._busy: dict[Future[Any], tuple[int, Call | None]] = {}  # No task: the worker is opening its session.
        self._failed_openings: Counter[int] = Counter()
        self._info: ModelInfo | None = None

    @property
    def workers(self) -> int:
        return len(self._workers)

    def open(self, config: WorkerConfig) -> ModelInfo:
        self._config = config
        self._open(0)  # Alone, because its `prepare_data` may download.
        while not self._info:
            self._collect(deque(), Counter())
        room = self._backend.room(self._workers[0], config, self._info)
        while self.workers > room:
            self._workers.pop().kill()
        for place in range(1, self.workers):
            self._open(place)
        wait(self._busy, _SECONDS_FOR_LATECOMERS)
        return self._info

    def fresh(self, seed: int) -> Weights:
        return self.call("fresh", seed)  # type: ignore[no-any-return]

    def call(self, method: str, *args: Any) -> Any:
        tasks = iter([Call(method, args)])
        (result,) = self._perform(lambda: next(tasks, None), lambda _, result: [result])
        return result

    def run(
        self, jobs: Sequence[Job], wanted: Collection[int], time_left: TimeLeft, report: StepReport
    ) -> Iterator[Outcome]:
        assert self._info
        schedule = plan(jobs, wanted, self._config, self._info, self.workers, report)
        return self._perform(lambda: schedule.take(time_left()), schedule.finish)

    def close(self) -> None:
        workers, self._workers = self._workers, []
        for place, worker in enumerate(workers):
            self._backend.retire(worker) if place in self._idle else worker.kill()
        self._threads.shutdown()
        self._backend.close()

    def _perform(self, take: Callable[[], Call | None], finish: Callable[[Call, Any], list[Any]]) -> Iterator[Any]:
        again: deque[Call] = deque()
        losses: Counter[Call] = Counter()
        finished: list[Any] = []
        while True:
            while self._idle and (task := again.popleft() if again else take()):
                place = self._idle.pop()
                future = self._threads.submit(
                    self._workers[place].call, task.method, *task.args, progress=task.progress
                )
                self._busy[future] = place, task
            yield from finished  # Only now, so that no worker waits for the manager.
            if self._idle and not any(task for _, task in self._busy.values()):
                return
            finished = [each for task, result in self._collect(again, losses) for each in finish(task, result)]

    def _collect(self, again: deque[Call], losses: Counter[Call]) -> list[tuple[Call, Any]]:
        """Wait until something ends, and return the tasks that did, with their results."""
        results = []
        for future in wait(self._busy, return_when=FIRST_COMPLETED).done:
            place, task = self._busy.pop(future)
            try:
                result = future.result()
            except WorkerLost as lost:
                counter: Counter[Any] = losses if task else self._failed_openings
                counter[task or place] += 1
                if counter[task or place] < ATTEMPTS:
                    self._notify(f"A worker was lost ({lost}). Starting another, and trying its job again.")
                    again.extend([task] if task else [])
                elif task and (failure := task.as_failed(f"its worker died {ATTEMPTS} times ({lost})")):
                    results.append((task, failure))
                else:
                    raise RunError(f"A worker died {ATTEMPTS} times on the same job ({lost}). {lost.advice}") from None
                self._workers[place].kill()
                self._workers[place] = self._backend.start()
                self._open(place)
                continue
            self._idle.append(place)
            if task:
                results.append((task, result))
            else:
                self._info = result
                del self._failed_openings[place]
        return results

    def _open(self, place: int) -> None:
        arguments = self._config, self._backend.device(place), self._info
        self._busy[self._threads.submit(self._workers[place].call, "open", *arguments)] = place, None
