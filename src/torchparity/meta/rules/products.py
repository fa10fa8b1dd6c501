"""Matrix products."""

from functools import lru_cache
from typing import Any

import torch

from torchparity.meta.layout import Layout, dense, dense_strides, layout
from torchparity.meta.rules.table import require, rule


@rule("mm bmm")
def _product(call: Any, a: Layout, b: Layout, *rest: Any) -> Any:
    if rest or a.dtype == torch.bool:
        return NotImplemented
    ndim = 3 if call.schema.family.endswith("bmm") else 2
    require(a.ndim == b.ndim == ndim, f"both operands must have {ndim} dimensions")
    sizes = f"{'x'.join(map(str, a.shape))} and {'x'.join(map(str, b.shape))}"
    fits = a.shape[-1] == b.shape[-2] and a.shape[:-2] == b.shape[:-2]
    require(fits, f"mat1 and mat2 shapes cannot be multiplied ({sizes})")
    require(a.dtype == b.dtype, f"expected the same dtype, but got {a.dtype} and {b.dtype}")
    return a.new((*a.shape[:-1], b.shape[-1]))


@rule("addmm baddbmm")
def _product_and_sum(call: Any, bias: Layout, a: Layout, b: Layout, *rest: Any) -> Any:
    result = _product(call, a, b, *rest[:-2])
    if result is not NotImplemented:
        pairs = zip(reversed(bias.shape), reversed(result.shape), strict=False)
        fits = bias.ndim <= result.ndim and all(have in (1, want) for have, want in pairs)
        fits &= "self" not in call.schema.written or bias.shape == result.shape
        require(fits, f"cannot add a tensor of size {bias.shape} to one of size {result.shape}")
        require(bias.dtype == a.dtype, f"expected the same dtype, not {bias.dtype} and {a.dtype}")
    return result


@lru_cache(maxsize=4096)
def is_plain_linear(x: Layout, weight: Layout, bias: Layout | None) -> bool:
    """Whether the call is valid, and its result and all of its gradients are contiguous."""
    operands = [x, weight] if bias is None else [x, weight, bias]
    return (
        x.ndim in (2, 3)
        and weight.ndim == 2
        and x.shape[-1] == weight.shape[1]
        and min(x.shape[-2], *weight.shape) > 1
        and x.numel > 0
        and (bias is None or bias.shape == weight.shape[:1])
        and x.dtype.is_floating_point
        and all(o.dtype == x.dtype and o.strides == dense_strides(o.shape) for o in operands)
    )


@rule("linear")
def _linear(call: Any, x: Layout, weight: Layout, bias: Layout | None) -> Layout:
    return x.new((*x.shape[:-1], weight.shape[0]))


@rule("linear_backward")
def _linear_backward(call: Any, x: Layout, grad: Layout, weight: Layout, wanted: Any) -> Any:
    results = x.new(x.shape), x.new(weight.shape), x.new(weight.shape[:1])
    return tuple(result if want else None for result, want in zip(results, wanted, strict=True))


@rule("_grouped_mm")
def _grouped(call: Any, a: Layout, b: Layout, offsets: Any, bias: Any, dtype: Any) -> Layout:
    require(a.ndim in (2, 3) and b.ndim in (2, 3), "both operands must have 2 or 3 dimensions")
    require((offsets is None) == (a.ndim == b.ndim == 3), "offsets go with a 2-d operand")
    require(a.dtype == b.dtype, f"expected the same dtype, but got {a.dtype} and {b.dtype}")
    require(a.ndim == b.ndim == 2 or a.shape[-1] == b.shape[-2], "contraction sizes must match")
    groups = a.shape[:1] if offsets is None else offsets.shape
    require(all(m.shape[:1] == groups for m in (a, b) if m.ndim == 3), "group counts must match")
    batch = groups if a.ndim == b.ndim else ()
    dtype = dtype or a.dtype
    unit = 16 // dtype.itemsize  # rows are padded to 16 bytes
    padded = dense((*batch, a.shape[-2], -(-b.shape[-1] // unit) * unit), dtype)
    return layout((*padded.shape[:-1], b.shape[-1]), padded.strides, dtype)


@rule("cholesky")
def _cholesky(call: Any, x: Layout, upper: bool) -> Layout:
    require(x.ndim >= 2 and x.shape[-1] == x.shape[-2], "expected batches of square matrices")
    if call.schema.outs:
        return x.new(x.shape)
    *outer, rows, columns = x.new(x.shape).strides
    return layout(x.shape, (*outer, columns, rows), x.dtype) if x.numel else x.new(x.shape)


@rule("_linalg_check_errors")
def _nothing_to_check(call: Any, *_: Any) -> None:
    """Whether a matrix is singular is up to its values, and changes no layout."""
