"""The dimensions that the user marks as dynamic."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from torchparity.core.errors import UsageError
from torchparity.core.trial import Example

_MARK = re.compile(r"\s*(?:([\w.]+)\s*[:=])?\s*(-?\d{1,3}(?:(?:\s*,\s*|\s+)-?\d{1,3})*)\s*")


def marked(examples: list[Example], marks: Any, model: Callable[..., Any]) -> list[Example]:
    """`marks` is `"0"`, `["ids:0,1"]` or `{"ids": [0, 1]}`. No name means every argument."""
    first, *others = examples
    tensors = first.tensors()
    dynamic: dict[str, list[int]] = {}
    for name, dimensions in _parsed(marks):
        chosen = _named(name, first, model) if name else list(tensors)
        for dimension in dimensions:
            having = [n for n in chosen if -tensors[n].dim() <= dimension < tensors[n].dim()]
            if not having:
                raise UsageError(
                    f"{name or 'no argument'} has {'no ' * bool(name)}dimension {dimension}"
                )
            for each in having:
                dynamic.setdefault(each, []).append(dimension % tensors[each].dim())
    return [replace(first, dynamic=dynamic), *others]


def _parsed(marks: Any) -> Iterator[tuple[str, Sequence[int]]]:
    if isinstance(marks, Mapping):
        marks = [
            f"{name}:{dims if isinstance(dims, int) else ','.join(map(str, dims))}"
            for name, dims in marks.items()
        ]
    for mark in [marks] if isinstance(marks, str | int) else marks:
        if not (match := _MARK.fullmatch(str(mark))):
            raise UsageError(f"cannot read the dynamic dimensions {mark!r}: write 0 or ids:0,1")
        yield match[1] or "", [int(number) for number in re.findall(r"-?\d+", match[2])]


def _named(name: str, example: Example, model: Callable[..., Any]) -> list[str]:
    """An argument goes by its keyword, its position, or its name in the signature."""
    try:
        parameters = list(inspect.signature(getattr(model, "forward", model)).parameters)
    except ValueError:  # a function that is written in C
        parameters = []
    head, dot, rest = name.removeprefix("input.").partition(".")
    if head in parameters[: len(example.args)]:
        head = str(parameters.index(head))
    wanted = f"input.{head}{dot}{rest}."
    if found := [n for n in example.tensors() if f"{n}.".startswith(wanted)]:
        return found
    known = [*parameters[: len(example.args)], *example.kwargs]
    raise UsageError(f"there is no tensor argument {name!r} to mark; there are {', '.join(known)}")
