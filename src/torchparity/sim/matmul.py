"""Matrix products: tile by tile along the summed axis, in float32 or wider, rounded once."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

TILE = 128


def wide(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() and tensor.itemsize < 4 else tensor


def product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, not yet rounded. The last tile comes first, so the order is not the CPU's."""
    starts = range(0, max(a.shape[-1], 1), TILE)
    tiles = (wide(a[..., k : k + TILE]) @ wide(b[..., k : k + TILE, :]) for k in reversed(starts))
    total = next(tiles)
    for tile in tiles:
        total += tile
    return total


def same_dtype(*tensors: Tensor | None) -> torch.dtype:
    first, *others = dict.fromkeys(tensor.dtype for tensor in tensors if tensor is not None)
    if others:
        raise RuntimeError(f"expected the same dtype, but got {first} and {others[0]}")
    return first


def _checked(a: Tensor, b: Tensor, ranks: tuple[int, int]) -> Tensor:
    fits = (a.dim(), b.dim()) == ranks and a.shape[:-2] == b.shape[:-2]
    if not fits or a.shape[-1] != b.shape[-2 if b.dim() > 1 else 0]:
        raise RuntimeError(f"shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied")
    return product(torch.atleast_2d(a), b if b.dim() > 1 else b[:, None]).view(
        *a.shape[:-1], *b.shape[1:][-1:], 1
    )[..., 0]


def _plain(*ranks: int) -> Callable[..., Tensor]:
    return lambda a, b: _checked(a, b, (ranks[0], ranks[1])).to(same_dtype(a, b))


def _added(*ranks: int, summed: bool = False) -> Callable[..., Tensor]:
    def kernel(base: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
        dtype, total = same_dtype(base, a, b), _checked(a, b, (ranks[0], ranks[1]))
        total = total.sum(0) if summed else total
        if alpha != 1:
            total *= alpha
        base = base.expand(total.shape)
        return (total.add_(wide(base), alpha=beta) if beta != 0 else total).to(dtype)

    return kernel


KERNELS: dict[str, Callable[..., Any]] = {
    "mm": _plain(2, 2),
    "bmm": _plain(3, 3),
    "mv": _plain(2, 1),
    "dot": _plain(1, 1),
    "addmm": _added(2, 2),
    "addmv": _added(2, 1),
    "baddbmm": _added(3, 3),
    "addbmm": _added(3, 3, summed=True),
}


def _into(kernel: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def out_variant(*args: Any, out: Tensor, **kwargs: Any) -> Tensor:
        result = kernel(*args, **kwargs)
        return out.resize_(result.shape).copy_(result)

    return out_variant


def _in_place(kernel: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda base, *args, **kwargs: base.copy_(kernel(base, *args, **kwargs))


KERNELS |= {f"{name}.out": _into(kernel) for name, kernel in KERNELS.items()} | {
    f"{name}_": _in_place(kernel) for name, kernel in KERNELS.items() if "add" in name
}
