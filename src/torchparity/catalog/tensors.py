"""The values that cases are called with, and that their modules hold."""

from typing import Any

import torch
from torch import nn

CHANNELS = 4
SPACE = {1: (9,), 2: (7, 8), 3: (5, 6, 7)}
"""No two sides are equal, so that swapped axes show."""


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape)


def positive(*shape: int) -> torch.Tensor:
    return torch.empty(shape).uniform_(0.5, 1.5)


def probabilities(*shape: int) -> torch.Tensor:
    return torch.empty(shape).uniform_(0.05, 0.95)


def ids(count: int, *shape: int) -> torch.Tensor:
    """Values below `count`, as evenly as possible: special ids and repeats are sure to occur."""
    return (torch.randperm(torch.Size(shape).numel()) % count).reshape(shape)


def signs(*shape: int) -> torch.Tensor:
    return ids(2, *shape) * 2 - 1


def laid_out(value: Any, layout: str) -> Any:
    """The same values in another arrangement of memory."""
    if type(value) is tuple:
        return tuple(laid_out(part, layout) for part in value)
    if layout == "contiguous" or not isinstance(value, torch.Tensor) or value.ndim == 0:
        return value
    if layout == "channels_last":
        return value.movedim(1, -1).contiguous().movedim(-1, 1) if value.ndim > 2 else value
    # Reversed dimensions, gaps and an offset: a kernel that ignores any of them reads zeros.
    spaced = value.new_zeros((*reversed(value.shape), 2))[..., 1]
    return spaced.permute(*reversed(range(value.ndim))).copy_(value)


def vary_constants(module: nn.Module) -> None:
    """Disturb weights of one, biases of zero and fresh statistics, which a kernel could ignore."""
    for child in module.modules():
        for parameter in child.parameters(recurse=False):
            if not nn.parameter.is_lazy(parameter) and parameter.ndim <= 2:
                values = parameter.detach()
                if values.numel() and values.min() == values.max():
                    values.add_(torch.empty_like(values).uniform_(-0.5, 0.5))
        for name, buffer in child.named_buffers(recurse=False):
            if name in ("running_mean", "running_var") and not nn.parameter.is_lazy(buffer):
                buffer.add_(torch.empty_like(buffer).uniform_(-0.5, 0.5))
