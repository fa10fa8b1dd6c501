"""Judging all the values of one call, with no more evidence of noise than it takes."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch

from torchparity.core.judge import MARGIN, Comparison, Tolerance, mismatch, widest_limit
from torchparity.core.measure import Gap, Ruler
from torchparity.core.noise.jitter import Jitter
from torchparity.core.observe import Observation, facet_of
from torchparity.core.reference import Reference
from torchparity.core.result import Difference
from torchparity.core.trial import coarsest, is_inexact

_AMPLITUDES = (1, 1, 2, 4, 4, 8, 8, 8, 8, 8)
"""Of the shaken runs. The larger ones find the kinks that lie a few noises away."""
_MOST_SAMPLES = 64
_SWAMPED = 0.1
_COVER = 2
"""A shaken run is noisier than a real one, and explains gaps up to this multiple of its own."""


@dataclass
class Findings:
    wrong: list[Difference] = field(default_factory=list)
    unclear: list[Difference] = field(default_factory=list)
    """Beyond rounding, but no further than eager itself jumps when it rounds otherwise."""
    swamped: list[str] = field(default_factory=list)
    """The unclear outputs that are mostly noise, so that no agreement of layers makes them good."""
    exacter: list[str] = field(default_factory=list)
    """Values that pass only by being nearer to exact than eager is."""
    unrepeatable: list[str] = field(default_factory=list)
    """Values that differ between two runs of eager."""


def weigh(
    seen: Observation,
    names: Collection[str],
    reference: Reference,
    index: int,
    precision: torch.dtype | None = None,
    tolerance: Tolerance | None = None,
) -> Findings:
    """Judge the named values of call `index`. `precision` is the target's, if it is lower."""
    expected = reference.expected[index]
    found = Findings()
    comparisons = []
    for name in names:
        if name not in seen or name not in expected:
            detail = "is missing" if name in expected else "is not produced by eager"
            found.wrong.append(Difference(name, "missing", detail))
        elif difference := mismatch(name, seen[name], expected[name], precision is not None):
            found.wrong.append(difference)
        elif seen[name].dtype != expected[name].dtype or not seen[name].equal(expected[name]):
            actual = _in_range(name, seen[name], expected[name], precision)
            comparisons.append(Comparison(name, actual, expected[name], precision))
            if (
                precision and facet_of(name) == "gradients"
            ):  # their scale is ours: they may underflow
                comparisons[-1].use_scale(4 * torch.finfo(precision).tiny)

    evidence = _Evidence(reference, index, precision)
    if tolerance:
        found.wrong += filter(None, (c.outside(tolerance) for c in comparisons))
        comparisons = []
    elif comparisons := _open(comparisons):
        far = [c for c in comparisons if c.ruler and not c.gap.within(widest_limit(c.dtype))]
        evidence.first(comparisons)
        if not precision:
            found.exacter = [
                c.name
                for c in far
                if c.settled and facet_of(c.name) == "outputs" and not c.rescaled
            ]

    if suspects := [d.name for d in found.wrong] + [c.name for c in _open(comparisons)]:
        found.unrepeatable = evidence.unrepeatable(suspects)
        found.wrong = [d for d in found.wrong if d.name not in found.unrepeatable]
        comparisons = [c for c in comparisons if c.name not in found.unrepeatable]
        shapes = [d.name for d in found.wrong if d.kind == "shape"]
        jumpy = evidence.shake(comparisons, shapes)
        if precision:  # float32 eager can itself be mostly noise
            evidence.exact(
                [
                    c
                    for c in _open(comparisons)
                    if c.name not in jumpy or facet_of(c.name) == "outputs"
                ]
            )
        differences = [*found.wrong, *filter(None, (c.difference() for c in comparisons))]
        order = {name: place for place, name in enumerate(names)}
        probe = reference.trial.examples[index].probe
        differences = [replace(d, probe=probe) for d in differences]
        differences.sort(key=lambda d: order[d.name])
        found.wrong = [d for d in differences if d.name not in jumpy]
        found.unclear = [d for d in differences if d.name in jumpy]
        outputs = (c for c in comparisons if c.name in jumpy and facet_of(c.name) == "outputs")
        # A flip spoils a few rows. Without a kink, nothing excuses even that.
        share = 0.5 if reference.kinks.any else 0.01
        found.swamped = [c.name for c in outputs if c.share_beyond(_SWAMPED) > share]
    return found


class _Evidence:
    """The variations of eager for one call, from the cheapest to the dearest."""

    def __init__(self, reference: Reference, index: int, precision: torch.dtype | None) -> None:
        self._reference, self._index, self._precision = reference, index, precision
        self._expected = reference.expected[index]

    def first(self, comparisons: list[Comparison]) -> None:
        """Measure noise with one run."""
        if self._precision:
            sample = self._reference.rounded(self._precision, self._index)
        else:
            sample = self._reference.exact(self._index)
        for comparison in comparisons:
            value = _matching(sample, comparison)
            if value is None:
                continue
            if self._precision:
                comparison.allow_ties(value)
            else:
                comparison.use_exact(value)
            noise = comparison.spread(value)
            widest = self._widest(comparison)
            if self._vanishes(comparison, value, noise):
                comparison.use_scale(self._scale(comparison))
                noise = comparison.spread(value)
                if noise.overall and comparison.dtype.itemsize >= 4:
                    noise = widest.times(1 / MARGIN.worst)  # what cancels leaves any residue
            comparison.allow(noise, widest)

    def _vanishes(self, comparison: Comparison, sample: torch.Tensor, noise: Gap) -> bool:
        """Is it zero but for rounding, as the gradient of a bias ahead of a norm is?"""
        ruler = comparison.ruler
        if ruler is None or not (ruler.count or facet_of(comparison.name) == "gradients"):
            return False
        if ruler.count and self._precision and noise.overall < 10:
            return False
        if ruler.count and not self._precision and Ruler(sample).rms > ruler.rms / 100:
            return False
        return ruler.rms < self._scale(comparison) * self._widest(comparison).overall

    def _scale(self, comparison: Comparison) -> float:
        """What such a value is small beside: the largest gradient, or a norm's unit output."""
        return self._gradient_scale if facet_of(comparison.name) == "gradients" else 1.0

    def exact(self, comparisons: list[Comparison]) -> None:
        for comparison in comparisons:
            if (value := _matching(self._reference.exact(self._index), comparison)) is not None:
                comparison.use_exact(value)

    def unrepeatable(self, names: list[str]) -> list[str]:
        again = self._reference.repeated(self._index)
        return [
            name
            for name in names
            if name in again
            and name in self._expected
            and (
                mismatch(name, again[name], self._expected[name], False)
                or not Comparison(name, again[name], self._expected[name]).settled
            )
        ]

    def shake(self, comparisons: list[Comparison], shapes: list[str]) -> set[str]:
        """Settle what more samples can, and name the values whose gap a jump explains."""
        reach = {comparison.name: Gap(0, 0) for comparison in comparisons}
        explained: set[str] = set()
        jumped, idle = False, 0
        for number in range(_MOST_SAMPLES):
            pending = [c for c in _open(comparisons) if c.name not in explained]
            # Past the ladder, go on only while samples keep explaining ties.
            if not (pending or set(shapes) - explained) or idle >= len(_AMPLITUDES):
                break
            amplitude = _AMPLITUDES[min(number, len(_AMPLITUDES) - 1)]
            amplitude = min(amplitude, 4) if self._precision else amplitude
            jitter = Jitter(number + 1, amplitude * (1 if self._precision else 2))
            facets = {facet_of(name) for name in [*shapes, *(c.name for c in pending)]}
            every_op = facets == {"gradients"}
            sample = self._reference.shaken(self._precision, jitter, self._index, every_op)
            if not sample:
                break
            undecided = sum(c.undecided for c in pending)
            explained |= {
                n for n in shapes if n in sample and sample[n].shape != self._expected[n].shape
            }
            # A half type's noise is too near to a jump to tell the two apart by size.
            jumped |= self._reference.kinks.discrete and any(map(_is_half, pending))
            explained |= {
                c.name for c in pending if c.name in sample and _matching(sample, c) is None
            }
            # A flip shows plainly in the nearest layer, and only faintly in the values after it.
            for comparison in pending if jumped else comparisons:
                if (value := _matching(sample, comparison)) is not None:
                    comparison.allow_ties(value)
                    spread = comparison.spread(value)
                    reach[comparison.name] = reach[comparison.name].at_least(spread.times(_COVER))
                    jumped |= not self._admit(comparison, spread.times(1 / amplitude), number)
            explained |= {
                c.name
                for c in pending
                if jumped and not c.undecided and c.gap.within(reach[c.name].at_least(c.limit))
            }
            far = not any(c.gap.within(reach[c.name].times(16)) or c.undecided for c in pending)
            if number and far and not self._reference.kinks.any:
                break  # nothing can jump, so no sample will come near
            idle = 0 if sum(c.undecided for c in pending) < undecided else idle + 1
        return explained

    def _admit(self, comparison: Comparison, noise: Gap, number: int) -> bool:
        """Raise the limit by a sample's noise, unless that is a jump: far above what was seen."""
        most = self._widest(comparison)
        if number and comparison.measured:
            most = most.at_most(comparison.noise.times(MARGIN).times(4))
        if noise.within(most):
            comparison.allow(noise.times(_COVER / MARGIN.overall), most)
        return noise.within(most)

    def _widest(self, comparison: Comparison) -> Gap:
        if comparison.ruler is None:
            return Gap(0, 0)
        return widest_limit(coarsest([comparison.dtype, self._reference.trial.dtype]))

    @cached_property
    def _gradient_scale(self) -> float:
        gradients = (t for name, t in self._expected.items() if facet_of(name) == "gradients")
        return max(Ruler(gradient).rms for gradient in gradients)


def _is_half(comparison: Comparison) -> bool:
    return comparison.ruler is not None and comparison.dtype.itemsize < 4


def _open(comparisons: list[Comparison]) -> list[Comparison]:
    return [comparison for comparison in comparisons if not comparison.settled]


def _matching(sample: Observation, comparison: Comparison) -> torch.Tensor | None:
    value = sample.get(comparison.name)
    return value if value is not None and value.shape == comparison.shape else None


def _in_range(
    name: str, actual: torch.Tensor, expected: torch.Tensor, precision: torch.dtype | None
) -> torch.Tensor:
    """Excuse the places where the precision's range, not the model, makes the difference."""
    if precision is None or not is_inexact(actual) or actual.is_complex() or not actual.numel():
        return actual
    if precision == actual.dtype == torch.float16:  # a subnormal can be no better than rounded
        small = (actual != 0) & (actual.abs() < torch.finfo(precision).tiny)
        if small.any():
            actual = torch.where(small & (actual == expected.half()), expected, actual)
    top = torch.finfo(precision).max
    if expected.abs().nan_to_num(0).max() <= top:
        return actual
    # `finfo(dtype).min` is a mask in any dtype, and the scale of the gradients is our choice.
    beyond = top if facet_of(name) == "gradients" else torch.finfo(expected.dtype).max / 2
    saturated = (expected.abs() > beyond) & (actual * expected.sign() >= top / 2)
    return torch.where(saturated, expected, actual)
