"""Reading a tensor in blocks that fit the processor's cache, whatever its strides and dtype.

Blocks are numpy arrays, since numpy's comparisons and reductions are several times faster.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

BLOCK = 1 << 17
Box = tuple[Any, ...]
"""An index that selects a block. The empty one is the whole tensor."""

_CPU = torch.device("cpu")
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Values:
    """The real numbers of a tensor. `values[box]` is flat, in at least float32 if floating.

    Blocks are copies, because `Tensor.numpy` would forbid the caller to resize their tensor.
    """

    def __init__(self, tensor: torch.Tensor) -> None:
        if tensor.requires_grad or isinstance(tensor, torch.nn.Parameter):
            tensor = tensor.detach()
        if type(tensor) is not torch.Tensor:  # numpy cannot read a subclass
            tensor = torch.empty(tensor.shape, dtype=tensor.dtype, device=_CPU).copy_(
                tensor.detach()
            )
        if tensor.dtype.is_complex:
            tensor = torch.view_as_real(tensor.resolve_conj())
        self.tensor, self.shape, self.size = tensor, tuple(tensor.shape), tensor.numel()
        narrow = tensor.dtype.is_floating_point and tensor.itemsize < 4
        self._dtype = torch.float32 if narrow else tensor.dtype

    def __getitem__(self, box: Box) -> np.ndarray:
        part = self.tensor[box] if box else self.tensor
        # The copy keeps the order in memory, so that any transposing is done in the cache.
        return part.to(_CPU, self._dtype, False, True).numpy().ravel()

    def every(self, step: int) -> np.ndarray:
        places = np.unravel_index(np.arange(0, self.size, step), self.shape or (1,))
        return Values(torch.atleast_1d(self.tensor)[tuple(map(torch.from_numpy, places))])[()]


class _Few(Values):
    """Read once, since the calls cost more than the values."""

    def __init__(self, tensor: torch.Tensor) -> None:
        Values.__init__(self, tensor)
        self._all = Values.__getitem__(self, ())

    def __getitem__(self, box: Box) -> np.ndarray:
        return self._all

    def every(self, step: int) -> np.ndarray:
        return self._all[::step]


def values_of(tensor: "torch.Tensor | Values") -> Values:
    if isinstance(tensor, Values):
        return tensor
    return _Few(tensor) if tensor.numel() <= BLOCK // 32 else Values(tensor)


def boxes(shape: Sequence[int]) -> list[tuple[int, Box]]:
    """Each block's first flat index and its box. It is whole rows, or a part of one row."""
    if (size := math.prod(shape)) <= BLOCK:
        return [(0, ())] if size else []
    # Once glibc has freed this much, it stops returning each block's temporaries to the system.
    np.empty(64 * BLOCK, np.uint8)
    cut = next(d for d in range(len(shape)) if math.prod(shape[d + 1 :]) <= BLOCK)
    inner = math.prod(shape[cut + 1 :])
    step = BLOCK // inner
    return [
        ((number * shape[cut] + first) * inner, (*outer, slice(first, first + step)))
        for number, outer in enumerate(np.ndindex(*shape[:cut]))
        for first in range(0, shape[cut], step)
    ]


def unordered(*sides: Values) -> Iterator[list[np.ndarray]]:
    """Matching blocks of each side, in the order in which the first lies in memory."""
    first = sides[0]
    if first.size > BLOCK and not first.tensor.is_contiguous() and all(first.tensor.stride()):
        order = sorted(range(len(first.shape)), key=first.tensor.stride, reverse=True)
        sides = tuple(Values(side.tensor.permute(order)) for side in sides)
    for _, box in boxes(sides[0].shape):
        yield [side[box] for side in sides]


def same_bits(one: np.ndarray, other: np.ndarray) -> bool:
    """A shortcut for large blocks only."""
    if len(one) < 1024 or one.dtype != other.dtype:
        return False
    one, other = (side.view(f"u{side.itemsize}") for side in (one, other))
    return bool((one[:64] == other[:64]).all() and (one == other).all())


def identical(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Whether two dense tensors have the same shape, dtype and values, without a doubt."""
    if one.dtype != other.dtype or one.shape != other.shape:
        return False
    if one.numel() <= BLOCK or one.itemsize not in _BITS:
        return one.equal(other)
    # As integers NaN equals itself, and the widest are the fastest.
    pair = [side.view(_BITS[side.itemsize]) for side in (one, other)]
    if all(side.is_contiguous() and not side.storage_offset() % 8 for side in pair):
        cut = one.numel() // 8 * 8
        heads, tails = zip(*(side.view(-1).tensor_split([cut]) for side in pair), strict=True)
        return torch.equal(*tails) and torch.equal(*(head.view(torch.int64) for head in heads))
    return torch.equal(*pair)
