"""The limits on size and nesting, which docs/limits.md lists. Imports no torch."""

from collections.abc import Callable, Collection
from typing import Any

from torchparity.core.errors import UsageError

DEEPEST = 100
"""Levels of containers or of modules. Python and torch recurse a few frames for each."""
MOST_PARTS = 1_000_000
MOST_ELEMENTS = 2**32
MOST_DIMENSIONS = 25
"""Which is what CUDA's kernels take."""
WARM_UP = 10
"""Seconds beyond the timeout for loading and for eager, which pay for imports."""
SWEEP_TIMEOUT = 600
"""The default number of seconds for one case on one target."""

Children = Callable[[Any], Collection[Any]]


def require_bounded(root: Any, children: Children, what: str) -> None:
    """Refuse a tree that is too deep or too large. A shared part counts each time it is reached.

    Each part is visited once, so a small graph that unfolds into a huge tree is refused at once.
    """
    _extent(root, 0, children, what, {})


_Known = tuple[int, int, Any]
"""A part's height and size, and the part itself, which is kept so that its id stays its own."""


def _extent(
    part: Any, depth: int, children: Children, what: str, known: dict[int, _Known]
) -> _Known:
    if id(part) not in known:
        if not (inner := children(part)):
            return 0, 1, part
        known[id(part)] = 0, 1, part  # where a cycle ends
        _require(depth + 1, len(inner), what)
        below = [_extent(child, depth + 1, children, what, known) for child in inner]
        heights, sizes, _ = zip(*below, strict=True)
        known[id(part)] = max(heights) + 1, sum(sizes), part
    height, size, _ = known[id(part)]
    _require(depth + height, size, what)
    return known[id(part)]


def _require(depth: int, size: int, what: str) -> None:
    if depth > DEEPEST:
        raise UsageError(f"{what} is nested more than {DEEPEST} levels deep, which is the limit")
    if size > MOST_PARTS:
        raise UsageError(f"{what} has more than {MOST_PARTS:,} parts, which is the limit")
