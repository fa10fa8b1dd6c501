"""Op tests in two lines: `tensor_pair` for the arguments, and `compare` for the results."""

import math
import zlib
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np
import torch

from torchparity import sim
from torchparity.core.compare import compare
from torchparity.core.errors import UsageError
from torchparity.targets import devices

__all__ = ["compare", "tensor_pair"]

_PLAIN = {"NCHW": 0, "NHWC": 1, "ND": 2, "NDHWC": 27, "NCDHW": 30}
_BLOCKED = {"NC1HWC0": 3, "FRACTAL_Z": 4, "FRACTAL_NZ": 29, "NDC1HWC0": 32, "FRACTAL_Z_3D": 33}
_FORMATS = _PLAIN | _BLOCKED
_NO_CAST = -1
_MEMORY_FORMATS = {("NHWC", 4): torch.channels_last, ("NDHWC", 5): torch.channels_last_3d}


def tensor_pair(
    spec: Sequence[Any],
    low: float,
    high: float,
    device: str | torch.device | None = None,
    *,
    seed: int = 0,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Equal tensors on the CPU and on a device, uniform in `[low, high)`.

    `spec` is `[dtype, format, shape]`, with a numpy or torch dtype and a format id or name of
    torch_npu's. The values depend only on the dtype, shape, bounds and `seed`. `device` defaults to
    the machine's accelerator, or else `sim`, which is then installed.

    >>> on_cpu, on_device = tensor_pair([np.float16, "NHWC", (2, 3, 4, 4)], 0, 1, device="cpu")
    >>> compare(on_device.exp(), on_cpu.float().exp()) is None
    True
    """
    if not isinstance(spec, list | tuple) or len(spec) != 3:
        raise UsageError(f"the first argument must be [dtype, format, shape], not {spec!r}")
    dtype, format_name = _dtype(spec[0]), _format(spec[1])
    shape = (spec[2],) if isinstance(spec[2], int) else tuple(map(int, spec[2]))
    word = str(device or torch.accelerator.current_accelerator(check_available=True) or "sim")
    kind = word.partition(":")[0]
    if format_name in _BLOCKED and kind != "npu":
        raise UsageError(
            f"{format_name} ({_BLOCKED[format_name]}) is a blocked format that only npu has; "
            f"on {kind} use one of {', '.join(_PLAIN)}"
        )
    if lack := devices.lack(word) if devices.is_device(word) else "no such device is registered":
        raise UsageError(f"cannot use {word}: {lack}")
    if kind == "sim":
        sim.install()

    values = _uniform(shape, dtype, low, high, seed)
    if kind == "npu":
        moved = values.to(word)
        if format_name is not None:
            moved = import_module("torch_npu").npu_format_cast(moved, _FORMATS[format_name])
        return values, moved
    layout = _MEMORY_FORMATS.get((format_name or "", len(shape)), torch.contiguous_format)
    values = values.contiguous(memory_format=layout)
    return values, values.to(word, copy=True)


def _dtype(given: Any) -> torch.dtype:
    if isinstance(given, torch.dtype):
        return given
    try:
        return torch.from_numpy(np.empty(0, np.dtype(given))).dtype
    except TypeError as error:
        raise UsageError(f"{given!r} is neither a torch dtype nor a numpy one it has") from error


def _format(given: Any) -> str | None:
    if given is None or given == _NO_CAST:
        return None
    for name, number in _FORMATS.items():
        if given == number or str(given).upper().removeprefix("ACL_FORMAT_") == name:
            return name
    known = ", ".join(f"{name} ({number})" for name, number in _FORMATS.items())
    raise UsageError(f"unknown format {given!r}: the formats are {known}, and -1 for none")


def _uniform(
    shape: tuple[int, ...], dtype: torch.dtype, low: float, high: float, seed: int
) -> torch.Tensor:
    key = zlib.crc32(repr((shape, float(low), float(high), seed)).encode())
    generator = torch.Generator().manual_seed(key)
    if not (dtype.is_floating_point or dtype.is_complex):
        least, most = (
            (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        )
        first, stop = max(math.ceil(low), least), min(math.ceil(high), most + 1)
        if first >= stop:
            raise UsageError(f"{dtype} has no value in [{low}, {high})")
        return torch.randint(first, stop, shape, generator=generator).to(dtype)

    real = dtype.to_real()
    first_, last = torch.tensor([low, high], dtype=torch.float64).to(real)
    # Rounding must not carry a value out of the interval.
    first_ = first_ if first_.item() >= low else first_.nextafter(last)
    last = last if last.item() < high else last.nextafter(torch.full_like(last, -math.inf))
    if not low <= first_.item() <= last.item() < high:
        raise UsageError(f"{dtype} has no value in [{low}, {high})")
    parts = (*shape, 2) if dtype.is_complex else shape
    draws = torch.rand(parts, generator=generator, dtype=torch.float64) * (high - low) + low
    values = draws.to(real).clamp(first_, last)
    return torch.view_as_complex(values) if dtype.is_complex else values
