"""A copy of this process as a worker. It starts in milliseconds, where a new one imports torch for seconds."""

import ctypes
import gc
import os
import signal
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import IO

import psutil

_PAUSE_HARD, _M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = 2, -1, -3
KEPT_BY_MALLOC = 2**30
"""glibc would give each large tensor back to the system and fault it in again at the next step."""


class Fork:
    """Has what `Subprocess` uses of a `subprocess.Popen`. For Linux, and for a process that has not used a GPU."""

    def __init__(self, main: Callable[[], None], threads: int, others: Iterable[IO[bytes]]) -> None:
        """`main` runs in the copy, and never returns. `others` are pipes that the copy must not hold open."""
        import threadpoolctl

        libraries = threadpoolctl.ThreadpoolController()
        for each in libraries.select(user_api="openmp").lib_controllers:
            each.dynlib.omp_pause_resource_all(_PAUSE_HARD)  # Or the copy would wait for threads that it lacks.
        (requests, stdin), (stdout, replies) = os.pipe(), os.pipe()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self.pid = os.fork()
        if not self.pid:
            try:
                _leave_parent(requests, replies, [stdin, stdout, *(each.fileno() for each in others)])
                libraries.limit(limits=threads)
                main()
            finally:
                os._exit(1)
        os.close(requests)
        os.close(replies)
        self.stdin, self.stdout = os.fdopen(stdin, "wb"), os.fdopen(stdout, "rb")
        self.returncode: int | None = None
        self._process = psutil.Process(self.pid)

    def wait(self, timeout: float | None = None) -> None:
        try:
            self.returncode = int(self._process.wait(timeout) or 0)
        except psutil.TimeoutExpired:
            raise subprocess.TimeoutExpired("a worker", timeout or 0) from None


def _leave_parent(requests: int, replies: int, others: list[int]) -> None:
    os.setsid()
    gc.freeze()  # The parent's garbage may have finalizers that concern the parent.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    nothing = os.open(os.devnull, os.O_RDWR)
    for source, target in ((requests, 0), (replies, 1), *((nothing, each) for each in (requests, replies, *others))):
        os.dup2(source, target)
    # The parent's may be a notebook's, or be locked by a progress bar's thread.
    sys.__stderr__, sys.stderr = sys.stderr, open(2, "w", 1, errors="backslashreplace", closefd=False)  # type: ignore[misc, assignment]  # noqa: SIM115
    with suppress(AttributeError):
        for setting in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(setting, KEPT_BY_MALLOC)
