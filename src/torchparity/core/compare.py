"""`compare`: the judge alone."""

from typing import Any

import torch

from torchparity.core import nest
from torchparity.core.errors import UsageError
from torchparity.core.judge import Comparison, Tolerance, mismatch, widest_limit
from torchparity.core.observe import on_cpu
from torchparity.core.result import Difference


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
    got, wanted = nest.values(actual, "output"), nest.values(expected, "output")
    precise = {} if exact is None else nest.values(exact, "output")
    if not got and not wanted:
        raise UsageError(
            "there is nothing to compare: neither side holds a tensor, number or string"
        )
    shapes = [{name: t.shape for name, t in side.items()} for side in (precise, wanted)]
    if exact is not None and shapes[0] != shapes[1]:
        raise UsageError("`exact` must have the same structure and shapes as `expected`")
    for name in wanted | got:
        if name not in got or name not in wanted:
            return Difference(name, "missing", "is missing" if name in wanted else "is unexpected")
        pair = on_cpu(got[name]), on_cpu(wanted[name])
        if difference := mismatch(name, *pair, any_precision=True) or _judge(
            name, *pair, precise.get(name), tolerance
        ):
            return difference
    return None


def _judge(
    name: str,
    actual: torch.Tensor,
    expected: torch.Tensor,
    exact: torch.Tensor | None,
    tolerance: Tolerance | None,
) -> Difference | None:
    if actual.dtype == expected.dtype and torch.equal(actual, expected):
        return None
    comparison = Comparison(name, actual, expected)
    if tolerance:
        return comparison.outside(tolerance)
    if exact is not None and not comparison.settled:
        exact = on_cpu(exact)
        comparison.use_exact(exact)
        if comparison.ruler:
            comparison.allow(comparison.spread(exact), widest_limit(comparison.dtype))
    return comparison.difference()
