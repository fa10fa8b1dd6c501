"""The judge: is this value the same, given how much rounding alone moves it?

docs/judge.md gives the rule in words, and benchmarks/calibration.py measures the constants.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from numbers import Real

import numpy as np
import torch

from torchparity.core.blocks import Box, Values, boxes, same_bits, unordered, values_of
from torchparity.core.errors import UsageError
from torchparity.core.measure import HUGE, Gap, Ruler, bounded, clashes
from torchparity.core.places import Places, Tally
from torchparity.core.result import Difference, Kind, about
from torchparity.core.trial import coarsest, dtype_name, is_inexact

MARGIN = Gap(4, 8)
"""The limit, in units of noise."""
_GRADIENT_SLACK = 4
"""Gradients are long sums, and a running total errs the same way for a whole channel."""


def least_noise(dtype: torch.dtype) -> Gap:
    """The noise of any computation in `dtype`, even if this one had none by luck."""
    rounding = torch.finfo(dtype).eps / 2
    # Half types compute in float32 and round once; wider types also approximate their functions.
    return Gap(2, 4).times(rounding) if dtype.itemsize >= 4 else Gap(0.75, 1.5).times(rounding)


@cache
def widest_limit(dtype: torch.dtype) -> Gap:
    """Noise beyond this is not plain rounding, and no limit is ever wider."""
    plausible = Gap(2048, 65536).times(torch.finfo(dtype).eps / 2).at_most(Gap(0.04, 0.25))
    return plausible.at_least(least_noise(dtype))


@dataclass(frozen=True)
class Tolerance:
    """A fixed limit, `atol + rtol * |expected|` for each element, instead of the measured one."""

    rtol: float
    atol: float

    @staticmethod
    def given(rtol: float | None, atol: float | None) -> "Tolerance | None":
        if rtol is None and atol is None:
            return None
        pair = rtol or 0.0, atol or 0.0
        if not all(isinstance(x, float | Real) and 0 <= float(x) < math.inf for x in pair):
            raise UsageError(f"rtol and atol must be finite numbers from 0 up: {rtol!r}, {atol!r}")
        return Tolerance(float(pair[0]), float(pair[1]))

    def excess(self, expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
        """By how much each element of a block is beyond the limit."""
        limit = expected.astype(np.float64)
        excess = actual.astype(np.float64)
        np.abs(np.subtract(excess, limit, excess), excess)
        excess -= np.multiply(np.abs(limit, limit), self.rtol, limit)
        excess -= self.atol
        return excess

    def covers(self, expected: np.ndarray, actual: np.ndarray) -> bool:
        """Whether a block is so far within the limit that its own precision can tell."""
        error, limit = actual - expected, np.abs(expected)
        limit *= 0.999 * self.rtol
        limit += 0.999 * self.atol
        if (within := np.abs(error, error) < limit).all():
            return True
        within |= (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        return bool(within.all())

    @np.errstate(all="ignore")
    def admits(self, expected: Values, actual: Values) -> bool:
        """The verdict alone, which needs no measure of noise."""
        return all(
            self.covers(*pair) or not ((self.excess(*pair) > 0).any() or clashes(*pair).any())
            for pair in unordered(expected, actual)
        )


def mismatch(
    name: str, actual: torch.Tensor, expected: torch.Tensor, any_precision: bool
) -> Difference | None:
    """A difference of shape or dtype, which no noise explains."""
    if actual.shape != expected.shape:
        detail = f"shape is {list(actual.shape)}, expected {list(expected.shape)}"
        return Difference(name, "shape", detail)
    if actual.dtype == expected.dtype:
        return None
    kinds = {(t.is_floating_point(), t.is_complex()) for t in (actual, expected)}
    if not (any_precision and is_inexact(actual) and len(kinds) == 1):
        detail = f"dtype is {dtype_name(actual.dtype)}, expected {dtype_name(expected.dtype)}"
        return Difference(name, "dtype", detail)
    return None


@cache
def _standard(is_gradient: bool, *dtypes: torch.dtype) -> tuple[torch.dtype, Gap, Gap, Gap]:
    """The type that limits a value's precision, its least noise, its margin and its limit."""
    dtype = coarsest(dtypes)
    margin = MARGIN.times(_GRADIENT_SLACK if is_gradient and dtype.itemsize >= 4 else 1)
    return dtype, least_noise(dtype), margin, least_noise(dtype).times(margin)


class Comparison:
    """One value against the reference's. It stays open until evidence of noise explains the gap.

    `precision` is the type that the target computes in, where that is coarser than the value's.
    Giving `exact` here saves the pass that `use_exact` would make.
    """

    ruler: Ruler | None = None
    limit = noise = Gap(0, 0)
    measured = rescaled = False
    _gap: Gap | None = None
    _exact: Values | None = None
    _undecided: Places | None = None  # integers or NaN places that differ

    def __init__(
        self,
        name: str,
        actual: torch.Tensor,
        expected: torch.Tensor,
        precision: torch.dtype | None = None,
        exact: torch.Tensor | None = None,
    ) -> None:
        self.name, self.shape = name, expected.shape
        self._complex = expected.is_complex()
        self._actual, self._expected = values_of(actual), values_of(expected)
        if is_inexact(expected):
            dtypes = actual.dtype, expected.dtype, precision or actual.dtype
            standard = _standard(name.startswith("grad."), *dtypes)
            self.dtype, self.noise, self._margin, self.limit = standard
            self.ruler = Ruler(self._expected)
            if exact is not None and self.ruler.finite:  # or it could hide a missing infinity
                self._exact = values_of(exact)
            self._gap, clash = self.ruler.survey(self._actual, self._exact, True)
            if clash:
                self._undecided = Places(clashes, self._actual, self._expected)
        else:
            self._undecided = Places(np.not_equal, self._actual, self._expected)
        if exact is not None and (self._undecided or not self._exact):
            self.use_exact(exact)

    @property
    def gap(self) -> Gap:
        if self._gap is None and self.ruler:
            self._gap, _ = self.ruler.survey(self._actual, self._exact, True)
        return self._gap or Gap(0, 0)

    @property
    def undecided(self) -> int:
        """How many integers, or places of NaN and infinity, are still unexplained."""
        return self._undecided.count if self._undecided else 0

    @property
    def settled(self) -> bool:
        return not self.undecided and self.gap.within(self.limit)

    @property
    def ratio(self) -> float:
        """The gap in units of noise."""
        if self.ruler is None:
            return 0.0
        overall, worst = self.gap
        return max(overall / self.noise.overall, worst / self.noise.worst)

    def use_exact(self, exact: torch.Tensor) -> None:
        """Count each element's distance from `exact` instead, where that is smaller."""
        self._exact, self._gap = values_of(exact), None
        if self._undecided:
            rule = self._is_near if self.ruler else np.equal
            self._undecided.drop(rule, self._actual, self._exact)

    @np.errstate(all="ignore")
    def _is_near(self, actual: np.ndarray, exact: np.ndarray) -> np.ndarray:
        near = np.abs(actual - exact) <= self.limit.worst * np.abs(exact)
        return ~clashes(actual, exact) & (near | ~np.isfinite(exact))

    def use_scale(self, typical: float) -> None:
        """Measure against `typical`, for a value that is zero but for noise."""
        if self.ruler is not None and typical > self.ruler.typical:
            self.ruler.typical, self.rescaled, self._gap = typical, True, None

    @np.errstate(all="ignore")
    def share_beyond(self, error: float) -> float:
        if self.ruler is None:
            return 0.0
        beyond = (self._errors(*block[1:]) > error for block in self._differing())
        return sum(int(np.count_nonzero(mask)) for mask in beyond) / (self._actual.size or 1)

    def spread(self, sample: torch.Tensor) -> Gap:
        """How far another honest run is from the reference."""
        return self.ruler.gap(sample) if self.ruler else Gap(0, 0)

    def allow(self, noise: Gap, widest: Gap) -> None:
        """Raise the limit to cover measured noise, if rounding can plausibly cause that much."""
        if self.ruler is not None and noise.within(widest):
            self.measured = True
            self.noise = self.noise.at_least(noise)
            self.limit = self.limit.at_least(noise.times(self._margin).at_most(widest))

    def allow_ties(self, sample: torch.Tensor) -> None:
        """Accept the integers and NaN places that another honest run also decides otherwise."""
        if self._undecided:
            rule = clashes if self.ruler else np.not_equal
            self._undecided.drop(rule, values_of(sample), self._expected)

    @np.errstate(all="ignore")
    def difference(self) -> Difference | None:
        if self.undecided:
            return self._discrete_difference()
        gap, limit = self.gap, self.limit
        if self.ruler is None or gap.within(limit):
            return None
        bar = limit.worst if gap.worst > limit.worst else limit.overall
        tally, ratio = Tally(self.shape, self._complex), self.ratio
        for start, box, expected, actual in self._differing():
            tally.score(start, self._errors(box, expected, actual), bar, actual, expected)
        size = f"; {about(ratio)} times the rounding noise of {dtype_name(self.dtype)}"
        detail = tally.words("worst") + size * (gap.worst < 1e12)
        limits = [bar, bar * self.ruler.typical]
        return Difference(self.name, "value", detail, ratio=ratio, limit=limits, map=tally.map())

    @np.errstate(all="ignore")
    def outside(self, tolerance: Tolerance) -> Difference | None:
        """The verdict under a fixed tolerance."""
        if self.undecided:
            return self._discrete_difference()
        if self.ruler is None or not self._actual.size:
            return None
        tally = Tally(self.shape, self._complex)
        for start, box, expected, actual in self._differing():
            if not (box and tolerance.covers(expected, actual)):
                tally.score(start, tolerance.excess(expected, actual), 0, actual, expected)
        if not tally.count:
            return None
        rtol, atol = tolerance.rtol, tolerance.atol
        detail = f"{tally.words('worst')}; beyond rtol={rtol:g}, atol={atol:g}"
        return Difference(self.name, "value", detail, limit=[rtol, atol], map=tally.map())

    def _discrete_difference(self) -> Difference:
        assert self._undecided is not None
        tally = Tally(self.shape, self._complex)
        for start, box, wrong in self._undecided:
            if tally.count:
                tally.add(start, wrong)
            else:
                tally.score(start, wrong, False, self._actual[box], self._expected[box])
        kind: Kind = "nonfinite" if self.ruler else "value"
        return Difference(self.name, kind, tally.words("first"), map=tally.map())

    def _differing(self) -> Iterator[tuple[int, Box, np.ndarray, np.ndarray]]:
        for start, box in boxes(self._actual.shape):
            expected, actual = self._expected[box], self._actual[box]
            if not same_bits(expected, actual):
                yield start, box, expected, actual

    def _errors(self, box: Box, expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
        assert self.ruler is not None
        errors = self.ruler.errors(expected, actual, self._exact[box] if self._exact else None)
        if errors[errors.argmax()] <= HUGE:
            return errors
        return bounded(errors, actual if self._undecided else None)
