"""The tables that the rules fill. A name covers an op's overloads and its in-place form."""

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Any]] = {}
"""From a call to the layouts of its results. `NotImplemented` leaves the call to the kernels."""
SCALE_FREE: dict[str, tuple[str, ...]] = {}
"""Ops that can run in miniature, each with the names of the arguments that hold sizes."""
RESTRIDES: dict[str, Callable[..., Any]] = {}
"""From a call and the results of torch's meta kernel to those of the CPU kernel."""
HANDLERS: dict[str, tuple[Callable[[Any], bool], Callable[..., Any]]] = {}
"""For the calls that the first function picks, a second that gets the op and the very tensors.

It runs each time, so it can read their values.
"""


def _filling(table: dict[str, Any]) -> Callable[[str], Callable[[F], F]]:
    def for_names(names: str) -> Callable[[F], F]:
        def register(function: F) -> F:
            table.update(dict.fromkeys(names.split(), function))
            return function

        return register

    return for_names


rule, restride = _filling(RULES), _filling(RESTRIDES)


def handler(name: str, when: Callable[[Any], bool] = lambda call: True) -> Callable[[F], F]:
    def register(function: F) -> F:
        HANDLERS[name] = when, function
        return function

    return register


def scale_free(names: str, *sized: str) -> None:
    SCALE_FREE.update(dict.fromkeys(names.split(), sized))


def require(condition: object, message: str) -> None:
    """The message is the last resort: where it can, the CPU kernel is run to word the error."""
    if not condition:
        raise RuntimeError(message)


def per_dimension(values: Any, count: int) -> list[int]:
    """`[3, 3]` for a kernel size of `[3]`."""
    require(len(values) in (1, count), f"expected 1 or {count} values, but got {list(values)}")
    return list(values) * (count // len(values))
