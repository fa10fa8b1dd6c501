"""The tensors inside arguments and outputs, by name, however they are nested."""

import copy
import dataclasses
import enum
import math
import types
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from torchparity.core import limits

_OPAQUE = (torch.nn.Module, type, types.ModuleType, types.FunctionType, types.MethodType, enum.Enum)
_PLAIN = frozenset({type(None), bool, int, float, str, np.ndarray})
_SEQUENCES = (tuple, list, deque)
_NUMBERS = (bool, int, float, complex, np.number, np.bool_)
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def tensors(value: Any, name: str = "") -> dict[str, torch.Tensor]:
    """`{"output.logits": ...}` for `tensors({"logits": ...}, "output")`."""
    return {key: leaf for key, leaf in leaves(value, name) if isinstance(leaf, torch.Tensor)}


def values(value: Any, name: str, precise: bool = False) -> dict[str, torch.Tensor]:
    """Like `tensors`, with numbers, strings and numpy arrays turned into tensors as well.

    Most Python floats come from `.item()`, so they count as float32 unless they are `precise`.
    """
    if isinstance(value, torch.Tensor):
        return {name: value}
    require_bounded(value, f"the {name}")
    found = {}
    for key, leaf in leaves(value, name, results=True):
        leaf = leaf.name if isinstance(leaf, enum.Enum) else leaf
        if isinstance(leaf, torch.Tensor):
            found[key] = leaf
        elif isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "biufc":
            found[key] = from_numpy(leaf)
        elif isinstance(leaf, str | bytes):
            text = leaf.encode(errors="replace") if isinstance(leaf, str) else leaf
            found[key] = torch.tensor(list(text), dtype=torch.uint8)
        elif isinstance(leaf, _NUMBERS + _SYMBOLIC):
            found[key] = torch.scalar_tensor(leaf, dtype=_dtype_of(leaf, precise))  # type: ignore[arg-type]
    return found


def from_numpy(array: np.ndarray | np.generic) -> torch.Tensor:
    """The same memory, if torch can use it as it lies."""
    if isinstance(array, np.ndarray) and array.dtype.isnative and array.flags.behaved:
        with suppress(ValueError):  # negative strides
            return torch.from_numpy(array)
    return torch.from_numpy(np.array(array, array.dtype.newbyteorder("="), order="C"))


def require_bounded(value: Any, what: str) -> None:
    limits.require_bounded(value, lambda part: (_parts(part) or {}).values(), what)


def leaves(
    value: Any, name: str = "", above: tuple[int, ...] = (), results: bool = False
) -> Iterator[tuple[str, Any]]:
    """The plain values in an arbitrary object are taken for settings, and left out.

    Among `results`, the outermost such object does count for its numbers.
    """
    parts = _parts(value)
    if parts is None:
        yield name, value
    elif id(value) not in above:
        record = _is_record(value)
        settings = (str, bytes, enum.Enum, *(() if results else _NUMBERS))
        for key, part in parts.items():
            if record or not isinstance(part, settings):
                yield from leaves(part, _join(name, key), (*above, id(value)), results and record)


def replace(
    value: Any,
    swap: Callable[[str, Any], Any],
    name: str = "",
    above: tuple[int, ...] = (),
    kind: type = torch.Tensor,
) -> Any:
    """`value` with `swap(name, tensor)` for each tensor, or other `kind`. The rest is shared."""
    if isinstance(value, kind):
        return swap(name, value)
    parts = _parts(value)
    if parts is None or id(value) in above:
        return value
    above = (*above, id(value))
    new = {k: replace(p, swap, _join(name, k), above, kind) for k, p in parts.items()}
    if all(new[key] is part for key, part in parts.items()):
        return value
    if isinstance(value, _SEQUENCES):
        return rebuilt(value, list(new.values()))
    twin = copy.copy(value)
    for key, part in new.items():
        if isinstance(value, Mapping):
            twin[key] = part
        else:
            object.__setattr__(twin, key, part)
    return twin


def rebuilt(sequence: Any, items: list[Any]) -> Any:
    """A sequence of the same type with other items."""
    return getattr(type(sequence), "_make", type(sequence))(items)


def _parts(value: Any) -> dict[Any, Any] | None:
    if type(value) in _PLAIN or isinstance(value, (torch.Tensor, torch.fx.Proxy)):
        return None
    if isinstance(value, _SEQUENCES):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if isinstance(value, Mapping):
        return dict(value.items())
    if isinstance(value, _OPAQUE + _SYMBOLIC):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    slotted = {n: getattr(value, n) for n in slots if not n.startswith("__") and hasattr(value, n)}
    return slotted | getattr(value, "__dict__", {}) if slotted else getattr(value, "__dict__", None)


def _is_record(value: Any) -> bool:
    kinds = *_SEQUENCES, Mapping, types.SimpleNamespace
    return isinstance(value, kinds) or dataclasses.is_dataclass(value)


def _dtype_of(number: Any, precise: bool) -> torch.dtype:
    if isinstance(number, bool | torch.SymBool):
        return torch.bool
    if isinstance(number, int | torch.SymInt):
        return torch.int64
    if isinstance(number, complex):
        return torch.complex128 if precise else torch.complex64
    beyond = isinstance(number, float) and number and not 1e-30 < abs(number) < 1e30
    return torch.float64 if precise or (beyond and math.isfinite(number)) else torch.float32


def _join(name: str, key: Any) -> str:
    return f"{name}.{key}" if name else str(key)
