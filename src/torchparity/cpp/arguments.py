"""Fitting Python's arguments to the parameters of a C++ constructor or `forward`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torchparity.cpp.constructors import plain, same
from torchparity.cpp.declarations import Class, Declarations, Signature, Variable
from torchparity.cpp.errors import CppMisfit
from torchparity.cpp.tokens import UNKNOWN, literal

_KINDS: dict[type, str] = {str: "kText", list: "kList", tuple: "kList", dict: "kDict"}


def for_forward(
    forward: Callable[..., Any],
    overloads: Sequence[Signature],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> list[Any]:
    """Keywords go by name, or else by their place in Python's signature."""
    needed = len(args) + len(kwargs)
    theirs = next((s for s in sorted(overloads, key=len) if len(s) >= needed), None)
    theirs = max(overloads, key=len, default=None) if theirs is None else theirs
    if not kwargs and (theirs is None or len(theirs) == len(args)):
        return list(args)
    ours = {
        name: parameter.default
        for name, parameter in inspect.signature(forward).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    if theirs is None:
        theirs = tuple(Variable(name, "", "?") for name in ours | dict(kwargs))
    spelled, known = [plain(p.name) for p in theirs], set(map(plain, ours))
    places = {
        name: spelled.index(plain(name)) for name in [*ours, *kwargs] if plain(name) in spelled
    }
    places |= {
        name: place
        for place, name in enumerate(list(ours)[: len(theirs)])
        if name not in places and spelled[place] not in known
    }
    values = dict(enumerate(args[: len(theirs)]))
    names = [*ours, *map(str, range(len(ours), len(args)))]
    for name, value in [
        *zip(names[len(theirs) :], args[len(theirs) :], strict=False),
        *kwargs.items(),
    ]:
        if name in places and places[name] not in values:
            values[places[name]] = value
        elif not same(value, ours.get(name)):
            raise CppMisfit(f"the C++ forward has no parameter for {name}")

    defaults = {place: ours[name] for name, place in places.items() if name in ours}
    required = [place for place, parameter in enumerate(theirs) if parameter.default is None]
    for place in set(range(max([*values, *required], default=-1))).union(required) - values.keys():
        value = literal(theirs[place].default or "?")
        values[place] = defaults.get(place, UNKNOWN) if value is UNKNOWN else value
        if values[place] is UNKNOWN or values[place] is inspect.Parameter.empty:
            raise CppMisfit(
                f"the C++ forward needs {theirs[place].name}, which Python's is not given"
            )
    return [values[place] for place in sorted(values)]


@dataclass
class Construction:
    """The arguments of a port's constructor as C++, which reads their values from `values`.

    No value is written into the source, so another value of the same kind compiles nothing.
    """

    known: Declarations
    kept: Callable[[str], Any]
    """What the Python model keeps under a name, or `UNKNOWN`."""
    values: list[Any] = field(default_factory=list)

    def of(self, cls: Class | None, given: Sequence[Any] | Mapping[str, Any]) -> str | None:
        """None if no constructor takes these arguments."""
        named = {plain(k): v for k, v in given.items()} if isinstance(given, Mapping) else {}
        positional = [] if isinstance(given, Mapping) else list(given)
        if not cls or not cls.constructors:  # they are inherited, or not to be seen
            is_plain = cls and set(map(str, cls.bases)) <= {"torch::nn::Module", "nn::Module"}
            return None if named or (is_plain and positional) else self._all(positional)
        return self._call(cls, positional, named, sets_fields=False)

    def _call(
        self, cls: Class, positional: list[Any], named: dict[str, Any], sets_fields: bool
    ) -> str | None:
        for signature in sorted(cls.constructors, key=len) or [()]:
            rest, left, count = list(positional), dict(named), len(self.values)
            words = [self._argument(parameter, rest, left) for parameter in signature]
            if sets_fields:
                free = [f.name for f in cls.fields if plain(f.name) not in _names(signature)]
                fields = {name: rest.pop(0) for name in free[: len(rest)]}
                fields |= {name: left.pop(plain(name)) for name in free if plain(name) in left}
                unset = [f.name for f in cls.fields if f.name in free and f.default is None]
                kept = {name: v for name in unset if (v := self.kept(name)) is not UNKNOWN}
                fields = kept | fields
            if None not in words and not rest and not left:
                while words and words[-1] == "":
                    words.pop()
                call = ", ".join(
                    w or str(p.default) for w, p in zip(words, signature, strict=False)
                )
                if not sets_fields:
                    return call
                return (
                    f"::torchparity::with_fields(::{cls.qualified}({call}), {self._slot(fields)})"
                )
            del self.values[count:]
        return None

    def _argument(self, parameter: Variable, rest: list[Any], left: dict[str, Any]) -> str | None:
        """Takes what it uses. An empty string leaves the parameter to its default."""
        name, record = plain(parameter.name), self.known.find(parameter.type)
        if record and not (name in left or (rest and isinstance(rest[0], Mapping))):
            if not rest and not left and parameter.default:
                return ""
            # A struct of options gathers the arguments that are spread out in Python.
            own = {*_names(record.fields), *(n for s in record.constructors for n in _names(s))}
            named = {key: left.pop(key) for key in own & left.keys()}
            positional, rest[:] = list(rest), []
            return self._call(record, positional, named, sets_fields=True)
        if rest or name in left:
            value = rest.pop(0) if rest else left.pop(name)
        elif parameter.default:
            return ""
        elif (value := self.kept(name)) is UNKNOWN:
            return None
        if record and isinstance(value, Mapping):
            return self._call(record, [], {plain(k): v for k, v in value.items()}, sets_fields=True)
        return self._all([value])

    def _all(self, values: list[Any]) -> str:
        given = "::torchparity::Given<::torchparity::Value::{}>{{{}}}"
        return ", ".join(
            "{}"
            if value is None
            else given.format(_KINDS.get(type(value), "kReal"), self._slot(value))
            for value in values
        )

    def _slot(self, value: Any) -> str:
        self.values.append(value)
        return f"given.at({len(self.values) - 1})"


def _names(variables: Sequence[Variable]) -> set[str]:
    return {plain(variable.name) for variable in variables}
