"""`compare`: the judge alone."""

from typing import Any

import torch

from torchparity.core import nest
from torchparity.core.blocks import identical, values_of
from torchparity.core.errors import UsageError
from torchparity.core.judge import Comparison, Tolerance, mismatch, widest_limit
from torchparity.core.observe import on_cpu
from torchparity.core.result import Difference
from torchparity.core.trial import is_inexact


def compare(
    actual: Any,
    expected: Any,
    *,
    exact: Any = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> Difference | None:
    """Return the first difference between two results, or `None` if they are the same.

    Each is a tensor on any device, a numpy array, a number, or a nest of them. With `exact`, the
    same result computed in float64, the limit comes from the rounding noise of `expected`. Without
    it the limit is a few roundings of the coarser dtype, or `rtol` and `atol` if either is given.

    >>> x = torch.tensor([1.0, 2.0, 3.0])
    >>> compare(x.half(), x) is None
    True
    >>> compare({"y": x + 0.01}, {"y": x}).name
    'output.y'
    """
    tolerance = Tolerance.given(rtol, atol)
    fixed = tolerance is not None
    got, wanted = nest.values(actual, "output", fixed), nest.values(expected, "output", fixed)
    precise = {} if exact is None else nest.values(exact, "output", True)
    if not got and not wanted:
        raise UsageError(
            "there is nothing to compare: neither side holds a tensor, number or string"
        )
    if exact is not None and _shapes(precise) != _shapes(wanted):
        raise UsageError("`exact` must have the same structure and shapes as `expected`")
    for name in wanted | got:
        if name not in got or name not in wanted:
            return Difference(name, "missing", "is missing" if name in wanted else "is unexpected")
        pair = _dense(got[name]), _dense(wanted[name])
        if difference := mismatch(name, *pair, any_precision=True) or _judge(
            name, *pair, precise.get(name), tolerance
        ):
            return difference
    return None


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_meta:
        raise UsageError("a tensor on the meta device holds no values to compare")
    plain = tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)
    plain = plain and tensor.is_cpu and not (tensor.dtype.is_complex or tensor.is_neg())
    return tensor if plain else on_cpu(tensor)  # which is slow beside a small comparison


def _shapes(side: dict[str, torch.Tensor]) -> dict[str, torch.Size]:
    return {name: (on_cpu(t) if t.is_nested else t).shape for name, t in side.items()}


def _judge(
    name: str,
    actual: torch.Tensor,
    expected: torch.Tensor,
    exact: torch.Tensor | None,
    tolerance: Tolerance | None,
) -> Difference | None:
    if identical(actual, expected):
        return None
    if tolerance:
        if is_inexact(expected) and tolerance.admits(values_of(expected), values_of(actual)):
            return None
        return Comparison(name, actual, expected).outside(tolerance)
    exact = None if exact is None else _dense(exact)
    comparison = Comparison(name, actual, expected, exact=exact)
    if comparison.settled:
        return None
    if exact is not None and comparison.ruler and not comparison.undecided:
        comparison.allow(comparison.spread(exact), widest_limit(comparison.dtype))
    return comparison.difference()
