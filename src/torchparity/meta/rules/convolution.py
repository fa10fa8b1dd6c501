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
    backend = _Backend(x, weight, bias, settings[:6])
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
    least = 0 if transposed and backend.name not in _GROUP_BY_GROUP else 1  # oneDNN allows none
    require(min(sizes) >= least, f"the output size {sizes} is too small")
    channels = weight.shape[1] * groups if transposed else weight.shape[0]
    return backend.result((x.shape[0], channels, *sizes), 1)


@rule("convolution_backward")
def _backward(call: Any, grad: Layout, x: Layout, weight: Layout, _: Any, *settings: Any) -> Any:
    if not x.numel or not weight.numel:
        return NotImplemented
    backend = _Backend(x, weight, None, settings[:-1])
    results = backend.result(x.shape, 1), backend.result(weight.shape, 0), x.new(grad.shape[1:2])
    return tuple(
        result if want else None for result, want in zip(results, settings[-1], strict=True)
    )


_GROUP_BY_GROUP = ("Slow2d", "SlowDilated2d", "SlowDilated3d", "SlowTranspose2d", "SlowTranspose3d")


class _Backend:
    """Follows the operands to the kernel, which looks at their formats a second time."""

    def __init__(self, x: Layout, weight: Layout, bias: Layout | None, settings: Any) -> None:
        given = [part and blank(part) for part in (x, weight, bias)]
        if x.ndim == 3:  # it runs as 2-d with a height of one
            x, weight = _lift(_converted(x, False)), _lift(weight)
        with inside_op():
            self.name, last = convolution_is_channels_last(
                given, [blank(x), blank(weight)], settings
            )
        x, weight = _converted(x, last), _converted(weight, last)
        self._groups = settings[5] if self.name in _GROUP_BY_GROUP else 1
        self._x, self._weight = _piece(x, 1, self._groups), _piece(weight, 0, self._groups)
        self._last = last and (self._x.looks_channels_last() or self._weight.looks_channels_last())

    def result(self, shape: Any, dim: int) -> Layout:
        """`dim` is where the groups lie: 0 for the weight's gradient."""
        flat, last = len(shape) == 3, self._last
        shape = (*shape[:2], 1, shape[2]) if flat else tuple(shape)
        if dim == 0 and self.name in ("Slow2d", "SlowTranspose2d"):
            last = _converted(self._weight, last).looks_channels_last()
        if self._groups > 1:  # `cat` chooses the format by the look of the pieces
            piece = (*shape[:dim], shape[dim] // self._groups, *shape[dim + 1 :])
            last = self._x.new(piece, last).looks_channels_last()
        made = self._x.new(shape, last)
        if flat:
            return layout((*shape[:2], shape[3]), (*made.strides[:2], made.strides[3]), made.dtype)
        return made


def _converted(given: Layout, last: bool) -> Layout:
    """`contiguous`, which leaves the strides of size-1 dimensions alone if it can."""
    return given if given.is_contiguous(last) else given.new(given.shape, last)


def _piece(whole: Layout, dim: int, groups: int) -> Layout:
    if groups == 1:
        return whole
    shape = (*whole.shape[:dim], whole.shape[dim] // groups, *whole.shape[dim + 1 :])
    return _converted(layout(shape, whole.strides, whole.dtype), whole.looks_channels_last())


def _lift(flat: Layout) -> Layout:
    (batch, channels, length), (outer, middle, inner) = flat.shape, flat.strides
    return layout((batch, channels, 1, length), (outer, middle, length * inner, inner), flat.dtype)
