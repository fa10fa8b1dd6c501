"""Examples from arguments, shapes, functions and files."""

import inspect
import math
import os
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil
import torch

from torchparity.core import limits, nest
from torchparity.core.errors import UsageError, one_line
from torchparity.core.trial import Example
from torchparity.load import arrays, files, objects

_SHAPE = re.compile(r"(?:(?P<name>\w+)\s*=)?(?P<sizes>[^:=]*)(?::\s*(?P<dtype>[\w.]+))?")
_SHORT_DTYPE = re.compile(r"(fp?|bf|i|u)(\d+)")
_FAMILIES = {"f": "float", "fp": "float", "bf": "bfloat", "i": "int", "u": "uint"}
_COPIES = 5
"""The fewest copies of an argument that a check holds."""


def from_call(args: Any, kwargs: Mapping[str, Any] | None = None) -> Example:
    if not isinstance(kwargs, Mapping | None):
        raise UsageError(f"keyword arguments must be a dict, not {type(kwargs).__name__}")
    for argument in (args, kwargs):
        nest.require_bounded(argument, "the example")
    if isinstance(args, Mapping) and kwargs is None:
        return Example("", (), dict(args))
    if args is None or type(args) in (tuple, list):
        return Example("", tuple(args or ()), dict(kwargs or {}))
    return Example("", (args,), dict(kwargs or {}))


def from_source(source: Any, model: Callable[..., Any]) -> Example:
    """From a file, a function's name, a tensor, `args`, `kwargs` or `(args, kwargs)`."""
    if isinstance(source, str) and ":" in Path(source).name and not os.path.isfile(source):
        value = objects.named(source)
        with objects.users_code(source):
            source = value() if callable(value) else value
    elif isinstance(source, str | os.PathLike):
        return _from_file(source, model)
    pair = type(source) in (tuple, list) and len(source) == 2
    if pair and type(source[0]) in (tuple, list) and isinstance(source[1], Mapping):
        return from_call(*source)
    return from_call(source)


def _from_file(path: str | os.PathLike[str], model: Callable[..., Any]) -> Example:
    content = files.read(path)
    if isinstance(content, Mapping):
        # `np.savez` numbers the arrays that it is given without names.
        if all(re.fullmatch(r"(arr_)?\d+", str(key)) for key in content):
            content = [content[k] for k in sorted(content, key=lambda k: (len(str(k)), str(k)))]
        elif len(content) == 1 and not _takes(model, *content):
            content = list(content.values())
    example = from_source(content, model) if not isinstance(content, str) else from_call(content)
    return arrays.from_file(example, model, Path(path).suffix.lower() in (".npy", ".npz"))


def _takes(model: Callable[..., Any], keyword: str) -> bool:
    try:
        inspect.signature(getattr(model, "forward", model)).bind_partial(**{keyword: None})
    except (TypeError, ValueError):
        return False
    return True


def from_shapes(specs: Sequence[str], seed: int) -> Example:
    generator = torch.Generator().manual_seed(seed)
    args, kwargs = [], {}
    parsed = [parse_shape(spec) for spec in specs]
    _require_room(sum(math.prod(shape) * dtype.itemsize for _, shape, dtype in parsed))
    for name, shape, dtype in parsed:
        if name in kwargs:
            raise UsageError(f"the shape of {name} is given twice")
        try:
            tensor = _generate(name or "", shape, dtype, generator)
        except RuntimeError as error:
            raise UsageError(f"cannot generate {list(shape)} {dtype}: {one_line(error)}") from error
        if name:
            kwargs[name] = tensor
        else:
            args.append(tensor)
    return Example("", tuple(args), kwargs)


def _require_room(size: int) -> None:
    """Generating what cannot be checked would take minutes, or all the memory."""
    free = psutil.virtual_memory().available
    if _COPIES * size > free and type(torch.empty(0)) is torch.Tensor:  # a profile has no data
        raise UsageError(
            f"these shapes take {size / 1e9:,.1f} GB, a check holds at least {_COPIES} copies, "
            f"and {free / 1e9:,.1f} GB of memory is free: give a smaller --shape"
        )


def parse_shape(spec: str) -> tuple[str | None, tuple[int, ...], torch.dtype]:
    """The name, sizes and dtype in `[NAME=]2x3x224x224[:DTYPE]`."""
    match = _SHAPE.fullmatch(unicodedata.normalize("NFKC", spec).strip())
    text = match["sizes"].strip().removeprefix("torch.Size") if match else ""
    text = text.strip("()[] ").removesuffix(",")
    sizes = re.split(r"\s*[xX*,;\N{MULTIPLICATION SIGN}]\s*|\s+", text) if text else []
    if not match or not spec.strip() or not all(re.fullmatch("[0-9]{1,12}", s) for s in sizes):
        raise UsageError(f"cannot read the shape {spec!r}: write 2x3x224x224 or ids=2x16:int64")
    word = (match["dtype"] or "float32").lower().removeprefix("torch.")
    short = _SHORT_DTYPE.fullmatch(word)
    dtype = vars(torch).get(_FAMILIES[short[1]] + short[2] if short else word)
    if not isinstance(dtype, torch.dtype):
        raise UsageError(f"unknown dtype {word!r} in {spec!r}: try float32, bf16, int64 or bool")
    shape = tuple(map(int, sizes))
    for count, most, what in (
        (len(shape), limits.MOST_DIMENSIONS, "dimensions"),
        (
            math.prod(filter(None, shape[: limits.MOST_DIMENSIONS])),
            limits.MOST_ELEMENTS,
            "elements",
        ),
    ):
        if count > most:
            raise UsageError(f"the shape {spec[:80]!r} is over the limit of {most:,} {what}")
    return match["name"], shape, dtype


def _generate(
    name: str, shape: tuple[int, ...], dtype: torch.dtype, generator: torch.Generator
) -> torch.Tensor:
    if dtype.is_floating_point or dtype.is_complex:
        wide = torch.complex128 if dtype.is_complex else torch.float32
        return torch.randn(shape, dtype=wide, generator=generator).to(dtype)
    if name.endswith("attention_mask"):
        return torch.ones(shape, dtype=dtype)
    # Integers are usually ids or classes, and few tables have under ten rows.
    high = 2 if dtype == torch.bool or "mask" in name or "type" in name else 10
    return torch.randint(high, shape, generator=generator).to(dtype)
