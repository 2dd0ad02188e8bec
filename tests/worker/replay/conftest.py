import pytest
import torch

from tests.worker.replay import emulation


@pytest.fixture
def gpu_or_emulation(monkeypatch):
    """Lanes run as CUDA graphs: on a GPU where there is one."""
    if not torch.cuda.is_available():
        monkeypatch.setattr("lightning_ga.worker.evaluators.ways", lambda worker: ("graphs",))
        monkeypatch.setattr("lightning_ga.worker.replay.cuda.Stream", emulation.Stream)
        monkeypatch.setattr(emulation, "__name__", "torch.emulation")  # Or the guard would watch it as a user's code.
