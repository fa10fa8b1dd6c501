"""Convolutions of any rank, as tiled products of the weight with windows of the input."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torchparity.sim.matmul import product, same_dtype, wide

Sizes = Sequence[int]


@dataclass(frozen=True)
class _Geometry:
    """A convolution from a large image to a small one. A transposed one runs it backwards."""

    kernel: Sizes
    stride: Sizes
    padding: Sizes
    dilation: Sizes
    groups: int

    @staticmethod
    def of(weight: Tensor, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int) -> Any:
        rank = weight.dim() - 2
        each = (list(sizes) * (rank // len(sizes)) for sizes in (stride, padding, dilation))
        return _Geometry(weight.shape[2:], *each, groups)  # type: ignore[call-arg,arg-type]

    @property
    def reach(self) -> list[int]:
        return [d * (k - 1) + 1 for k, d in zip(self.kernel, self.dilation, strict=True)]

    def windows(self, padded: Tensor, small: Sizes | None = None) -> Tensor:
        """A view of shape (batch, channel, *kernel, *small)."""
        rank = len(self.kernel)
        for axis, (reach, step) in enumerate(zip(self.reach, self.stride, strict=True), 2):
            padded = padded.unfold(axis, reach, step)[..., :: self.dilation[axis - 2]]
            padded = padded.narrow(axis, 0, small[axis - 2]) if small else padded
        return padded.permute(0, 1, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank))

    def columns(self, large: Tensor, small: Sizes | None = None) -> tuple[Tensor, Sizes]:
        padded = F.pad(large, [side for pad in reversed(self.padding) for side in (pad, pad)])
        windows = self.windows(padded, small)
        small = windows.shape[2 + len(self.kernel) :]
        rows = large.shape[1] // self.groups * math.prod(self.kernel)
        return windows.reshape(len(large), self.groups, rows, math.prod(small)), small

    def grouped(self, tensor: Tensor, axis: int) -> Tensor:
        return tensor.flatten(axis + 1).unflatten(axis, (self.groups, -1))

    def gather(self, large: Tensor, weight: Tensor, small: Sizes | None = None) -> Tensor:
        columns, small = self.columns(large, small)
        return product(self.grouped(weight, 0), columns).reshape(len(large), len(weight), *small)

    def scatter(self, small: Tensor, weight: Tensor, large: Sizes) -> Tensor:
        channels = weight.shape[1] * self.groups
        columns = product(self.grouped(weight, 0).mT, self.grouped(small, 1))
        columns = columns.reshape(len(small), channels, *self.kernel, *small.shape[2:])
        sizes = (size + 2 * pad for size, pad in zip(large, self.padding, strict=True))
        padded = columns.new_zeros(len(small), channels, *sizes)
        windows = self.windows(padded, small.shape[2:])
        for tap in itertools.product(*map(range, self.kernel)):  # windows overlap, taps do not
            index: Any = (slice(None), slice(None), *tap)
            windows[index] += columns[index]
        for axis, (size, pad) in enumerate(zip(large, self.padding, strict=True), 2):
            padded = padded.narrow(axis, pad, size)
        return padded

    def correlate(self, large: Tensor, small: Tensor) -> Tensor:
        columns, _ = self.columns(large, small.shape[2:])
        return product(self.grouped(small, 1), columns.mT).sum(0)


def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Tensor:
    dtype = same_dtype(x, weight, bias)
    channels = len(weight) if transposed else weight.shape[1] * groups
    if x.dim() != weight.dim() or x.shape[1] != channels:
        raise RuntimeError(f"a weight of shape {list(weight.shape)} cannot take {list(x.shape)}")
    geometry = _Geometry.of(weight, stride, padding, dilation, groups)
    if transposed:
        extra = list(output_padding) * ((x.dim() - 2) // len(output_padding))
        axes = zip(
            x.shape[2:], geometry.stride, geometry.padding, geometry.reach, extra, strict=True
        )
        total = geometry.scatter(x, weight, [(n - 1) * s - 2 * p + r + e for n, s, p, r, e in axes])
    else:
        total = geometry.gather(x, weight)
    if bias is not None:
        total = total + wide(bias).view(-1, *[1] * (x.dim() - 2))
    return total.to(dtype).contiguous(memory_format=_format(x, weight))


def convolution_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_sizes: Sizes | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    geometry, layout = _Geometry.of(weight, stride, padding, dilation, groups), _format(x, weight)
    of_input = of_weight = of_bias = None
    if wanted[0]:
        spread = geometry.gather if transposed else geometry.scatter
        of_input = spread(grad, weight, x.shape[2:]).to(x.dtype).contiguous(memory_format=layout)
    if wanted[1]:
        total = geometry.correlate(*((grad, x) if transposed else (x, grad)))
        of_weight = total.reshape(weight.shape).to(weight.dtype).contiguous(memory_format=layout)
    if wanted[2]:
        of_bias = wide(grad).sum([0, *range(2, grad.dim())]).to(grad.dtype)
    return of_input, of_weight, of_bias


def _format(*tensors: Tensor) -> torch.memory_format:
    last = {4: torch.channels_last, 5: torch.channels_last_3d}.get(tensors[0].dim())
    if last and any(t.is_contiguous(memory_format=last) and not t.is_contiguous() for t in tensors):
        return last
    return torch.contiguous_format


def _batched(x: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    if x.dim() < weight.dim():
        return convolution(x[None], weight, *rest)[0]
    return convolution(x, weight, *rest)


def _slow(
    x: Tensor,
    weight: Tensor,
    kernel: Sizes,
    bias: Tensor | None = None,
    stride: Sizes = (1,),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
) -> Tensor:
    groups = x.shape[x.dim() - weight.dim() + 1] // weight.shape[1]
    return _batched(x, weight, bias, stride, padding, dilation, False, (0,), groups)


def _slow_transposed(
    x: Tensor,
    weight: Tensor,
    kernel: Sizes,
    bias: Tensor | None = None,
    stride: Sizes = (1,),
    padding: Sizes = (0,),
    output_padding: Sizes = (0,),
    dilation: Sizes = (1,),
) -> Tensor:
    return _batched(x, weight, bias, stride, padding, dilation, True, output_padding, 1)


def _slow_backward(
    grad: Tensor, x: Tensor, weight: Tensor, _: Sizes, stride: Sizes, padding: Sizes, wanted: Any
) -> Any:
    return convolution_backward(
        grad, x, weight, None, stride, padding, (1,), False, (0,), 1, wanted
    )


KERNELS: dict[str, Callable[..., Any]] = {
    "convolution": convolution,
    "convolution_overrideable": convolution,
    "convolution_backward": convolution_backward,
    "_slow_conv2d_forward": _slow,
    "_slow_conv2d_backward.output_mask": _slow_backward,
    "slow_conv3d_forward": _slow,
    "slow_conv_dilated2d": _slow,
    "slow_conv_dilated3d": _slow,
    "slow_conv_transpose2d": _slow_transposed,
    "slow_conv_transpose3d": _slow_transposed,
}
