"""Pooling, padding and the other ops on images that derive new sizes."""

from typing import Any

import torch

from torchparity.meta.layout import Layout, layout, swap
from torchparity.meta.rules.table import per_dimension, require, restride, rule
from torchparity.meta.standins import like_op


@rule("max_pool2d_with_indices max_pool3d_with_indices avg_pool2d avg_pool3d")
def _pool(call: Any, x: Layout, *_: Any) -> Any:
    named, count = call.named, 3 if "3d" in call.schema.name else 2
    if not x.numel or not x.dtype.is_floating_point or named.get("divisor_override") == 0:
        return NotImplemented
    require(x.ndim - count in (1, 2), f"expected a {count + 1}-d or {count + 2}-d input")
    odd = call.schema.name.startswith("max_pool3d") and x.ndim == 4 and x.looks_channels_last()
    require(not odd, "Unsupported memory format. Supports only ChannelsLast3d, Contiguous")
    settings = (named["kernel_size"], named["stride"] or named["kernel_size"], named["padding"])
    per_axis = [per_dimension(part, count) for part in (*settings, named.get("dilation", [1]))]
    sizes = []
    for size, kernel, step, pad, gap in zip(x.shape[-count:], *per_axis, strict=True):
        require(min(kernel, step, gap) > 0, "kernel size, stride and dilation must be positive")
        require(0 <= pad <= kernel // 2, "pad should be at most half of effective kernel size")
        fits = call.schema.name != "avg_pool3d" or size >= kernel
        require(fits, "input image smaller than kernel size")
        steps = (size + 2 * pad - gap * (kernel - 1) - 1 + (step - 1) * named["ceil_mode"]) // step
        sizes.append(steps + (not named["ceil_mode"] or steps * step < size + pad))
    require(min(sizes) > 0, f"the output size {sizes} is too small")
    result = _pooled(call, x, (*x.shape[:-count], *sizes))
    if "max" not in call.schema.name:
        return result
    return result, _pooled(call, x, result.shape, torch.int64)


@rule(
    """max_pool2d_with_indices_backward max_pool3d_with_indices_backward avg_pool2d_backward
    avg_pool3d_backward"""
)
def _pool_backward(call: Any, grad: Layout, x: Layout, *_: Any) -> Layout:
    return _pooled(call, x, x.shape)


def _pooled(call: Any, x: Layout, shape: Any, dtype: Any = None) -> Layout:
    name = call.schema.name
    odd = name.startswith("max_pool3d") and x.ndim == 4 and not x.is_contiguous()
    if odd and layout((1, *x.shape), (0, *x.strides), x.dtype).is_contiguous(last=True):
        made = x.new((1, *shape), True, dtype)  # an unbatched input keeps its channels last
        return layout(made.shape[1:], made.strides[1:], made.dtype)
    batched = x.ndim == (5 if "3d" in name else 4)
    last = batched and x.looks_channels_last() and not name.startswith("avg_pool3d")
    return x.new(shape, last, dtype)


@restride(
    """reflection_pad2d reflection_pad3d replication_pad2d replication_pad3d max_unpool2d
    max_unpool3d pixel_shuffle pixel_unshuffle channel_shuffle native_channel_shuffle
    reflection_pad2d_backward reflection_pad3d_backward replication_pad2d_backward
    replication_pad3d_backward"""
)
def _in_the_format_of_self(call: Any, result: Layout) -> Layout:
    x, name = call.named["self"], call.schema.name
    batched = x.ndim == (5 if "3d" in name else 4) or "unpool" not in name
    return x.new(result.shape, batched and x.looks_channels_last() and name != "max_unpool3d")


@restride(
    """reflection_pad1d replication_pad1d reflection_pad1d_backward replication_pad1d_backward
    im2col col2im fractional_max_pool2d fractional_max_pool3d glu_backward unfold_backward
    nonzero_static"""
)
def _contiguous(call: Any, results: Any) -> Any:
    return swap(results, Layout, lambda result: result.new(result.shape))


@rule("fractional_max_pool2d_backward fractional_max_pool3d_backward")
def _fractional_backward(call: Any, grad: Layout, x: Layout, *_: Any) -> Layout:
    return x.new(x.shape)


@rule("glu")
def _glu(call: Any, x: Layout, dim: int) -> Any:
    if not -x.ndim <= dim < x.ndim or not x.dtype.is_floating_point:
        return NotImplemented
    require(x.shape[dim] % 2 == 0, f"Halving dimension must be even, but it is {x.shape[dim]}")
    shape = tuple(n // 2 if d == dim % x.ndim else n for d, n in enumerate(x.shape))
    half = layout(shape, x.strides, x.dtype)
    return like_op("mul.Tensor", half, half)


@rule("native_group_norm")
def _group_norm(call: Any, x: Layout, weight: Any, bias: Any, batch: int, *rest: Any) -> Any:
    channels, _, groups, _ = rest
    given = [part for part in (weight, bias) if part is not None]
    require(channels % groups == 0, "the number of channels must be divisible by num_groups")
    require(all(part.shape == (channels,) for part in given), "expected one weight per channel")
    mixed = x.dtype.itemsize == 2 and any(part.dtype == torch.float32 for part in given)
    dtype = torch.float32 if mixed else x.dtype
    require(all(part.dtype == dtype for part in given), "expected weights of the input's dtype")
    require(x.dtype.is_floating_point, f"group norm is not implemented for {x.dtype}")
    statistic = x.new((batch, groups), dtype=dtype)
    return x.new(x.shape, x.looks_channels_last()), statistic, statistic


@rule("native_group_norm_backward")
def _group_norm_backward(call: Any, grad: Layout, x: Layout, *_: Any) -> Any:
    named = call.named
    per_channel = (named["weight"] or x).new((named["C"],))
    results = x.new(x.shape, x.looks_channels_last()), per_channel, per_channel
    return tuple(r if want else None for r, want in zip(results, named["output_mask"], strict=True))
