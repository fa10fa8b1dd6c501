"""Guessing constructor arguments from a signature."""

import dataclasses
import enum
import inspect
import re
import types
import typing
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import nn

from torchparity.contracts.building import signature
from torchparity.core.trial import Example

_WIDTH = 8
_FETCHING = r".*(pretrained|download|remote_code).*"
"""Switches that a guess must not turn on, since they fetch weights or code."""
_BY_NAME: list[tuple[str, Callable[[], Any]]] = [
    (r"device|dtype", lambda: None),
    (_FETCHING, lambda: False),
    (r"(use|has|is|with)_.*|bias|affine|causal", lambda: True),
    (r".*(heads?|layers|blocks|depth|experts|rank|ratio|factor|top_?k)", lambda: 2),
    (r".*(stride|groups|dilation|padding|idx|index)", lambda: 1),
    (r".*kernel.*", lambda: 3),
    (r"p|.*(drop|prob|rate|momentum|eps|scale).*", lambda: 0.1),
    (r"(.*_)?(dims|sizes|widths)", lambda: [_WIDTH, _WIDTH]),
    (r"(.*_)?(module|model|layer|net|backbone|base|fn)", lambda: nn.Linear(_WIDTH, _WIDTH)),
]
_BY_TYPE: dict[Any, Callable[[], Any]] = {
    bool: lambda: True,
    int: lambda: _WIDTH,
    float: lambda: 0.5,
    torch.Tensor: lambda: torch.ones(_WIDTH, _WIDTH),
    nn.Parameter: lambda: nn.Parameter(torch.ones(_WIDTH, _WIDTH)),
    nn.Module: lambda: nn.Linear(_WIDTH, _WIDTH),
    nn.Linear: lambda: nn.Linear(_WIDTH, _WIDTH),
}


def guesses(cls: type) -> Iterator[Example]:
    """The required arguments; then the same with each switch flipped, which may add tensors."""
    for base in cls.__mro__:
        parameters = signature(base).parameters.values()
        plain = _required(base)
        yield plain
        for switch in (p for p in parameters if isinstance(p.default, bool)):
            if not re.fullmatch(_FETCHING, switch.name):
                yield Example("", plain.args, plain.kwargs | {switch.name: not switch.default})
        # A constructor that passes its arguments on needs those of its base.
        if plain.kwargs or not any(p.kind is p.VAR_KEYWORD for p in parameters):
            return


def _required(cls: type, depth: int = 0) -> Example:
    hints: dict[str, Any] = {}
    with suppress(Exception):  # annotations may name what is imported only for type checkers
        hints = typing.get_type_hints(cls.__init__)  # type: ignore[misc]
    args, kwargs = [], {}
    for name, p in signature(cls).parameters.items():
        if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            value = _value(name, hints.get(name, p.annotation), depth)
            if p.kind is p.POSITIONAL_ONLY:
                args.append(value)
            else:
                kwargs[name] = value
    return Example("", tuple(args), kwargs)


def _value(name: str, hint: Any, depth: int) -> Any:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return _value(name, parts[0], depth)
    if origin is typing.Literal:
        return parts[0]
    if origin in (list, tuple, Sequence) and parts:
        fixed = origin is tuple and ... not in parts
        items = [_value("", part, depth) for part in (parts if fixed else parts[:1] * 2)]
        return tuple(items) if origin is tuple else items
    if inspect.isclass(hint) and issubclass(hint, enum.Enum):
        return next(iter(hint), None)
    named = next((make() for pattern, make in _BY_NAME if re.fullmatch(pattern, name)), _WIDTH)
    if inspect.isclass(hint) and hint in _BY_TYPE:
        return named if type(named) is hint else _BY_TYPE[hint]()
    if depth < 2 and inspect.isclass(hint) and _is_buildable(hint):
        with suppress(Exception):
            inner = _required(hint, depth + 1)
            return hint(*inner.args, **inner.kwargs)
    return named


def _is_buildable(cls: type) -> bool:
    return dataclasses.is_dataclass(cls) or issubclass(cls, nn.Module)
