"""From `meta_args` and `concrete_args` to the graph's inputs and the call of the model."""

import inspect
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

import torch
from torch import nn

from torchparity.core.errors import UsageError
from torchparity.core.trial import Function
from torchparity.trace.spelling import is_name

NO_EXAMPLE = object()


@dataclass(frozen=True)
class Arguments:
    inputs: dict[str, Any]
    """The graph's, in order, each with its example."""
    fixed: dict[str, Any]
    positional: list[str]
    """The names that are passed by position."""

    def call(self, values: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        named = {name: value for name, value in values.items() if name not in self.positional}
        return tuple(values[name] for name in self.positional), named


def arguments(module: nn.Module, concrete_args: Any, meta_args: Any) -> Arguments:
    """An argument that is in neither keeps its default, or else is an input without an example."""
    concrete, examples = _checked(concrete_args, "concrete_args"), _checked(meta_args, "meta_args")
    if both := concrete.keys() & examples.keys():
        raise UsageError(f"{min(both)} is in both concrete_args and meta_args; choose one")
    parameters = list(_signature(module).parameters.values())
    given = concrete.keys() | examples.keys()
    by_position = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL)]
    last = max(
        (parameters.index(p) for p in by_position if {p.name, f"{p.name}_0"} & given), default=-1
    )
    made, gap = Arguments({}, {}, []), False
    for index, parameter in enumerate(parameters):
        name, default = parameter.name, parameter.default
        if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            _spread(parameter, made, concrete, examples)
            continue
        if name in concrete:
            made.fixed[name] = concrete.pop(name)
        elif name in examples or default is Parameter.empty:
            made.inputs[name] = examples.pop(name, NO_EXAMPLE)
        elif index < last or isinstance(default, torch.Tensor):
            made.fixed[name] = default
        else:
            gap = True
            continue
        if parameter.kind != Parameter.KEYWORD_ONLY and not gap:
            made.positional.append(name)
    if unknown := concrete.keys() | examples.keys():
        names = ", ".join(parameter.name for parameter in parameters)
        raise UsageError(f"forward has no argument {min(unknown)!r}; it takes {names or 'none'}")
    if odd := [name for name in made.inputs if not is_name(name) or name == "self"]:
        raise UsageError(f"the input {odd[0]!r} cannot be a parameter of the generated forward")
    return made


def by_name(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a call, under the names that `meta_args` and the graph have for them."""
    signature, named = _signature(module), dict[str, Any]()
    for name, value in signature.bind(*args, **kwargs).arguments.items():
        kind = signature.parameters[name].kind
        if kind == Parameter.VAR_POSITIONAL:
            named |= _numbered(name, value)
        else:
            named |= value if kind == Parameter.VAR_KEYWORD else {name: value}
    return named


def _signature(module: nn.Module) -> inspect.Signature:
    try:
        return inspect.signature(
            module.function if isinstance(module, Function) else module.forward
        )
    except ValueError:  # one of torch's built-in functions
        return inspect.signature(lambda *args, **kwargs: None)


def _numbered(name: str, items: Any) -> dict[str, Any]:
    items = items if isinstance(items, tuple | list) else [items]
    return {f"{name}_{index}": item for index, item in enumerate(items)}


def _spread(rest: Parameter, made: Arguments, concrete: Any, examples: Any) -> None:
    """`*args` is given whole, or item by item as `args_0`, `args_1` and so on."""
    sides = (examples, made.inputs), (concrete, made.fixed)
    if rest.kind == Parameter.VAR_KEYWORD:
        for source, destination in sides:
            destination.update(source)
            source.clear()
        return
    for source, _ in sides:
        source.update(_numbered(rest.name, source.pop(rest.name, ())))
    for name in (f"{rest.name}_{index}" for index in itertools.count()):
        if name not in examples and name not in concrete:
            break
        source, destination = sides[name in concrete]
        destination[name] = source.pop(name)
        made.positional.append(name)


def _checked(given: Any, option: str) -> dict[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise UsageError(f"{option} maps argument names to values, as in {option}={{'x': x}}")
    return {name.removeprefix("*"): value for name, value in given.items()}
