"""Augmentation of whole batches: torchvision's transforms draw once for a batch, or are slow on single images."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def warp(images: Tensor, strength: float) -> Tensor:
    """At a `strength` of 1, each image is turned by up to 10°, and zoomed and moved by up to 10 % and 7 %."""
    limits = strength * torch.tensor([math.radians(10), 0.1, 0.14, 0.14])  # The image spans −1 to 1.
    draws = 2 * torch.rand(len(images), 4, device=images.device) - 1
    # As Python numbers, because a recorded step cannot copy a tensor to the GPU.
    angle, zoom, right, down = (each * limit for each, limit in zip(draws.unbind(1), limits.tolist(), strict=True))
    cos, sin = (1 + zoom) * angle.cos(), (1 + zoom) * angle.sin()
    matrices = torch.stack([cos, -sin, right, sin, cos, down], 1).view(-1, 2, 3).to(images)
    grid = functional.affine_grid(matrices, list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, align_corners=False)
