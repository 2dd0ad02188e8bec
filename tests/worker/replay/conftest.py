import importlib

import pytest
import torch

from tests.worker.replay import emulation


@pytest.fixture(autouse=True)
def gpu_or_emulation(monkeypatch):
    """These tests use a GPU where there is one."""
    if not torch.cuda.is_available():
        monkeypatch.setattr("lightning_ga.worker.replay.cuda.Stream", emulation.Stream)
        monkeypatch.setattr(emulation, "__name__", "torch.emulation")  # Or the guard would watch it as a user's code.
        for name in ("adam", "adadelta", "adamax", "nadam", "radam", "rmsprop"):
            module = importlib.import_module(f"torch.optim.{name}")
            monkeypatch.setattr(module, "_get_capturable_supported_devices", lambda **_: ["cpu"])
