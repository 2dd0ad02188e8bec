"""The shape of an image, or of the maps that a convolutional network makes of it."""

Shape = tuple[int, int, int]
"""Channels, height and width."""


def halved(shape: Shape) -> Shape:
    """After pooling. A side of 1 stays."""
    return shape[0], max(1, shape[1] // 2), max(1, shape[2] // 2)
