"""glibc keeps freed tensors' pages for each thread apart, which would double what a population seems to take."""

import ctypes
import sys
from collections.abc import Mapping
from typing import Any

from lightning_ga.core.records import Weights

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
_WORTH_TRIMMING = 4 * 2**20


def size_in_bytes(tensors: Any) -> int:
    """The memory that the tensors in a state dict, or in any lists and dicts, take."""
    if isinstance(tensors, Mapping | list | tuple):
        return sum(map(size_in_bytes, tensors.values() if isinstance(tensors, Mapping) else tensors))
    return getattr(tensors, "nbytes", 0)


def return_to_system(like: Weights) -> None:
    """Hand free pages back, if individuals like this one are large enough to matter."""
    if _trim and size_in_bytes(like) > _WORTH_TRIMMING:
        _trim(0)
