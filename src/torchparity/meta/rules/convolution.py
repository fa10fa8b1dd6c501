"""Convolutions. The result's format depends on the backend that the CPU would choose."""

from typing import Any

from torchparity._torch.meta_ops import convolution_is_channels_last
from torchparity.meta.layout import Layout, layout
from torchparity.meta.rules.table import per_dimension, require, rule
from torchparity.meta.tensor import blank
from torchparity.meta.watch import inside_op


@rule("convolution _convolution")
def _forward(call: Any, x: Layout, weight: Layout, bias: Any, *settings: Any) -> Any:
    if not x.numel or not weight.numel:
        return NotImplemented
    require(x.ndim == weight.ndim >= 3, f"a {weight.ndim}-d weight needs a {weight.ndim}-d input")
    backend, last = _backend(x, weight, bias, settings[:6])
    for name, other in (("weight", weight), ("bias", bias)):
        same = other is None or other.dtype == x.dtype
        require(same, f"Input type ({x.dtype}) and {name} type should be the same")
    stride, padding, dilation, transposed, extra, groups = settings[:6]
    per_axis = [per_dimension(part, x.ndim - 2) for part in (stride, padding, dilation, extra)]
    sizes = []
    for size, kernel, step, pad, gap, more in zip(
        x.shape[2:], weight.shape[2:], *per_axis, strict=True
    ):
        reach = gap * (kernel - 1) + 1
        if transposed:
            require(more < max(step, gap), "output padding must be smaller than stride or dilation")
            sizes.append((size - 1) * step - 2 * pad + reach + more)
        else:
            sizes.append((size + 2 * pad - reach) // step + 1)
    require(min(sizes) > 0, f"the output size {sizes} is too small")
    channels = weight.shape[1] * groups if transposed else weight.shape[0]
    return _made(x, (x.shape[0], channels, *sizes), last, backend, groups, 1)


@rule("convolution_backward")
def _backward(call: Any, grad: Layout, x: Layout, weight: Layout, _: Any, *settings: Any) -> Any:
    if not x.numel or not weight.numel:
        return NotImplemented
    *settings_, wanted = settings
    backend, last = _backend(x, weight, None, settings_)
    groups = settings_[-1]
    results = (
        _made(x, x.shape, last, backend, groups, 1),
        _made(weight, weight.shape, last, backend, groups, 0),
        weight.new((grad.shape[1],)),
    )
    return tuple(result if want else None for result, want in zip(results, wanted, strict=True))


def _backend(x: Layout, weight: Layout, bias: Layout | None, settings: Any) -> tuple[str, bool]:
    tensors = [None if part is None else blank(part) for part in (x, weight, bias)]
    # 1-d runs as 2-d with a height of one, after the input has been made contiguous.
    lifted = [_lift(x.new(x.shape)), _lift(weight)] if x.ndim == 3 else [x, weight]
    with inside_op():
        return convolution_is_channels_last(tensors, [*map(blank, lifted)], settings)


def _lift(flat: Layout) -> Layout:
    (batch, channels, length), (outer, middle, inner) = flat.shape, flat.strides
    return layout((batch, channels, 1, length), (outer, middle, length * inner, inner), flat.dtype)


def _made(like: Layout, shape: Any, last: bool, backend: str, groups: int, dim: int) -> Layout:
    flat = len(shape) == 3
    shape = (*shape[:2], 1, shape[2]) if flat else tuple(shape)
    if last and groups > 1 and backend.startswith("Slow") and backend != "Slow3d":
        # These run each group alone, and `cat` chooses the format by the look of the pieces.
        piece = (*shape[:dim], shape[dim] // groups, *shape[dim + 1 :])
        last = like.new(piece, last).looks_channels_last()
    made = like.new(shape, last)
    if flat:
        return layout((*shape[:2], shape[3]), (*made.strides[:2], made.strides[3]), like.dtype)
    return made
