"""The judge: is this value the same, given how much rounding alone moves it?

docs/judge.md gives the rule in words, and benchmarks/calibration.py measures the constants.
"""

from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
import torch

from torchparity.core.errors import UsageError
from torchparity.core.measure import Gap, Ruler, flat, is_finite
from torchparity.core.result import Difference, Kind, Map
from torchparity.core.trial import coarsest, dtype_name, is_inexact

MARGIN = Gap(4, 8)
"""The limit, in units of noise."""
_CELLS = 24, 48
_GRADIENT_SLACK = 4
"""Gradients are long sums, and a running total errs the same way for a whole channel."""


def least_noise(dtype: torch.dtype) -> Gap:
    """The noise of any computation in `dtype`, even if this one had none by luck."""
    rounding = torch.finfo(dtype).eps / 2
    # Half types compute in float32 and round once; wider types also approximate their functions.
    return Gap(2, 4).times(rounding) if dtype.itemsize >= 4 else Gap(0.75, 1.5).times(rounding)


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
        tolerance = Tolerance(rtol or 0.0, atol or 0.0)
        if not all(
            isinstance(x, Real) and 0 <= float(x) < np.inf for x in vars(tolerance).values()
        ):
            raise UsageError(f"rtol and atol must be finite numbers from 0 up: {rtol!r}, {atol!r}")
        return tolerance


def mismatch(
    name: str, actual: torch.Tensor, expected: torch.Tensor, any_precision: bool
) -> Difference | None:
    """A difference of shape or dtype, which no noise explains."""
    if actual.shape != expected.shape:
        detail = f"shape is {list(actual.shape)}, expected {list(expected.shape)}"
        return Difference(name, "shape", detail)
    kinds = {(t.is_floating_point(), t.is_complex()) for t in (actual, expected)}
    comparable = any_precision and is_inexact(actual) and len(kinds) == 1
    if actual.dtype != expected.dtype and not comparable:
        detail = f"dtype is {dtype_name(actual.dtype)}, expected {dtype_name(expected.dtype)}"
        return Difference(name, "dtype", detail)
    return None


class Comparison:
    """One value against the reference's. It stays open until evidence of noise explains the gap.

    `precision` is the type that the target computes in, where that is coarser than the value's.
    """

    def __init__(
        self,
        name: str,
        actual: torch.Tensor,
        expected: torch.Tensor,
        precision: torch.dtype | None = None,
    ) -> None:
        self.name, self.shape = name, expected.shape
        self._complex = expected.is_complex()
        self._actual, self._expected = flat(actual), flat(expected)
        self._exact: torch.Tensor | None = None
        self._undecided: torch.Tensor | None = None  # integers or NaN places that differ
        self.ruler: Ruler | None = None
        self.gap = self.limit = self.noise = Gap(0, 0)
        self.measured = self.rescaled = False
        if not is_inexact(expected):
            self._undecided = self._actual != self._expected
            return
        self.dtype = coarsest([actual.dtype, expected.dtype, precision or actual.dtype])
        self._shown = self._actual
        if not (is_finite(self._actual) and is_finite(self._expected)):
            self._undecided = _classes(self._actual) != _classes(self._expected)
            self._actual = torch.where(self._undecided, self._expected, self._actual)
        self.ruler = Ruler(self._expected)
        self.gap = self.ruler.gap(self._actual)
        self.noise = least_noise(self.dtype)
        slack = name.startswith("grad.") and self.dtype.itemsize >= 4
        self._margin = MARGIN.times(_GRADIENT_SLACK if slack else 1)
        self.limit = self.noise.times(self._margin)

    @property
    def undecided(self) -> int:
        """How many integers, or places of NaN and infinity, are still unexplained."""
        return 0 if self._undecided is None else int(self._undecided.count_nonzero())

    @property
    def settled(self) -> bool:
        return self.gap.within(self.limit) and not self.undecided

    @property
    def ratio(self) -> float:
        """The gap in units of noise."""
        if self.ruler is None:
            return 0.0
        return max(self.gap.overall / self.noise.overall, self.gap.worst / self.noise.worst)

    def use_exact(self, exact: torch.Tensor) -> None:
        """Count each element's distance from `exact` instead, where that is smaller."""
        exact = flat(exact)
        if self.ruler is None:
            self._decide(self._actual == exact)
            return
        if self._undecided is not None:
            agrees = _classes(self._shown) == _classes(exact)
            near = (self._shown - exact).abs() <= self.limit.worst * exact.abs()
            self._decide(agrees & (near | ~exact.isfinite()))
        self._exact = exact
        self.gap = self.ruler.gap(self._actual, exact)

    def use_scale(self, typical: float) -> None:
        """Measure against `typical`, for a value that is zero but for noise."""
        if self.ruler is not None and typical > self.ruler.typical:
            self.ruler.typical, self.rescaled = typical, True
            self.gap = self.ruler.gap(self._actual, self._exact)

    def share_beyond(self, error: float) -> float:
        if self.ruler is None:
            return 0.0
        return (self.ruler.errors(self._actual, self._exact) > error).float().mean().item()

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
        if self._undecided is not None:
            code = _classes if self.ruler else torch.clone
            self._decide(code(flat(sample)) != code(self._expected))

    def _decide(self, places: torch.Tensor) -> None:
        if self._undecided is not None:
            self._undecided &= ~places

    def difference(self) -> Difference | None:
        if self.undecided:
            return self._discrete_difference()
        if self.ruler is None or self.settled:
            return None
        errors = self.ruler.errors(self._actual, self._exact)
        bar = self.limit.worst if self.gap.worst > self.limit.worst else self.limit.overall
        found = self._described("value", errors > bar, int(errors.argmax()), "worst")
        size = f"; {_about(self.ratio)} times the rounding noise of {dtype_name(self.dtype)}"
        limit = [bar, bar * self.ruler.typical]
        detail = found.detail + size * (self.gap.worst < 1e12)
        return replace(found, detail=detail, ratio=self.ratio, limit=limit)

    def outside(self, tolerance: Tolerance) -> Difference | None:
        """The verdict under a fixed tolerance."""
        if self.undecided:
            return self._discrete_difference()
        if self.ruler is None:
            return None
        expected = self._expected.double()
        excess = (self._actual - expected).abs_() - tolerance.rtol * expected.abs() - tolerance.atol
        if not (wrong := excess > 0).any():
            return None
        found = self._described("value", wrong, int(excess.nan_to_num_(0).argmax()), "worst")
        detail = f"{found.detail}; beyond rtol={tolerance.rtol:g}, atol={tolerance.atol:g}"
        return replace(found, detail=detail, limit=[tolerance.rtol, tolerance.atol])

    def _discrete_difference(self) -> Difference:
        assert self._undecided is not None
        kind: Kind = "nonfinite" if self.ruler else "value"
        first = int(self._undecided.byte().argmax())
        return self._described(kind, self._undecided, first, "first")

    def _described(self, kind: Kind, wrong: torch.Tensor, place: int, which: str) -> Difference:
        actual = (self._shown if self.ruler else self._actual)[place].item()
        got, wanted = _apart(actual, self._expected[place].item())
        if self._complex:
            wrong, place = wrong.view(-1, 2).any(1), place // 2
        index = [int(i) for i in np.unravel_index(place, tuple(self.shape))]
        count = f"{int(wrong.count_nonzero()):,} of {self.shape.numel():,} values differ"
        detail = f"{count}; {which} at {index}: {got}, expected {wanted}"
        return Difference(self.name, kind, detail, map=_map(wrong, self.shape))


def _map(wrong: torch.Tensor, shape: torch.Size) -> Map:
    grid = wrong.view(-1, shape[-1] if shape else 1).numpy()
    starts = [
        np.arange(k := min(n, most)) * n // k for n, most in zip(grid.shape, _CELLS, strict=True)
    ]
    bands = [band.sum(0) for band in np.split(grid, starts[0][1:])]
    counts = np.add.reduceat(np.stack(bands), starts[1], 1)
    areas = np.outer(
        *(np.diff(start, append=n) for start, n in zip(starts, grid.shape, strict=True))
    )
    digits = (-(-9 * counts // areas) + ord("0")).astype(np.uint8)
    return Map(list(shape), [row.tobytes().decode() for row in digits])


def _classes(values: torch.Tensor) -> torch.Tensor:
    """0 for finite, 1 for NaN, 2 and 3 for the infinities."""
    return values.isnan().byte() + 2 * values.isposinf().byte() + 3 * values.isneginf().byte()


def _apart(actual: float, expected: float) -> tuple[str, str]:
    """Both numbers, with enough digits to tell them apart."""
    if isinstance(actual, float):
        for digits in range(3, 17):
            if f"{actual:.{digits}g}" != f"{expected:.{digits}g}":
                return f"{actual:.{digits + 1}g}", f"{expected:.{digits + 1}g}"
    return str(actual), str(expected)


def _about(ratio: float) -> str:
    rounded = float(f"{ratio:.2g}")
    return f"{rounded:,.0f}" if rounded >= 10 else f"{rounded:g}"
