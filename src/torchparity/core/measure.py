"""How far apart two tensors are, a block at a time."""

import math
from typing import NamedTuple

import numpy as np
import torch

from torchparity.core.blocks import Values, same_bits, unordered, values_of

_SAMPLE = 4096
HUGE = 1e15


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

    def __init__(self, expected: torch.Tensor | Values) -> None:
        self.expected = values_of(expected)
        self.count, self.rms, self.finite = _magnitude(self.expected)
        self.typical = self.rms if self.rms <= 1 else min(self.rms, _bulk(self.expected))

    def errors(
        self, expected: np.ndarray, actual: np.ndarray, exact: np.ndarray | None = None
    ) -> np.ndarray:
        """In one block, each error from `expected` or `exact`, whichever is nearer."""
        # Float32 has the digits for a difference that was taken in float64, but not the range.
        roomy = 1e-15 < self.rms < 1e15 or (self.rms <= 1e30 and expected.dtype == actual.dtype)
        if not roomy or expected.dtype.kind != "f":
            expected = expected.astype(np.float64, copy=False)
        error = _distance(expected, actual, expected.dtype)
        if exact is not None:
            np.fmin(error, _distance(actual, exact, error.dtype), error)
        size = np.abs(expected)
        size += self.typical
        error /= size
        return error

    def gap(self, actual: torch.Tensor) -> Gap:
        """NaN counts as no error, and an infinity as a huge one."""
        return self.survey(values_of(actual), None, False)[0]

    @np.errstate(all="ignore")
    def survey(self, actual: Values, exact: Values | None, finite: bool) -> tuple[Gap, bool]:
        """The gap, and whether NaN or an infinity is out of place, which `finite` leaves out."""
        squares = worst = 0.0
        clash = False
        for blocks in unordered(self.expected, actual, *([exact] if exact else ())):
            if same_bits(blocks[0], blocks[1]):
                continue
            error = self.errors(*blocks)
            if not (peak := float(error[error.argmax()])) <= HUGE:
                clash = clash or bool(clashes(blocks[0], blocks[1]).any())
                peak = float(bounded(error, blocks[1] if finite and clash else None).max())
            squares += float(error.dot(error))
            worst = max(worst, peak)
        # Zeros do not count, or one wrong row of an embedding's gradient would average out.
        overall = math.sqrt(squares / (self.count or actual.size or 1))
        return Gap(min(overall, worst), worst), clash


def _distance(one: np.ndarray, other: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if one.dtype == other.dtype == dtype:
        apart = one - other
    else:
        apart = one.astype(np.float64)
        apart = np.subtract(apart, other, apart).astype(dtype, copy=False)
    return np.abs(apart, apart)


def bounded(errors: np.ndarray, actual: np.ndarray | None) -> np.ndarray:
    """In place. There is no error at NaN, nor where `actual`, if given, is infinite."""
    if actual is not None:
        errors += actual - actual
    torch.from_numpy(errors).nan_to_num_(0.0, HUGE).clamp_(max=HUGE)
    return errors


def clashes(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Where only one side is NaN, or only one side has that infinity."""
    infinite = np.isinf(one) | np.isinf(other)
    return (np.isnan(one) ^ np.isnan(other)) | (infinite & (one != other))


def is_finite(tensor: torch.Tensor) -> bool:
    if not (tensor.is_floating_point() or tensor.is_complex()):
        return True
    return all(np.isfinite(block).all() for (block,) in unordered(values_of(tensor)))


@np.errstate(all="ignore")
def _magnitude(values: Values) -> tuple[int, float, bool]:
    """The number and the root mean square of the finite elements that are not zero.

    Also whether all are surely finite.
    """
    count, norm, finite = 0, 0.0, True
    for (block,) in unordered(values):
        block = block if block.dtype.kind == "f" else block.astype(np.float64)
        if not (size := math.sqrt(block.dot(block))) < math.inf:
            block = torch.from_numpy(block).nan_to_num(0.0, 0.0, 0.0).numpy()
            size, finite = math.sqrt(block.dot(block)), False
        filled = int(np.count_nonzero(block != 0))
        if filled and not 1e-12 < size < 1e18:  # the squares left the range
            peak = float(np.abs(block).max())
            block = block.astype(np.float64) / peak
            size = math.sqrt(block.dot(block)) * peak
        count += filled
        norm = math.hypot(norm, size)
    return count, min(norm / math.sqrt(count or 1), 1e300), finite


def _bulk(values: Values) -> float:
    """The size that the smallest elements suggest, which outliers cannot raise. At least 1."""
    sample = np.abs(values.every(values.size // _SAMPLE | 1))
    sample.sort()  # NaN goes last
    if not (sample[0] > 0 and sample[-1] < math.inf):
        sample = sample[(sample > 0) & np.isfinite(sample)]
    if not (count := len(sample)):
        return math.inf
    rank = max(min(8, count // 2), count // 50, 1)
    return max(1.0, float(sample[rank - 1]) * count / rank)
