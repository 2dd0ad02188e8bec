"""Stands in for `replay.cuda.Stream` where there is no GPU, with what matters of a CUDA graph.

Capturing runs nothing, and a replay repeats its kernels on the same memory with none of the step's Python.
"""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from lightning_ga.worker.replay.conditions import Unsupported

_WAITING = (torch.ops.aten._local_scalar_dense.default, torch.ops.aten.nonzero.default)


def _tensors(tree):
    return [each for each in tree_leaves(tree) if isinstance(each, torch.Tensor)]


class _Capture(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.kernels, self._before = [], {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func in _WAITING:
            raise RuntimeError("operation not permitted when stream is capturing")
        for storage in (each.untyped_storage() for each in _tensors((args, kwargs))):
            if storage.data_ptr() not in self._before:
                self._before[storage.data_ptr()] = storage, storage.clone()
        result = func(*args, **kwargs or {})
        if func.namespace == "aten" and not func.is_view and torch.Tag.inplace_view not in func.tags:
            self.kernels.append((func, *tree_map_only(torch.Tensor, torch.detach, (args, kwargs or {}, result))))
        return result

    def undo(self):
        for storage, before in self._before.values():
            storage.copy_(before)

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, outputs in self.kernels:
            with torch.enable_grad():  # Or the CPU's LSTM leaves out what its backward pass needs.
                results = func(*args, **kwargs)
            for output, result in zip(_tensors(outputs), _tensors(results), strict=True):
                if output.data_ptr() != result.data_ptr():
                    output.copy_(result)


class _NoWaiting(TorchDispatchMode):
    is_refused = False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func in _WAITING and _NoWaiting.is_refused:
            raise Unsupported("its step makes the host wait for the GPU")
        return func(*args, **kwargs or {})


class Stream:
    records = is_queued = True
    as_if_replayed = staticmethod(nullcontext)

    def __init__(self, device, place):
        self.device, self._random = device, torch.get_rng_state()

    def __enter__(self):
        self._outer = torch.get_rng_state()
        torch.set_rng_state(self._random)

    def __exit__(self, *_):
        self._random = torch.get_rng_state()
        torch.set_rng_state(self._outer)

    def record(self, step):
        with torch.random.fork_rng([]), _Capture() as capture:
            result = step()
        capture.undo()
        capture.replay()
        return capture.replay, result

    def forget(self):
        pass

    def mark(self):
        answers = iter([False])
        return SimpleNamespace(query=lambda: next(answers, True), synchronize=lambda: None)

    def upload(self, target, source):
        target.copy_(source)

    def download(self, source):
        return source.clone()

    @contextmanager
    def without_waiting(self, is_refused=True):
        before, _NoWaiting.is_refused = _NoWaiting.is_refused, is_refused
        try:
            with _NoWaiting():
                yield
        finally:
            _NoWaiting.is_refused = before
