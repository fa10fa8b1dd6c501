"""Ops that make or join tensors of a size that they work out."""

import math
from typing import Any

import torch

from torchparity.meta.layout import Layout, dense, layout
from torchparity.meta.rules.table import require, restride, rule
from torchparity.meta.standins import Call, Miniature, on_cpu


@rule("empty_strided new_empty_strided")
def _strided(call: Call, *_: Any) -> Layout:
    named = call.named
    shape, strides = tuple(named["size"]), tuple(named["stride"])
    require(len(shape) == len(strides), "sizes and strides must have the same length")
    require(min((*shape, *strides), default=0) >= 0, "sizes and strides cannot be negative")
    default = named["self"].dtype if "self" in named else torch.get_default_dtype()
    return layout(shape, strides, named["dtype"] or default)


@rule("arange")
def _arange(call: Call, *_: Any) -> Layout:
    named = call.named
    start, end, step = named.get("start", 0), named["end"], named.get("step", 1)
    require(step != 0, "step must be nonzero")
    require(math.isfinite(start) and math.isfinite(end), f"unsupported range: {start} -> {end}")
    require((end - start) * step >= 0, "upper bound and lower bound inconsistent with step sign")
    whole = all(isinstance(number, int) for number in (start, end, step))
    dtype = named.get("dtype") or (torch.int64 if whole else torch.get_default_dtype())
    if dtype == torch.int64 and not whole:
        return NotImplemented
    return dense((math.ceil((end - start) / step),), dtype)


@rule("cat")
def _cat(call: Call, parts: list[Layout], dim: int) -> Any:
    kept = [part for part in parts if part.shape != (0,)]  # cat has always skipped these
    if not kept or not kept[0].ndim:
        return NotImplemented
    first = kept[0]
    if not -first.ndim <= dim < first.ndim:
        raise IndexError(f"Dimension out of range: {dim} for {first.ndim} dimensions")
    dim %= first.ndim
    dtype = parts[0].dtype
    for part in parts:
        dtype = torch.promote_types(dtype, part.dtype)
    others = {(part.ndim, *part.shape[:dim], *part.shape[dim + 1 :]) for part in kept}
    require(len(others) == 1, f"Sizes of tensors must match except in dimension {dim}")
    shape = (*first.shape[:dim], sum(part.shape[dim] for part in kept), *first.shape[dim + 1 :])
    return dense(shape, dtype, all(part.looks_channels_last() for part in parts))


@rule("histogram")
def _histogram(call: Call, x: Layout, bins: Any, *_: Any) -> Any:
    edges = bins.numel if isinstance(bins, Layout) else bins + 1
    require(edges > 1, "bins must be > 0")
    return x.new((edges - 1,)), x.new((edges,))


@restride("_fft_r2c _fft_c2r")
def _in_the_order_of_a_miniature(call: Call, result: Layout) -> Layout:
    named, x = call.named, call.operands[0]
    if "last_dim_size" in named:  # any length that has this many frequencies will do
        half = Miniature(call).call.operands[0].shape[named["dim"][-1]]
        length = 1 if named["last_dim_size"] == 1 else max(2 * half - 2, 2)
        call = call.changed(lambda name, value: length if name == "last_dim_size" else value)
    miniature = Miniature(call)
    return miniature.enlarge(on_cpu(miniature.call).results, result.shape) if x.numel else result


@rule("_assert_async _assert_tensor_metadata _fused_adam _fused_adamw _fused_sgd _fused_adagrad")
def _only_values(call: Call, *_: Any) -> Any:
    """They check or update values, and return nothing."""
    return NotImplemented if call.schema.returned else None


@rule("_amp_foreach_non_finite_check_and_unscale")
def _unscale(call: Call, *_: Any) -> Any:
    return NotImplemented if call.schema.returned else None
