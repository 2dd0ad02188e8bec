"""Process-wide state: set for a piece of work, and put back afterwards."""

import logging
import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from lightning_ga.core.work import WorkerConfig

# Each package sets its own logger's level when first imported, which may be later than we do.
_LOGGERS = [
    package + part
    for package in ("lightning.pytorch", "lightning.fabric", "pytorch_lightning", "lightning_fabric")
    for part in ("", ".utilities", ".accelerators")
]


def seed_cpu(seed: int) -> None:
    """Seed the global generators that data and models draw from. Cheap enough to call for every batch."""
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)


def seed_all(seed: int) -> None:
    """Seed the global generators, a GPU's too."""
    seed_cpu(seed)
    if torch.cuda.is_initialized() or torch.backends.mps.is_available():
        torch.manual_seed(seed)


@contextmanager
def own_random_numbers() -> Iterator[None]:
    """What this block draws or seeds leaves the global generators on the CPU as they were."""
    states = torch.get_rng_state(), np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        np.random.set_state(states[1])
        random.setstate(states[2])


@contextmanager
def isolated(config: WorkerConfig, show_warnings: bool = False, threads: int = 0) -> Iterator[None]:
    """Silence Lightning and set torch up as the config says, then restore both and the caller's random state."""
    loggers = [logging.getLogger(name) for name in _LOGGERS]
    levels = [logger.level for logger in loggers]
    before = torch.get_num_threads(), torch.get_default_dtype(), torch.get_float32_matmul_precision()
    try:
        with warnings.catch_warnings(), own_random_numbers(), torch.enable_grad():
            noise = r"lightning\.|lightning_(fabric|utilities)|pytorch_lightning|torch\.utils\.data|lightning_ga"
            warnings.filterwarnings("ignore", module=noise if show_warnings else "")
            _set_levels(loggers, [logging.ERROR] * len(loggers))
            _set_torch(max(config.threads, threads), *config.torch_defaults)
            yield
    finally:
        _set_levels(loggers, levels)
        _set_torch(*before)


def _set_torch(threads: int, dtype: torch.dtype, precision: str) -> None:
    torch.set_num_threads(threads)
    torch.set_default_dtype(dtype)
    if precision != torch.get_float32_matmul_precision():
        torch.set_float32_matmul_precision(precision)


def _set_levels(loggers: list[logging.Logger], levels: list[int]) -> None:
    for logger, level in zip(loggers, levels, strict=True):
        logger.level = level
    logging.root.setLevel(logging.root.level)  # Clears every logger's cache, once and not for each.
