"""The functions that a traced graph calls at run time, besides torch's."""

import operator
from collections import OrderedDict
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch

from torchparity.core.errors import Refused

RELATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def guard(value: Any, relation: str, other: Any, site: str) -> None:
    """`relation` is a comparison such as `>`, its negation `not >`, or `is` for the same value."""
    if relation == "is":
        if not _same(value, other):
            _refuse(f"used the value {other!r}, which is now {value!r}", site)
    elif bool(RELATIONS[relation.removeprefix("not ")](value, other)) == relation.startswith("not"):
        _refuse(f"took a branch that needs {value!r} {relation} {other!r}", site)


def guard_text(value: Any, expected: Any, site: str) -> None:
    if not _same(value, expected):
        _refuse(f"wrote {expected!r} into a string, and that number is now {value!r}", site)


def guard_attribute(owner: Any, name: str, expected: Any, site: str) -> None:
    if not _same(value := getattr(owner, name), expected):
        _refuse(f"relied on {name} being {expected!r}, and it is now {value!r}", site)


def guard_training(training: bool, expected: bool, site: str) -> None:
    if training != expected:
        traced, now = ("train", "eval") if expected else ("eval", "train")
        _refuse(f"relied on being in {traced} mode, and it is now in {now} mode", site)


def guard_setting(name: str, args: tuple[Any, ...], expected: Any, site: str) -> None:
    if getattr(torch, name)(*args) != expected:
        _refuse(f"relied on torch.{name}() being {expected}", site)


def guard_length(items: Any, expected: int, site: str) -> None:
    if len(items) != expected:
        _refuse(f"relied on a length of {expected}, which is now {len(items)}", site)


def guard_given(value: Any, name: str, site: str) -> None:
    if value is None:
        _refuse(f"was given a value for {name}, which is now None", site)


def guard_tensor(value: Any, name: str, site: str) -> None:
    if not isinstance(value, torch.Tensor):
        _refuse(f"relied on {name} being a tensor, and it is now {value!r}", site)


GUARDS = (
    guard,
    guard_text,
    guard_attribute,
    guard_training,
    guard_setting,
    guard_length,
    guard_given,
    guard_tensor,
)


def needs_grad_mode(graph: torch.fx.Graph) -> bool:
    """Whether a guard ties the graph to gradients being on or off."""
    subjects = ("is_grad_enabled", "requires_grad", "is_leaf")
    nodes = (node for node in graph.nodes if node.target in (guard_setting, guard_attribute))
    return any(arg in subjects for node in nodes for arg in node.args[:2])


def _same(value: Any, other: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return False
    return bool(value == other or (value != value and other != other))


def _refuse(what: str, site: str) -> None:
    raise Refused(
        f"the graph does not hold for this call: at {site} the traced model {what}. Trace it again "
        "with an example like this one, or keep that module whole with register_leaf_module"
    )


def enter_region(name: str, *args: Any, **kwargs: Any) -> AbstractContextManager[Any]:
    """Begin `with torch.<name>(...)`. The generated code has the `with` statement itself."""
    region = getattr(torch, name)(*args, **kwargs)
    region.__enter__()
    return region


def leave_region(region: AbstractContextManager[Any]) -> None:
    region.__exit__(None, None, None)


def keep(tensor: torch.Tensor) -> None:
    """Holds an argument of a reentrant checkpoint, where one can be given only for its gradient."""


def build(kind: Any, attributes: dict[str, Any], items: dict[Any, Any] | None = None) -> Any:
    """An object with these contents. Its constructor ran when the model was traced."""
    made = kind.__new__(kind)
    for name, value in attributes.items():
        object.__setattr__(made, name, value)
    base = OrderedDict if isinstance(made, OrderedDict) else dict
    for key, value in (items or {}).items():
        base.__setitem__(made, key, value)
    return made
