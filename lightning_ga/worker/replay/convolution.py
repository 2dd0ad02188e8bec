"""A small 1-D convolution as one matrix product. oneDNN spends most of such a call on setting it up."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_MOST_WINDOWED = 2**17


def is_small(
    signal: Tensor, weight: Tensor, stride: Any, padding: Any, dilation: Any, transposed: bool, _: Any, groups: int
) -> bool:
    """Whether `forward` and `backward` can serve, and are quicker."""
    is_ordinary = signal.dim() == 3 and not transposed and groups == 1 and list(dilation) == [1]
    is_wide = signal.dtype in (torch.float32, torch.float64)
    return is_ordinary and is_wide and 0 < signal.numel() * weight.shape[2] / stride[0] <= _MOST_WINDOWED


def forward(signal: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any, *_: Any) -> Tensor:
    """As `aten.convolution`."""
    windows, matrix = _windows(signal, weight.shape[2], stride[0], padding[0]), _matrix(weight).t()
    rows = torch.mm(windows, matrix) if bias is None else torch.addmm(bias, windows, matrix)
    return rows.view(len(signal), -1, len(weight)).transpose(1, 2).contiguous()


def backward(gradient: Tensor, signal: Tensor, weight: Tensor, _: Any, stride: Any, padding: Any, *rest: Any) -> Any:
    """As `aten.convolution_backward`."""
    wanted: Sequence[bool] = rest[-1]
    (count, channels, length), (filters, _, size), step, margin = signal.shape, weight.shape, stride[0], padding[0]
    rows = gradient.transpose(1, 2).reshape(-1, filters)
    of_signal = of_weight = None
    if wanted[0]:
        parts = torch.mm(rows, _matrix(weight)).view(count, -1, size, channels)
        padded = signal.new_zeros(count, length + 2 * margin, channels)
        for offset, part in enumerate(parts.unbind(2)):
            padded[:, offset : offset + (part.shape[1] - 1) * step + 1 : step].add_(part)
        of_signal = padded[:, margin : margin + length].transpose(1, 2).contiguous()
    if wanted[1]:
        of_weight = torch.mm(rows.t(), _windows(signal, size, step, margin))
        of_weight = of_weight.view(filters, size, channels).transpose(1, 2).contiguous()
    return of_signal, of_weight, rows.sum(0) if wanted[2] else None


def _matrix(weight: Tensor) -> Tensor:
    return weight.transpose(1, 2).reshape(len(weight), -1)


def _windows(signal: Tensor, size: int, step: int, margin: int) -> Tensor:
    """A row for each place in each example. With the channels last, a window is one run of memory."""
    count, channels, length = signal.shape
    padded = signal.new_zeros(count, length + 2 * margin, channels)
    padded[:, margin : margin + length].copy_(signal.transpose(1, 2))
    shape = count, (length + 2 * margin - size) // step + 1, size * channels
    return padded.as_strided(shape, (padded.stride(0), step * channels, 1)).reshape(-1, size * channels)
