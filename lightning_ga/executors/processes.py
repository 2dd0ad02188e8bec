"""Workers as processes on this machine."""

import math
from collections.abc import Callable, Sequence

import psutil

from lightning_ga.core.child import Child, obtain
from lightning_ga.core.work import Problem, Survey
from lightning_ga.executors.resources import free_memory, worker_environment

_BYTES_TO_IMPORT = 800 * 2**20
# A model whose weights and largest activation take less leaves most of a GPU idle.
_SMALL_ON_A_GPU = 32 * 2**20


class ThisMachine:
    def __init__(
        self, workers: int, automatic: bool, devices: Sequence[int], threads: int, notify: Callable[[str], None]
    ) -> None:
        """`automatic` allows fewer workers, as memory requires."""
        self._automatic, self._devices, self._threads, self._notify = automatic, devices, threads, notify
        self._memory = free_memory() if automatic else math.inf
        self.workers = int(max(1, min(workers, self._memory / _BYTES_TO_IMPORT)))

    def start(self) -> Child:
        return obtain("lightning_ga.session.Session", worker_environment(self._threads))

    def retire(self, worker: Child) -> None:
        worker.release("forget")

    def device(self, place: int) -> int:
        return self._devices[place % len(self._devices)]

    def room(self, first: Child, problem: Problem, survey: Survey) -> int:
        workers = self.workers
        fills_a_gpu = survey.stacking or (survey.replaying and survey.replaying.resident)
        shares_a_gpu = survey.weight_bytes + survey.activation_bytes < _SMALL_ON_A_GPU and not fills_a_gpu
        if self._automatic and problem.trainer.accelerator != "cpu" and not shares_a_gpu:
            workers = min(workers, len(self._devices))
        need = psutil.Process(first.pid).memory_info().rss + problem.cache_bytes
        fitting = int(max(1, min(workers, self._memory / need)))
        if fitting < workers:
            self._notify(f"Using {fitting} of {workers} workers: each may need {need / 2**30:.1f} GiB of memory.")
        return fitting

    def close(self) -> None:
        pass
