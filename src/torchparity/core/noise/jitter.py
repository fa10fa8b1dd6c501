"""Moving numbers by a few roundings."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Jitter:
    """Moves each number by up to `amplitude` steps of a dtype, as a function of its value.

    So equal numbers stay equal. Round numbers, which are exact in any implementation (zeros,
    masks, counts), do not move.
    """

    seed: int
    amplitude: float

    def __call__(self, tensor: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
        if tensor.is_complex() and not tensor.is_conj():
            return torch.view_as_complex(self(torch.view_as_real(tensor), dtype))
        dense = tensor.layout == torch.strided and not tensor.is_nested
        if not (self.amplitude and dense and tensor.is_floating_point() and tensor.itemsize > 1):
            return tensor
        step = torch.finfo(dtype or tensor.dtype).eps
        single = tensor.float()
        bits = single.view(torch.int32)
        digits = 8 if step > 2**-9 else 11 if step > 2**-12 else 24
        moves = (bits & ((1 << (24 - digits // 2)) - 1)).bool() & (single.abs() < 1e30)
        mixed = bits * (0x2545F491 + 0x3C6EF372 * self.seed & 0x7FFFFFFF)
        mixed ^= mixed >> 15
        mixed *= 0x2C1B3C6D
        share = mixed.float().mul_(self.amplitude * step / 2**31)
        return torch.where(moves, torch.addcmul(tensor, tensor, share).to(tensor.dtype), tensor)
