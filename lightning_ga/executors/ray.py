"""Workers as actors on a Ray cluster."""

import logging
import math
import os
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle

from lightning_ga.core import wire
from lightning_ga.core.errors import InputError, WorkerTraceback
from lightning_ga.core.model_info import ModelInfo
from lightning_ga.core.process import WorkerLost, portable
from lightning_ga.core.secrets import redact
from lightning_ga.core.settings import ExecutorSettings
from lightning_ga.core.work import WorkerConfig
from lightning_ga.executors.resources import worker_environment
from lightning_ga.executors.shipping import copy_code

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
try:
    import ray
except ModuleNotFoundError:
    _advice = "Install lightning-ga with its `ray` extra."
    if sys.version_info >= (3, 15):
        _advice = f"Ray has no build for Python 3.15 yet, so use 3.14. {_advice}"
    raise InputError(f"executor.name: ray is not installed. {_advice}") from None


class _Host:
    """The actor."""

    def __init__(self, folder: str) -> None:
        from lightning_ga.worker.worker import Worker

        # On a shared file system, relative paths then mean what they mean to the driver.
        sys.path[:] = [os.path.abspath(each) for each in sys.path]  # noqa: PTH100 (links stay as they are)
        with suppress(OSError):
            os.chdir(folder)
        self._worker = Worker()

    def call(self, request: bytes) -> tuple[Any, ...]:
        try:
            method, args, reports = cloudpickle.loads(request)
            return "value", getattr(self._worker, method)(*args, *[lambda steps: None] * reports)
        except Exception as error:
            return "error", portable(error), traceback.format_exc()


class _Actor:
    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._killed = False

    def call(self, method: str, *args: Any, progress: Callable[[Any], None] | None = None) -> Any:
        """Ray passes a large request or reply, such as weights, through its object store."""
        pending = self._handle.call.remote(wire.pickled((method, args, progress is not None)))
        try:
            while not ray.wait([pending], timeout=0.2)[0]:
                if self._killed:
                    raise WorkerLost("stopped")
            kind, *reply = ray.get(pending)
        except ray.exceptions.RayTaskError:
            raise
        except ray.exceptions.RayError as error:
            raise WorkerLost(
                " ".join(str(error).split())[:300], isinstance(error, ray.exceptions.OutOfMemoryError)
            ) from None
        if kind == "error":
            raise cloudpickle.loads(reply[0]) from WorkerTraceback(reply[1])
        return reply[0]

    def kill(self) -> None:
        if not self._killed:
            self._killed = True
            ray.kill(self._handle)


class Cluster:
    """The `Backend` of Ray actors."""

    def __init__(self, settings: ExecutorSettings, accelerator: str, most_workers: int) -> None:
        self._threads = int(settings.threads)
        self._connected_here = not ray.is_initialized()
        self._code = tempfile.TemporaryDirectory()
        if self._connected_here:
            self._connect(settings.address)
        resources = ray.cluster_resources()
        has_gpus = resources.get("GPU", 0) > 0
        self.accelerator = "cuda" if accelerator in ("gpu", "cuda") or (accelerator == "auto" and has_gpus) else "cpu"
        self._gpus = settings.gpus if self.accelerator == "cuda" else 0
        fitting = min(
            resources.get("CPU", 0) // self._threads, resources.get("GPU", 0) / self._gpus if self._gpus else math.inf
        )
        if settings.workers == "auto" and fitting < 1:
            self.close()
            raise InputError(
                f"executor.workers: the cluster has no room for a worker with {self._threads} CPUs "
                f"and {self._gpus:g} GPUs. "
                "If it scales on demand, give a number of workers."
            )
        self.workers = min(most_workers, int(fitting) if settings.workers == "auto" else settings.workers)

    def _connect(self, address: str) -> None:
        copy_code(Path(self._code.name))
        handler = signal.getsignal(signal.SIGTERM)
        try:
            ray.init(address, runtime_env={"working_dir": self._code.name}, logging_level=logging.ERROR)
        except ConnectionError as error:
            raise InputError(f"executor.address: no Ray cluster answers at '{redact(address)}': {error}") from None
        finally:
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, handler)  # Ray replaces it with one that exits at once.

    def start(self) -> _Actor:
        shared = {name: os.environ[name] for name in ("LIGHTNING_GA_DATA",) if name in os.environ}
        options = {
            "num_cpus": self._threads,
            "num_gpus": self._gpus,
            "runtime_env": {"env_vars": worker_environment(self._threads) | shared},
        }
        return _Actor(ray.remote(_Host).options(**options).remote(str(Path.cwd())))

    def retire(self, worker: _Actor) -> None:
        worker.kill()

    def device(self, place: int) -> int:
        return 0  # Ray shows each actor its own GPU alone.

    def room(self, first: _Actor, config: WorkerConfig, info: ModelInfo) -> int:
        return self.workers

    def close(self) -> None:
        if self._connected_here:
            ray.shutdown()
        self._code.cleanup()
