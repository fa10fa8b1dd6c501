"""Moving numbers by a few roundings."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from torchparity._torch.dispatch import unobserved

_CHUNK = 1 << 16


@dataclass(frozen=True)
class Jitter:
    """Moves each number by up to `amplitude` steps of a dtype, as a function of its value.

    So equal numbers stay equal. Round numbers, which are exact in any implementation (zeros,
    masks, counts), do not move.
    """

    seed: int
    amplitude: float

    def __call__(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_complex() and not tensor.is_conj():
            return torch.view_as_complex(self(torch.view_as_real(tensor)))
        return elementwise(partial(self.moved, dtype=tensor.dtype), tensor)

    def moved(self, values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        if not self.amplitude:
            return values
        step = torch.finfo(dtype).eps
        bits = values.float().view(torch.int32)
        digits = 8 if step > 2**-9 else 11 if step > 2**-12 else 24
        mixed = bits * (0x2545F491 + 0x3C6EF372 * self.seed & 0x7FFFFFFF)
        mixed ^= mixed >> 15
        mixed *= 0x2C1B3C6D
        mixed *= (bits & ((1 << (24 - digits // 2)) - 1)).sign_()
        shift = mixed.float().mul_(self.amplitude * step / 2**31) * values
        # `finfo.min` is a mask, and must not overflow.
        shift *= (values.abs().float() - 1e30).sign_().clamp_(max=0).neg_()
        return (values + shift.nan_to_num_(0.0, 0.0, 0.0)).to(values.dtype)


def elementwise(
    function: Callable[[torch.Tensor], torch.Tensor], tensor: torch.Tensor
) -> torch.Tensor:
    """`function` of a floating tensor, in its layout, by parts small enough to stay in cache."""
    dense = tensor.layout == torch.strided and not tensor.is_nested
    if not (dense and tensor.is_floating_point() and tensor.itemsize > 1):
        return tensor
    with unobserved():
        result = tensor.detach().clone()
        for part in result.as_strided((result.numel(),), (1,)).split(_CHUNK):
            part.copy_(function(part))
    return result
