"""How far apart two tensors are, in one pass and with little memory."""

import math
from typing import NamedTuple

import torch

_CHUNK = 1 << 17
_SAMPLE = 4096
_HUGE = 1e15


class Gap(NamedTuple):
    """The root mean square and the largest of the errors, each relative to its element."""

    overall: float
    worst: float

    def within(self, limit: "Gap") -> bool:
        return self.overall <= limit.overall and self.worst <= limit.worst

    def times(self, factor: "float | Gap") -> "Gap":
        by = factor if isinstance(factor, Gap) else Gap(factor, factor)
        return Gap(self.overall * by.overall, self.worst * by.worst)

    def at_least(self, other: "Gap") -> "Gap":
        return Gap(max(self.overall, other.overall), max(self.worst, other.worst))

    def at_most(self, other: "Gap") -> "Gap":
        return Gap(min(self.overall, other.overall), min(self.worst, other.worst))


class Ruler:
    """Measures errors against `expected`, each as a share of `|element| + typical element`.

    The typical size stands in for what cancellation leaves of small elements. Dividing by the
    element's own size keeps a few huge values, such as masks, from hiding errors in the rest.
    """

    def __init__(self, expected: torch.Tensor) -> None:
        self.expected = flat(expected)
        self.count, self.rms = _magnitude(self.expected)
        self.typical = self.rms if self.rms <= 1 else min(self.rms, _bulk(self.expected))

    def errors(
        self, actual: torch.Tensor, exact: torch.Tensor | None = None, part: slice = slice(None)
    ) -> torch.Tensor:
        """Each error from `expected` or `exact`, whichever is nearer. NaN counts as none."""
        expected = self.expected[part]
        wide = torch.float64 if self._needs_double(actual) else torch.float32
        actual, expected = actual[part].to(wide), expected.to(wide)
        error = (actual - expected).abs_()
        if exact is not None:
            error = torch.fmin(error, (actual - exact[part]).abs_().to(wide))
        error /= expected.abs().add_(self.typical)
        return error.nan_to_num_(0.0, _HUGE).clamp_(max=_HUGE)

    def gap(self, actual: torch.Tensor, exact: torch.Tensor | None = None) -> Gap:
        actual, exact = flat(actual), None if exact is None else flat(exact)
        squares = worst = 0.0
        for start in range(0, len(actual), _CHUNK):
            part = slice(start, start + _CHUNK)
            if len(actual) > _CHUNK and actual[part].equal(self.expected[part]):
                continue
            error = self.errors(actual, exact, part)
            squares += error.dot(error).item()
            worst = max(worst, error.max().item())
        # Zeros do not count, or one wrong row of an embedding's gradient would average out.
        return Gap(min(math.sqrt(squares / (self.count or len(actual) or 1)), worst), worst)

    def _needs_double(self, actual: torch.Tensor) -> bool:
        return torch.float64 in (actual.dtype, self.expected.dtype) or self.rms > 1e30


def flat(tensor: torch.Tensor) -> torch.Tensor:
    """One real dimension, in a type that has arithmetic."""
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    if tensor.is_floating_point() and tensor.itemsize == 1:
        tensor = tensor.float()
    return tensor.reshape(-1)


def is_finite(tensor: torch.Tensor) -> bool:
    if not tensor.numel():
        return True
    low, high = flat(tensor).aminmax()
    return math.isfinite(low.item()) and math.isfinite(high.item())


def _magnitude(values: torch.Tensor) -> tuple[int, float]:
    """The number and the root mean square of the finite elements that are not zero."""
    count, norm = 0, 0.0
    for part in values.split(_CHUNK):
        part = part if part.itemsize >= 4 else part.float()
        size = math.sqrt(part.dot(part).item())
        if not 1e-12 < size < 1e18:  # not finite, or the squares left the range
            part = part.double().nan_to_num(0.0, 0.0, 0.0)
            peak = (part.abs().max().item() if len(part) else 0.0) or 1.0
            size = (part / peak).norm().item() * peak
        count += int(part.count_nonzero())
        norm = math.hypot(norm, size)
    return count, min(norm / math.sqrt(count or 1), 1e300)


def _bulk(values: torch.Tensor) -> float:
    """The size that the smallest elements suggest, which outliers cannot raise. At least 1."""
    sample = values[:: len(values) // _SAMPLE | 1].double().abs()
    sample = sample[(sample > 0) & sample.isfinite()]
    if not len(sample):
        return math.inf
    rank = max(min(8, len(sample) // 2), len(sample) // 50, 1)
    return max(1.0, sample.kthvalue(rank).values.item() * len(sample) / rank)
