"""Runs a step in the ordinary way when it first meets its kind, records it at the second time, and replays it after."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from lightning_ga.worker.replay.conditions import Unsupported
from lightning_ga.worker.replay.guard import Guard
from lightning_ga.worker.replay.streams import Stream

Watch = Callable[[Callable[[], Any]], Any]
"""Calls the part of a step that holds the user's code."""
Step = Callable[[Sequence[Tensor], Watch], Any]
"""Takes its inputs on the device."""

# Batches that are padded to their longest example come in many shapes. The rest run without a recording.
_MOST_RECORDINGS = 16


def unwatched[T](part: Callable[[], T]) -> T:
    """The `Watch` that checks nothing."""
    return part()


@dataclass
class _Recording:
    inputs: list[Tensor]
    guard: Guard = field(default_factory=Guard)
    replays: dict[int, tuple[Callable[[], None], Any]] = field(default_factory=dict)
    """By the number of steps that it makes: a function, and the result that it overwrites."""


class Recorder:
    """All three ways launch the same kernels, so a result does not depend on what the recorder has met before."""

    def __init__(self, module: LightningModule, stream: Stream) -> None:
        self._module, self._stream = module, stream
        self._recordings: dict[Hashable, _Recording] = {}

    def repeat(self, kind: Hashable, step: Step, times: int) -> None:
        """Run a step that has no inputs so many times. Once its kind is known, that takes the host a single call."""
        if recording := self._recordings.get(kind):
            self._replay(recording, step, times)
            return
        for _ in range(times):
            self.run(kind, step)

    def run(self, kind: Hashable, step: Step, inputs: Sequence[Tensor] = (), check: bool = False) -> Any:
        """Steps of one `kind` differ only in the values of tensors. `check` tests the recording against the step."""
        recording = self._recordings.get(kind)
        is_new = recording is None
        if not self._stream.records:
            return self._unrecorded(kind, step, inputs)
        if recording is None:
            recording = _Recording([torch.empty_like(each, device=self._stream.device) for each in inputs])
        for target, source in zip(recording.inputs, inputs, strict=True):
            self._stream.upload(target, source)
        if not (is_new or check):
            return self._replay(recording, step, 1)
        with self._stream.as_if_replayed():
            if is_new:
                return self._first(kind, recording, step)
            return step(recording.inputs, lambda part: recording.guard.again(self._module, part))

    def forget(self) -> None:
        self._stream.forget()
        self._recordings.clear()

    def _replay(self, recording: _Recording, step: Step, times: int) -> Any:
        if times not in recording.replays:
            recording.replays[times] = self._stream.record(
                lambda: [step(recording.inputs, unwatched) for _ in range(times)][-1]
            )
        else:
            recording.replays[times][0]()
        return recording.replays[times][1]

    def _unrecorded(self, kind: Hashable, step: Step, inputs: Sequence[Tensor]) -> Any:
        """The module serves one individual after another, so its steps must leave no trace in it all the same."""
        if self._recordings:
            return step(inputs, unwatched)
        recording = _Recording([])
        result = step(inputs, lambda part: self._watched(recording.guard, part))
        self._recordings[kind] = recording
        return result

    def _first(self, kind: Hashable, recording: _Recording, step: Step) -> Any:
        if len(self._recordings) == _MOST_RECORDINGS:
            return step(recording.inputs, unwatched)
        with self._stream.without_waiting():
            result = step(recording.inputs, lambda part: self._watched(recording.guard, part))
        self._recordings[kind] = recording
        return result

    def _watched(self, guard: Guard, part: Callable[[], Any]) -> Any:
        def strictly() -> Any:
            with self._stream.without_waiting():
                return part()

        with self._stream.without_waiting(False):  # The guard itself reads the module's tensors.
            result = guard.first(self._module, strictly)
        if guard.objection:
            raise Unsupported(guard.objection)
        return result
