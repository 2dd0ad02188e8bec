"""What can be told of the user's loaders and batches without knowing their module."""

from collections.abc import Mapping, Sized
from typing import Any

LABEL_KEYS = ("label", "labels", "target", "targets", "y")


def label_key(batch: Any) -> str | None:
    """The key of the labels, if the batch is a dict that has them."""
    return next((each for each in LABEL_KEYS if each in batch), None) if isinstance(batch, Mapping) else None


def loss_of(output: Any) -> Any:
    """The loss in what a `training_step` returned."""
    return output["loss"] if isinstance(output, Mapping) else output


def length(loader: object) -> int | None:
    """A loader's number of batches, or None if it does not know."""
    try:
        return len(loader) if isinstance(loader, Sized) else None
    except TypeError:  # A DataLoader over a stream.
        return None
