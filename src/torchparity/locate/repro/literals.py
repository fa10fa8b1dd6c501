"""Tensors as source text, with their strides."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from torchparity.core.measure import Ruler

_MOST_WRITTEN = 400
"""Elements. A larger tensor is drawn from a seed, or else read from a file."""


def packed(part: torch.Tensor, whole: torch.Tensor) -> torch.Tensor:
    """A copy of a part of a tensor, with the order, the repeats and the gaps of the whole."""
    strides, step, before = [0] * whole.dim(), 1, 1
    for d in sorted(range(whole.dim()), key=lambda d: (whole.stride(d), -d)):
        if whole.stride(d):
            step *= 2 if whole.stride(d) > before and whole.shape[d] > 1 else 1
            strides[d] = step
            step *= part.shape[d]
            before = whole.stride(d) * whole.shape[d] if whole.shape[d] > 1 else before
    return _filled(part, strides)


def rounded(tensor: torch.Tensor) -> torch.Tensor:
    """To three digits, if it is small enough to be written out."""
    if not tensor.is_floating_point() or tensor.numel() > _MOST_WRITTEN:
        return tensor
    values = [float(f"{value:.3g}") for value in tensor.reshape(-1).tolist()]
    return _filled(torch.tensor(values, dtype=tensor.dtype).view(tensor.shape), tensor.stride())


def drawn(tensor: torch.Tensor) -> torch.Tensor:
    """Normal numbers of the same size, if it is too large to be written out."""
    if not tensor.is_floating_point() or tensor.numel() <= _MOST_WRITTEN:
        return tensor
    scale = 2.0 ** round(math.log2(Ruler(tensor).rms or 1))
    values = _normal(tensor.shape) * scale
    return _filled(values.to(tensor.dtype), tensor.stride())


def expression(tensor: torch.Tensor, stored: list[torch.Tensor]) -> str:
    """What cannot be written out is appended to `stored`, which the script loads as `DATA`."""
    tensor = tensor.detach()
    if tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_complex()):
        if (once := _once(tensor, tensor.stride())).shape != tensor.shape:
            return f"{expression(once, stored)}.expand({tuple(tensor.shape)})"
        if values := _values(tensor):
            if tensor.stride() == torch.empty(tensor.shape, device="meta").stride():
                return values
            layout = f"{tuple(tensor.shape)}, {tensor.stride()}{_dtype(tensor)}"
            return f"torch.empty_strided({layout}).copy_({values})"
        tensor = _filled(tensor, tensor.stride())
    stored.append(tensor)
    return f"torch.load(DATA)[{len(stored) - 1}]"


def _values(tensor: torch.Tensor) -> str | None:
    shape, dtype = tuple(tensor.shape), _dtype(tensor)
    if not tensor.numel():
        return f"torch.empty({shape}{dtype})"
    first = tensor.reshape(-1)[0]
    if tensor.numel() > 4 and bool((tensor == first).all()):
        return f"torch.full({shape}, {_text(first)}{dtype})"
    if tensor.numel() <= _MOST_WRITTEN:
        return f"torch.tensor({_text(tensor)}{dtype})"
    normal = _normal(tensor.shape)
    scale = 2.0 ** (first / normal.view(-1)[0]).abs().log2().round().item()
    if tensor.is_floating_point() and tensor.equal((normal * scale).to(tensor.dtype)):
        draw = f"torch.randn({shape}, generator=torch.Generator().manual_seed({tensor.numel()}))"
        return f"{draw}.mul({scale}).to({tensor.dtype})"
    return None


def _text(tensor: torch.Tensor) -> str:
    """Each number with the fewest digits that give it back."""
    if tensor.dim():
        return f"[{', '.join(map(_text, tensor))}]"
    value = tensor.item()
    if not isinstance(value, float):
        return repr(value)
    if not math.isfinite(value):
        return str(value).replace("inf", "torch.inf").replace("nan", "torch.nan")
    return repr(value if tensor.dtype == torch.float64 else float(str(np.float32(value))))


def _dtype(tensor: torch.Tensor) -> str:
    return "" if tensor.dtype == torch.float32 else f", dtype={tensor.dtype}"


def _normal(shape: torch.Size) -> torch.Tensor:
    return torch.randn(
        shape, generator=torch.Generator().manual_seed(shape.numel()), dtype=torch.float32
    )


def _once(tensor: torch.Tensor, strides: Sequence[int]) -> torch.Tensor:
    """Without the repeats that these strides make."""
    return tensor[(*(slice(None if stride else 1) for stride in strides), ...)]


def _filled(values: torch.Tensor, strides: Sequence[int]) -> torch.Tensor:
    extent = 1 + sum((n - 1) * stride for n, stride in zip(values.shape, strides, strict=True))
    twin = values.new_zeros(max(extent, 0)).as_strided(values.shape, strides)
    _once(twin, strides).copy_(_once(values, strides))
    return twin
