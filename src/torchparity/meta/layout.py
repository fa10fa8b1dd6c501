"""All that is known about a data-free tensor, and the arithmetic of strides."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

CPU = torch.device("cpu")
ELSEWHERE: set[torch.device] = set()
"""The other devices that tensors have stood for. While there is none, the mode has less to do."""
Sizes = tuple[int, ...]
_NESTS = frozenset([list, tuple, dict])


class Layout:
    """Made by `layout`, which returns one object for equal fields: memo keys hash by identity."""

    __slots__ = ("conj", "device", "dtype", "neg", "numel", "offset", "shape", "shell", "strides")

    def __init__(self, *fields: Any) -> None:
        self.shape: Sizes = tuple(fields[0])
        self.strides: Sizes = fields[1]
        self.dtype: torch.dtype = fields[2]
        self.offset: int = fields[3]
        self.device: torch.device = fields[4]
        self.conj: bool = fields[5]
        self.neg: bool = fields[6]
        if self.device != CPU and self.device.type != "meta":
            ELSEWHERE.add(self.device)
        self.numel = math.prod(self.shape)
        self.shell = (self.shape, self.strides, self.offset, None, self.dtype)
        """The arguments that make a tensor with this layout."""

    def __repr__(self) -> str:
        return f"Layout{self.shape, self.strides, self.dtype, self.offset, self.conj, self.neg}"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def extent(self) -> int:
        """The number of elements that its storage needs."""
        reach = sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))
        return self.offset + reach + 1 if self.numel else 0

    def on(self, device: torch.device) -> "Layout":
        if device == self.device:
            return self
        fields = self.shape, self.strides, self.dtype, self.offset, device, self.conj, self.neg
        return layout(*fields)

    def new(self, shape: Sequence[int], last: bool = False, dtype: Any = None) -> "Layout":
        return dense(shape, dtype or self.dtype, last)

    def is_contiguous(self, last: bool = False) -> bool:
        if last and self.ndim not in (4, 5):
            return False
        pairs = zip(self.shape, self.strides, dense_strides(self.shape, last), strict=True)
        return (not self.numel and not last) or all(n == 1 or a == b for n, a, b in pairs)

    def looks_channels_last(self) -> bool:
        """`suggest_memory_format` in C++, by which most kernels choose their result's format."""
        if self.ndim not in (4, 5) or not self.strides[1]:
            return False
        least = 0
        for dim in _channels_last_order(self.ndim):
            size, stride = self.shape[dim], self.strides[dim]
            if not size or stride < least or (dim == 0 and least == self.strides[1]):
                return False
            least = stride * size
        return True


_LAYOUTS: dict[tuple[Any, ...], Layout] = {}


def layout(
    shape: Sizes,
    strides: Sizes,
    dtype: torch.dtype,
    offset: int = 0,
    device: torch.device = CPU,
    conj: bool = False,
    neg: bool = False,
) -> Layout:
    key = shape, strides, dtype, offset, device, conj, neg
    return _LAYOUTS.get(key) or _LAYOUTS.setdefault(key, Layout(*key))


def forget_layouts() -> None:
    """Layouts in use stay valid. They only stop being shared with later ones."""
    _LAYOUTS.clear()


def read(tensor: torch.Tensor, device: torch.device = CPU) -> Layout:
    """The layout that torch has for a strided tensor."""
    fields = tensor.size(), tensor.stride(), tensor.dtype, tensor.storage_offset()
    return layout(*fields, device, tensor.is_conj(), tensor.is_neg())  # type: ignore[arg-type]


def dense(shape: Sequence[int], dtype: torch.dtype, last: bool = False) -> Layout:
    """Contiguous, or channels-last."""
    if any(size < 0 for size in shape):
        raise RuntimeError(f"Trying to create tensor with a negative dimension: {list(shape)}")
    return layout(tuple(shape), dense_strides(shape, last), dtype)


def dense_strides(shape: Sequence[int], last: bool = False) -> Sizes:
    strides, step = [0] * len(shape), 1
    for dim in _channels_last_order(len(shape)) if last else reversed(range(len(shape))):
        strides[dim] = step
        step *= shape[dim] if last else max(shape[dim], 1)
    return tuple(strides)


def _channels_last_order(ndim: int) -> Sizes:
    return (1, *range(ndim - 1, 1, -1), 0)


def swap(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """The arguments or results of an op, with each `kind` in them changed."""
    if type(value) not in _NESTS:
        return change(value) if isinstance(value, kind) else value
    if type(value) is dict:
        return {name: swap(part, kind, change) for name, part in value.items()}
    return type(value)([swap(part, kind, change) for part in value])


def each(value: Any, kind: Any) -> list[Any]:
    """Each `kind` in the arguments or results of an op."""
    if type(value) not in _NESTS:
        return [value] if isinstance(value, kind) else []
    found = []
    for part in value.values() if type(value) is dict else value:
        if type(part) in _NESTS:
            found += each(part, kind)
        elif isinstance(part, kind):
            found.append(part)
    return found
