"""Runs every job in this process, where a debugger can follow it."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from lightning_ga.core.model_info import ModelInfo
from lightning_ga.core.records import Weights
from lightning_ga.core.work import Job, Outcome, WorkerConfig
from lightning_ga.executors.base import StepReport, TimeLeft
from lightning_ga.executors.schedule import plan
from lightning_ga.worker.worker import Worker


class SerialExecutor:
    """The executor with one worker, in this process."""

    workers = 1

    def __init__(self, device: int) -> None:
        self._device = device
        self._worker = Worker()

    def open(self, config: WorkerConfig) -> ModelInfo:
        self._config, self._info = config, self._worker.open(config, self._device, None)
        return self._info

    def fresh(self, seed: int) -> Weights:
        return self._worker.fresh(seed)

    def call(self, method: str, *args: Any) -> Any:
        return getattr(self._worker, method)(*args)

    def run(
        self, jobs: Sequence[Job], wanted: Collection[int], time_left: TimeLeft, report: StepReport
    ) -> Iterator[Outcome]:
        schedule = plan(jobs, wanted, self._config, self._info, self.workers, report)
        while task := schedule.take(time_left()):
            arguments = (*task.args, task.progress) if task.progress else task.args
            yield from schedule.finish(task, getattr(self._worker, task.method)(*arguments))

    def close(self) -> None:
        self._worker.close()
