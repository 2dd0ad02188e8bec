"""glibc keeps freed tensors' pages for each thread apart, which would double what a population seems to take."""

import ctypes
import sys

from lightning_ga.core.records import Weights

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
_WORTH_TRIMMING = 4 * 2**20


def size_in_bytes(weights: Weights) -> int:
    """The memory that a state dict's tensors take."""
    return sum(getattr(each, "nbytes", 0) for each in weights.values())


def return_to_system(like: Weights) -> None:
    """Hand free pages back, if individuals like this one are large enough to matter."""
    if _trim and size_in_bytes(like) > _WORTH_TRIMMING:
        _trim(0)
