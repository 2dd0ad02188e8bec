"""Drives the mirror from a background thread, so that a slow or absent MLflow never holds up training."""

import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lightning_ga.core.callbacks import Callback, Plan
from lightning_ga.core.process import Subprocess, WorkerLost, obtain
from lightning_ga.core.records import Generation
from lightning_ga.core.secrets import redact
from lightning_ga.storage.folder import RunFolder
from lightning_ga.tracking.store import PRIVATE_ENVIRONMENT, sqlite_path

_ENVIRONMENT = PRIVATE_ENVIRONMENT | {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # We retry; under MLflow's own, a refused call takes four minutes.
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "PYTHONWARNINGS": "ignore",
}
_STATUS = {None: "RUNNING", "interrupted": "KILLED", "failed": "FAILED"}
_SECONDS_BETWEEN_TRIES = 2.0
# How long the end of a run waits for one answer from a server, for a local start, and in all after a signal.
_PATIENCE, _LOCAL_PATIENCE, _HURRIED_PATIENCE = 10.0, 120.0, 4.0
_SLOWEST_UPLOAD = 2**20


def start_mirror() -> Subprocess:
    """A process that holds a `Mirror`."""
    return obtain("lightning_ga.tracking.mirror.Mirror", _ENVIRONMENT)


class Tracker(Callback):
    """The callback that keeps MLflow in step with the run folder."""

    def __init__(
        self, folder: RunFolder, uri: str, experiment: str, settings: dict[str, Any], notify: Callable[[str], None]
    ) -> None:
        """`settings` must be free of credentials."""
        self.run_id: str | None = None
        self._connection = uri, experiment, folder.path, settings
        self._folder, self._uri, self._notify = folder, uri, notify
        self._child = start_mirror()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._news = threading.Event()
        self._ending: tuple[str | None, Sequence[Path]] | None = None
        self._closed = self._delivered = False
        self._problem = "no answer"
        self._answer_due = 0.0

    def on_start(self, plan: Plan) -> None:
        self._thread.start()

    def on_generation(self, generation: Generation) -> None:
        self._news.set()

    def finish(self, stop_reason: str | None, artifacts: Sequence[Path], hurry: Callable[[], bool]) -> bool:
        """Deliver the rest for as long as the store keeps answering. True if it has everything."""
        self._ending = stop_reason, artifacts
        self._news.set()
        self._answer_due = max(self._answer_due, time.monotonic() + _PATIENCE)
        if self._thread.ident is None:
            self._thread.start()
        hurried_until = None
        while self._thread.is_alive() and time.monotonic() < min(self._answer_due, hurried_until or self._answer_due):
            self._thread.join(0.02)
            if hurried_until is None and hurry():
                hurried_until = time.monotonic() + _HURRIED_PATIENCE
        if not self._delivered:
            self._notify(
                f"MLflow lacks part of this run ({self._problem}). "
                f"Deliver it with: lightning-ga sync {self._folder.path}"
            )
        return self._delivered

    def close(self) -> None:
        self._closed = True
        self._news.set()
        self._child.release() if self._delivered else self._child.kill()
        if self._thread.is_alive():
            self._thread.join()

    def _work(self) -> None:
        told = False
        while not self._closed:
            last_try = self._ending is not None
            try:
                self._mirror()
                return
            except Exception as error:
                self._problem = redact(str(error).partition("\n")[0])[:200] if not self._closed else self._problem
                if last_try or self._closed:
                    return
                if isinstance(error, WorkerLost):
                    self._child = start_mirror()
                if not told:
                    self._notify(
                        f"MLflow at {redact(self._uri)} cannot be reached. Training goes on, and it will catch up."
                    )
                    told = True
            retry_at = time.monotonic() + _SECONDS_BETWEEN_TRIES
            while time.monotonic() < retry_at and not (self._ending or self._closed):
                time.sleep(0.05)

    def _mirror(self) -> None:
        self._call("prepare", self._uri, patience=_LOCAL_PATIENCE)  # Waits for the imports, too.
        self.run_id = self._call("connect", *self._connection)
        if not self._ending:
            self._call("set_status", "RUNNING", None)
        while not (self._ending or self._closed):
            self._news.clear()
            if not self._call("deliver") and not self._ending:
                self._news.wait()
        if not self._ending:
            return
        stop_reason, artifacts = self._ending
        self._call("set_status", _STATUS.get(stop_reason, "FINISHED"), stop_reason)  # First: time may be short.
        while self._call("deliver"):
            pass
        for path in artifacts:
            self._call("upload", path, patience=_PATIENCE + path.stat().st_size / _SLOWEST_UPLOAD)
        self._delivered = True

    def _call(self, method: str, *args: Any, patience: float = _PATIENCE) -> Any:
        self._answer_due = time.monotonic() + max(patience, _LOCAL_PATIENCE if sqlite_path(self._uri) else 0)
        return self._child.call(method, *args)
