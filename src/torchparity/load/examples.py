"""Examples from arguments, shapes, functions and files."""

import inspect
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from torchparity.core.errors import UsageError
from torchparity.core.trial import Example
from torchparity.load import files, objects

_SHAPE = re.compile(r"(?:(?P<name>\w+)\s*=)?(?P<sizes>[^:=]*)(?::\s*(?P<dtype>[\w.]+))?")
_DTYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}
_MOST_ELEMENTS = 2**32


def from_call(args: Any, kwargs: Mapping[str, Any] | None = None) -> Example:
    if not isinstance(kwargs, Mapping | None):
        raise UsageError(f"keyword arguments must be a dict, not {type(kwargs).__name__}")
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
        if all(
            re.fullmatch(r"(arr_)?\d+", str(key)) for key in content
        ):  # as `np.savez` names them
            content = [content[key] for key in sorted(content, key=lambda k: (len(str(k)), k))]
        elif len(content) == 1 and not _takes(model, *content):
            content = list(content.values())
    example = from_source(content, model) if not isinstance(content, str) else from_call(content)
    parameters = model.parameters() if isinstance(model, nn.Module) else ()
    dtypes = {p.dtype for p in parameters if p.is_floating_point()}
    if (
        Path(path).suffix.lower() in (".npy", ".npz") and len(dtypes) == 1
    ):  # numpy's default is float64
        (dtype,) = dtypes
        return example.swapped(lambda _, t: t.to(dtype) if t.dtype == torch.float64 else t)
    return example


def _takes(model: Callable[..., Any], keyword: str) -> bool:
    try:
        inspect.signature(getattr(model, "forward", model)).bind_partial(**{keyword: None})
    except (TypeError, ValueError):
        return False
    return True


def from_shapes(specs: Sequence[str], seed: int) -> Example:
    generator = torch.Generator().manual_seed(seed)
    args, kwargs = [], {}
    for spec in specs:
        name, shape, dtype = parse_shape(spec)
        if name in kwargs:
            raise UsageError(f"the shape of {name} is given twice")
        tensor = _generate(name or "", shape, dtype, generator)
        if name:
            kwargs[name] = tensor
        else:
            args.append(tensor)
    return Example("", tuple(args), kwargs)


def parse_shape(spec: str) -> tuple[str | None, tuple[int, ...], torch.dtype]:
    """The name, sizes and dtype in `[NAME=]2x3x224x224[:DTYPE]`."""
    match = _SHAPE.fullmatch(spec.strip())
    text = match["sizes"].strip().strip("()[]").strip().removesuffix(",") if match else ""
    sizes = re.split(r"\s*[xX*,\N{MULTIPLICATION SIGN}]\s*|\s+", text) if text else []
    if not match or not spec.strip() or not all(re.fullmatch("[0-9]{1,12}", s) for s in sizes):
        raise UsageError(f"cannot read the shape {spec!r}: write 2x3x224x224 or ids=2x16:int64")
    word = (match["dtype"] or "float32").lower().removeprefix("torch.")
    dtype = vars(torch).get(_DTYPES.get(word, word))
    if not isinstance(dtype, torch.dtype):
        raise UsageError(f"unknown dtype {word!r} in {spec!r}: try float32, bf16, int64 or bool")
    shape = tuple(map(int, sizes))
    if math.prod(shape) > _MOST_ELEMENTS:
        raise UsageError(f"the shape {spec!r} has more than {_MOST_ELEMENTS:,} elements")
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
