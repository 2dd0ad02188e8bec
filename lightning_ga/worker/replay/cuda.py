"""All that replaying asks of CUDA: a stream with random numbers and graphs of its own."""

import functools
import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch
from torch import Tensor

from lightning_ga import compat
from lightning_ga.worker.replay.conditions import Unsupported


@functools.cache
def _stream_at(device: torch.device, place: int) -> torch.cuda.Stream:
    """torch has 32 streams for a device and then hands out the same ones again, so each place keeps its own."""
    return torch.cuda.Stream(device)


class Stream:
    """Within `with stream:`, work goes to this stream, and seeding and drawing concern its own generator."""

    records = is_queued = True
    as_if_replayed = staticmethod(nullcontext)

    def __init__(self, device: torch.device, place: int) -> None:
        self.device, self._stream = device, _stream_at(device, place)
        self._generator = torch.cuda.default_generators[device.index]
        self._random = self._generator.clone_state()
        self._graphs: list[torch.cuda.CUDAGraph] = []

    def __enter__(self) -> None:
        self._outer = torch.cuda.current_stream(self.device), self._generator.graphsafe_get_state()
        torch.cuda.set_stream(self._stream)
        self._generator.graphsafe_set_state(self._random)

    def __exit__(self, *_: object) -> None:
        torch.cuda.set_stream(self._outer[0])
        self._generator.graphsafe_set_state(self._outer[1])

    def record[T](self, step: Callable[[], T]) -> tuple[Callable[[], None], T]:
        """Run `step`, and return a function that replays it and the result that each replay overwrites."""
        if torch.cuda.memory_reserved(self.device) > torch.cuda.mem_get_info(self.device)[0]:
            torch.cuda.empty_cache()  # torch cannot free its cache while it records.
        graph = torch.cuda.CUDAGraph()
        # Every Trainer frees cuBLAS's workspaces, so a graph must have one within its own memory.
        compat.free_cublas_workspaces()
        # A stream's graphs never run at once, so they share their memory.
        graph.capture_begin(self._graphs[0].pool() if self._graphs else None, capture_error_mode="thread_local")
        try:
            result = step()
        except BaseException:
            with suppress(RuntimeError):
                graph.capture_end()
            raise
        else:
            graph.capture_end()
        finally:
            compat.free_cublas_workspaces()
        self._graphs.append(graph)
        graph.replay()
        return graph.replay, result

    def forget(self) -> None:
        """Wait for the stream, and free its graphs."""
        self._stream.synchronize()
        while self._graphs:
            self._graphs.pop().reset()

    def mark(self) -> Any:
        """An event that is done, by its `query` and `synchronize`, once the work so far is."""
        return self._stream.record_event()

    def upload(self, target: Tensor, source: Tensor) -> None:
        """Copy without making the host wait."""
        target.copy_(source.pin_memory() if source.is_cpu else source, non_blocking=True)

    def download(self, source: Tensor) -> Tensor:
        """A copy on the host, which is valid once a later `mark` is done."""
        return source.to("cpu", non_blocking=True)

    @contextmanager
    def without_waiting(self, is_refused: bool = True) -> Iterator[None]:
        """Refuse whatever makes the host wait for the GPU. In a recording, that would fail less cleanly."""
        before = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(action="ignore"):  # torch calls the mode a prototype.
            torch.cuda.set_sync_debug_mode("error" if is_refused else "default")
        try:
            yield
        except RuntimeError as error:
            if "synchronizing" not in str(error):
                raise
            raise Unsupported(
                "its step makes the host wait for the GPU, as .item(), a branch on a tensor, a boolean mask and a "
                "tensor made on the host do"
            ) from error
        finally:
            torch.cuda.set_sync_debug_mode(before)


def is_out_of_memory(error: Exception) -> bool:
    """Also if it was CUDA or one of its libraries that found none, and not torch's allocator."""
    return isinstance(error, RuntimeError) and any(each in str(error) for each in ("out of memory", "ALLOC_FAILED"))


def free_memory() -> None:
    """Hand back what closed streams held."""
    gc.collect()
    torch.cuda.empty_cache()
