"""Eager in a wider floating type. `.double()` is not enough: models call `.float()`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from torchparity._torch.dispatch import AtenMode, op_name, writes_first_argument


def wider(dtype: torch.dtype, least: torch.dtype) -> torch.dtype:
    """`dtype`, raised to `least` if it is float16, bfloat16 or float32, or complex."""
    if dtype.is_complex:
        return torch.promote_types(dtype, least)
    # A cast to an 8-bit float is quantisation that the model intends, not rounding noise.
    return least if dtype.is_floating_point and 1 < dtype.itemsize < least.itemsize else dtype


def widened(tensor: torch.Tensor, least: torch.dtype) -> torch.Tensor:
    return tensor.to(wider(tensor.dtype, least))


@contextmanager
def widening(least: torch.dtype) -> Iterator[None]:
    default = torch.get_default_dtype()
    torch.set_default_dtype(wider(default, least))
    try:
        with _Widen(least):
            yield
    finally:
        torch.set_default_dtype(default)


class _Widen(AtenMode):
    def __init__(self, least: torch.dtype) -> None:
        super().__init__()
        self._least = least

    def run(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if op_name(op) in ("view", "lift_fresh", "detach"):  # must alias, or reinterpret bits
            return op(*args, **kwargs)
        if op_name(op) == "embedding":  # a few rows of a large table
            return self._widen(op(*args, **kwargs))
        wide = [self._widen(arg) for arg in args]
        if args and wide[0] is not args[0] and (op.is_view or writes_first_argument(op)):
            wide[0] = args[0]
        return op(*wide, **{key: self._widen(value) for key, value in kwargs.items()})

    def _widen(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            wide = wider(value.dtype, self._least)
            return value if wide == value.dtype else value.to(wide)
        if isinstance(value, torch.dtype):
            return wider(value, self._least)
        return [self._widen(item) for item in value] if type(value) is list else value
