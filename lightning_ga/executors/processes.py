"""Workers as processes on this machine."""

import math
import os
import sys
from collections.abc import Callable, Sequence

import psutil
import torch

from lightning_ga.core.model_info import ModelInfo
from lightning_ga.core.process import Subprocess, obtain
from lightning_ga.core.threads import short_spin
from lightning_ga.core.work import WorkerConfig
from lightning_ga.executors.resources import free_memory, worker_environment

_BYTES_TO_IMPORT = 800 * 2**20
# A model whose weights and largest activation take less leaves most of a GPU idle.
_SMALL_ON_A_GPU = 32 * 2**20


class ThisMachine:
    """The `Backend` of local processes."""

    def __init__(
        self, workers: int, automatic: bool, devices: Sequence[int], threads: int, notify: Callable[[str], None]
    ) -> None:
        """`automatic` allows fewer workers, as memory requires."""
        self._automatic, self._devices, self._threads, self._notify = automatic, devices, threads, notify
        # CUDA does not survive a fork, and OpenMP keeps the way of waiting with which it was loaded.
        waits_well = threads == 1 or short_spin().keys() <= os.environ.keys()
        self._started, self._forks = 0, sys.platform == "linux" and waits_well and not torch.cuda.device_count()
        self._memory = free_memory() if automatic else math.inf
        self.workers = int(max(1, min(workers, self._memory / _BYTES_TO_IMPORT)))

    def start(self) -> Subprocess:
        """A lost worker's successor is no fork, since threads are at work by then."""
        self._started += 1
        kind = "lightning_ga.worker.worker.Worker", worker_environment(self._threads)
        return Subprocess(*kind, forks=True) if self._forks and self._started <= self.workers else obtain(*kind)

    def retire(self, worker: Subprocess) -> None:
        worker.release("forget")

    def device(self, place: int) -> int:
        return self._devices[place % len(self._devices)]

    def room(self, first: Subprocess, config: WorkerConfig, info: ModelInfo) -> int:
        workers = self.workers
        fills_a_gpu = info.replaying and info.replaying.resident
        shares_a_gpu = info.weight_bytes + info.activation_bytes < _SMALL_ON_A_GPU and not fills_a_gpu
        if self._automatic and config.trainer.accelerator != "cpu" and not shares_a_gpu:
            workers = min(workers, len(self._devices))
        process = psutil.Process(first.pid)
        need = (process.memory_full_info().uss if self._forks else process.memory_info().rss) + config.cache_bytes
        fitting = int(max(1, min(workers, self._memory / need)))
        if fitting < workers:
            self._notify(f"Using {fitting} of {workers} workers: each may need {need / 2**30:.1f} GiB of memory.")
        return fitting

    def close(self) -> None:
        pass
