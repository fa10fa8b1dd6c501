"""Which arguments to build a class with."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from torchparity import catalog
from torchparity.contracts import infer
from torchparity.contracts.building import RAISED, Recipe
from torchparity.contracts.subjects import Subjects
from torchparity.core.errors import Uncheckable, UsageError, one_line
from torchparity.core.trial import Example
from torchparity.load import examples, objects

Given = dict[type[nn.Module], list[Example]]


def given(subjects: Subjects, init: Any, entries: Any) -> Given:
    """The user's own arguments. `init` serves every class that has no entry."""
    if not isinstance(init, Mapping | list | tuple | None):
        raise UsageError(f"init must be an object or a list of arguments, not {init!r}")
    table = objects.named(entries) if isinstance(entries, str) else entries
    if callable(table):
        with objects.users_code("making the entries"):
            table = table()
    if not isinstance(table, Mapping | None):
        raise UsageError(f"entries must map classes to arguments, not be a {type(table).__name__}")
    found = {}
    for cls, name in subjects.items():
        if isinstance(cls, str):
            continue
        keys = [key for key in (cls, name, cls.__name__) if key in (table or {})]
        if table and keys:
            found[cls] = _entry(name, table[keys[0]])
        elif init is not None:
            found[cls] = [examples.from_call(init)]
    return found


def recipes(cls: type[nn.Module], own: list[Example] | None) -> list[Recipe]:
    """The first arguments that work, and each later set that makes a tensor not seen before."""
    candidates = own or _catalogued(cls)
    chosen: list[Recipe] = []
    seen: set[str] = set()
    failure = None
    for arguments in candidates or infer.guesses(cls):
        recipe = Recipe(cls, arguments)
        try:
            module = recipe.construct()
            names = {name for name, _ in (*module.named_parameters(), *module.named_buffers())}
            if own or not chosen or names - seen:
                recipe.plain  # noqa: B018
                chosen.append(recipe)
            seen |= names
        except RAISED as error:
            failure = failure or f"{_spelt(cls, arguments)} raised {one_line(error)}"
            if own:
                raise Uncheckable(failure) from error
    if not chosen:
        hint = "" if candidates else "; these are guesses, so give arguments in --init or --entries"
        raise Uncheckable(f"{failure}{hint}")
    return chosen


def _entry(name: str, value: Any) -> list[Example]:
    several = isinstance(value, list) and all(isinstance(v, Mapping | tuple) for v in value)
    sets = value if several and value else [value]
    if not all(isinstance(one, Mapping | tuple | list) for one in sets):
        raise UsageError(
            f"the entry for {name} must be kwargs, args, (args, kwargs) or a list of those"
        )
    return [examples.from_source(one, nn.Module) for one in sets]


def _catalogued(cls: type[nn.Module]) -> list[Example]:
    """Those of the class, or of a base whose constructor it inherits."""
    for base in cls.__mro__:
        if base.__init__ is not cls.__init__:  # type: ignore[misc]
            break
        if found := catalog.constructor_arguments(base):
            return [examples.from_call(args, kwargs) for args, kwargs in found]
    return []


def _spelt(cls: type, arguments: Example) -> str:
    def short(value: Any) -> str:
        text = repr(value)
        return text if len(text) <= 20 else f"<{type(value).__name__}>"

    words = [*map(short, arguments.args), *(f"{k}={short(v)}" for k, v in arguments.kwargs.items())]
    return f"{cls.__name__}({', '.join(words)})"
