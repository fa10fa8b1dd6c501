"""Judging all the values of one call, with no more evidence of noise than it takes."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import torch

from torchparity.core.blocks import identical
from torchparity.core.evidence import Evidence, still_open
from torchparity.core.judge import Comparison, Tolerance, mismatch, widest_limit
from torchparity.core.measure import is_finite
from torchparity.core.noise.steer import Signs
from torchparity.core.observe import Observation, facet_of
from torchparity.core.reference import Reference
from torchparity.core.result import Difference
from torchparity.core.trial import is_inexact

_SWAMPED = 0.1
"""The error of an element that is of no use any more."""
_RUINED = 0.3
"""The overall error of an output that is of none, however few of its rows cause it."""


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
    ratios: dict[str, float] = field(default_factory=dict)
    """The error of each value that is not eager's to the bit, in units of noise."""


def weigh(
    seen: Observation,
    names: Collection[str],
    reference: Reference,
    index: int,
    precision: torch.dtype | None = None,
    tolerance: Tolerance | None = None,
    signs: Signs | None = None,
) -> Findings:
    """Judge the named values of call `index`. `precision` is the target's, if it is lower."""
    expected, evidence = reference.expected[index], Evidence(reference, index, precision)
    if reference.trial.examples[index].loose:
        seen = {name: _loosened(value, expected.get(name)) for name, value in seen.items()}
    wrong, comparisons = _sorted_out(seen, expected, names, precision)
    for comparison in comparisons:
        comparison.use_scale(reference.trial.examples[index].typical.get(comparison.name, 0))
    found = Findings()
    measured = list(comparisons)
    if tolerance:
        wrong += filter(None, (comparison.outside(tolerance) for comparison in comparisons))
        comparisons = []
    elif comparisons := still_open(comparisons):
        far = [
            c for c in _outputs(comparisons) if c.ruler and not c.gap.within(widest_limit(c.dtype))
        ]
        evidence.first(comparisons)
        found.exacter = [c.name for c in far if c.settled and not (c.rescaled or precision)]
        if signs:
            agreed = _agree_once_steered(seen, still_open(comparisons), reference, index, signs)
            comparisons = [c for c in comparisons if c.name not in agreed]
            measured = [c for c in measured if c.name not in agreed]
    found.ratios = {comparison.name: comparison.ratio for comparison in measured}
    if not (suspects := [d.name for d in wrong] + [c.name for c in still_open(comparisons)]):
        return found

    found.unrepeatable = evidence.unrepeatable(suspects)
    wrong = [d for d in wrong if d.name not in found.unrepeatable]
    comparisons = [c for c in comparisons if c.name not in found.unrepeatable]
    jumpy = evidence.shake(comparisons, [d.name for d in wrong if d.kind == "shape"])
    jumpy_outputs = [c for c in _outputs(still_open(comparisons)) if c.name in jumpy]
    if precision:  # float32 eager can itself be mostly noise
        evidence.exact(still_open([c for c in comparisons if c.name not in jumpy] + jumpy_outputs))
    # A flip spoils a few rows. Without a kink, nothing excuses even that.
    share = 0.5 if reference.kinks.breaks else 0.1 if reference.kinks.any else 0.01
    found.swamped = [
        c.name for c in jumpy_outputs if c.gap.overall > _RUINED or c.share_beyond(_SWAMPED) > share
    ]

    found.ratios = {comparison.name: comparison.ratio for comparison in measured}
    differences = {d.name: d for d in [*wrong, *(c.difference() for c in comparisons)] if d}
    for name in filter(differences.__contains__, names):
        difference = replace(differences[name], probe=reference.trial.examples[index].probe)
        (found.unclear if name in jumpy else found.wrong).append(difference)
    return found


def _agree_once_steered(
    seen: Observation, comparisons: list[Comparison], reference: Reference, index: int, signs: Signs
) -> set[str]:
    """The gradients that are eager's own, when its ReLUs decide as the target's did."""
    names = [c.name for c in comparisons if facet_of(c.name) == "gradients"]
    if not names or not (steered := reference.steered(index, signs)):
        return set()
    found = weigh(seen, names, steered, index)
    return set(names) - {d.name for d in found.wrong + found.unclear} - set(found.unrepeatable)


def _sorted_out(
    seen: Observation, expected: Observation, names: Collection[str], precision: torch.dtype | None
) -> tuple[list[Difference], list[Comparison]]:
    """The values that are wrong whatever the noise, and those that differ by some degree."""
    wrong, comparisons = [], []
    for name in names:
        if name not in seen or name not in expected:
            extra = "is not changed" if name.startswith("param.") else "is not produced"
            detail = "is missing" if name in expected else f"{extra} by eager"
            wrong.append(Difference(name, "missing", detail))
        elif difference := mismatch(name, seen[name], expected[name], precision is not None):
            wrong.append(difference)
        elif not identical(seen[name], expected[name]):
            actual = _in_range(name, seen[name], expected[name], precision)
            comparisons.append(Comparison(name, actual, expected[name], precision))
            # The scale of gradients is our choice, so they may underflow.
            if precision and facet_of(name) == "gradients":
                comparisons[-1].use_scale(4 * torch.finfo(precision).tiny)
    return wrong, comparisons


def _loosened(actual: torch.Tensor, expected: torch.Tensor | None) -> torch.Tensor:
    if expected is None or actual.shape != expected.shape or not is_inexact(actual):
        return actual
    if not is_inexact(expected) or is_finite(expected):
        return actual
    undefined = expected.isnan() | (expected.isinf() & actual.isnan())
    return torch.where(undefined, expected.to(actual.dtype), actual)


def _outputs(comparisons: list[Comparison]) -> list[Comparison]:
    return [comparison for comparison in comparisons if facet_of(comparison.name) == "outputs"]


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
    low, high = expected.aminmax()
    if -top <= low and high <= top:
        return actual
    # `finfo(dtype).min` is a mask in any dtype, and the scale of the gradients is our choice.
    beyond = top if facet_of(name) == "gradients" else torch.finfo(expected.dtype).max / 2
    saturated = (expected.abs() > beyond) & (actual * expected.sign() >= top / 2)
    return torch.where(saturated, expected, actual)
