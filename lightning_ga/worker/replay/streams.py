"""The ways in which a lane can run a module's steps."""

from typing import TYPE_CHECKING

from lightning_ga.core.model_info import Way
from lightning_ga.worker.replay import cpu, cuda

if TYPE_CHECKING:
    from lightning_ga.worker.worker import Worker

Stream = cpu.Stream | cuda.Stream


def ways(worker: Worker) -> tuple[Way, ...]:
    """Those that the worker's device has, the fastest first."""
    return {"cuda": ("graphs",), "cpu": ("tapes", "python")}.get(worker.config.trainer.accelerator, ())  # type: ignore[return-value]


def new_stream(worker: Worker, way: Way, place: int) -> Stream:
    """Streams at different places of a GPU run side by side."""
    return cuda.Stream(worker.factory.device, place) if way == "graphs" else cpu.Stream(records=way == "tapes")
