"""Evidence of how far rounding alone moves the values of one call."""

from functools import cached_property

import torch

from torchparity.core.judge import MARGIN, Comparison, mismatch, widest_limit
from torchparity.core.measure import Gap, Ruler
from torchparity.core.noise.jitter import Jitter
from torchparity.core.observe import Observation, facet_of
from torchparity.core.reference import Reference
from torchparity.core.trial import coarsest

_AMPLITUDES = (1, 1, 2, 4, 4, 8, 8, 8, 8, 8)
"""Of the shaken runs. The larger ones find the kinks that lie a few noises away."""
_MOST_SAMPLES = 64
_CORROBORATES = 8
"""A shaken run bears out a distance from float64 of up to this multiple of its own."""
_COVER = 2
"""A shaken run is noisier than a real one, and explains gaps up to this multiple of its own."""


class Evidence:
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
            noise = comparison.spread(value)
            widest = self._widest(comparison)
            if self._vanishes(comparison, value, noise):
                comparison.use_scale(self._scale(comparison))
                noise = comparison.spread(value)
                if noise.overall and comparison.dtype.itemsize >= 4:
                    noise = widest.times(1 / MARGIN.worst)  # what cancels leaves any residue
            comparison.allow(noise, widest)
            if not (self._precision or comparison.settled):
                self._use_exact(comparison, value)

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
                self._use_exact(comparison, value)

    def _use_exact(self, comparison: Comparison, exact: torch.Tensor) -> None:
        """Unless float64 computes another function, as where `.float()` no longer aliases.

        It does if it is further from an output than any rounding, and shaking hardly moves eager.
        """
        apart = None if facet_of(comparison.name) == "gradients" else comparison.spread(exact)
        if apart and not apart.within(widest_limit(torch.half)):
            moved = _matching(self._stirred, comparison)
            if moved is not None and comparison.spread(moved).worst * _CORROBORATES < apart.worst:
                return
        comparison.use_exact(exact)

    @cached_property
    def _stirred(self) -> Observation:
        return self._reference.shaken(None, Jitter(1, 16), self._index)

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
            pending = [c for c in still_open(comparisons) if c.name not in explained]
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
            # Noise explains these, and only the widest limit keeps them from passing.
            explained |= {
                c.name for c in pending if not c.undecided and c.gap.within(c.noise.times(MARGIN))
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


def still_open(comparisons: list[Comparison]) -> list[Comparison]:
    return [comparison for comparison in comparisons if not comparison.settled]


def _matching(sample: Observation, comparison: Comparison) -> torch.Tensor | None:
    value = sample.get(comparison.name)
    return value if value is not None and value.shape == comparison.shape else None
