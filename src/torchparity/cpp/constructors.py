"""A Python constructor beside its C++ twin: where they differ, and what C++ is given."""

import inspect
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal

import torch
from torch import nn

from torchparity.core.result import Difference
from torchparity.cpp import headers, recipes
from torchparity.cpp.declarations import Class, Variable
from torchparity.cpp.recipes import REQUIRED, Recipe
from torchparity.cpp.tokens import UNKNOWN, literal

_SPELLINGS = {"lambd": "lambda", "unflattened_size": "sizes"}
_HINTS = {"enable_nested_tensor", "mask_check"}
"""They choose a faster path to the same values, so no case depends on them."""
_KINDS = {
    bool: re.compile(r"\bbool\b"),
    int: re.compile(r"\b(u?int\d*(_t)?|long|size_t|ExpandingArray\w*|double|float)\b"),
    float: re.compile(r"\b(double|float|ExpandingArrayDouble)\b"),
    str: re.compile(r"\b(string|string_view|char)\b"),
}
"""The C++ types that can hold each type of Python's."""
_UPSAMPLED_AXES = {"linear": 1, "trilinear": 3}


@dataclass(frozen=True)
class Gap:
    """One way in which two constructors differ."""

    option: str
    what: Literal["missing", "extra", "required", "default", "type"]
    detail: str


def plain(name: str) -> str:
    """One spelling for an option or attribute in both languages."""
    return _SPELLINGS.get(name, name).strip("_")


def same(ours: Any, theirs: Any) -> bool:
    """Whether a value of Python's and one of C++'s mean the same.

    >>> same(3, [3, 3]), same("nearest-exact", "kNearestExact"), same(0.1, None)
    (True, True, False)
    """
    lists = [value for value in (ours, theirs) if isinstance(value, list | tuple)]
    if lists:
        a, b = (v if isinstance(v, list | tuple) else [v] * len(lists[0]) for v in (ours, theirs))
        return len(a) == len(b) and all(map(same, a, b)) and (bool(a) or len(lists) == 2)
    if isinstance(ours, str) and isinstance(theirs, str):
        is_enum = re.fullmatch(r"k[A-Z]\w*", theirs)
        return ours == theirs or bool(is_enum and _letters(ours) == _letters(theirs[1:]))
    if isinstance(ours, int | float) and isinstance(theirs, int | float):
        if float in (type(ours), type(theirs)):  # C++ may hold it as a float32
            return math.isclose(ours, theirs, rel_tol=2e-7) or (ours != ours and theirs != theirs)
        return ours == theirs
    return ours is theirs


def _letters(word: str) -> str:
    return re.sub(r"[\W_]", "", word).lower()


def declared(record: Class) -> list[Variable]:
    """The options of a struct. A required one has no default, and a derived one an unknown one."""
    defaults = {plain(p.name): p.default for each in record.constructors for p in each if p.default}
    required = set(map(plain, record.required))
    return [
        replace(option, default=None)
        if plain(option.name) in required
        else replace(option, default=defaults.get(plain(option.name), option.default or "?"))
        for option in record.fields
    ]


def gaps(cls: type, theirs: Sequence[Variable]) -> Iterator[Gap]:
    ours, named = recipes.parameters(cls), {plain(option.name): option for option in theirs}
    for name, parameter in ours.items():
        option, default = named.pop(plain(name), None), recipes.default(cls, name)
        if option is None:
            yield Gap(name, "missing", "C++ has no such option")
            continue
        if (option.default is None) != (default is REQUIRED):
            side = "Python" if default is REQUIRED else "C++"
            yield Gap(name, "required", f"only {side} requires it")
        elif option.default and (value := literal(option.default)) is not UNKNOWN:
            empty = option.default == "{}"  # which is zero, false or nothing
            if not same(default, value) and not (empty and not default):
                yield Gap(name, "default", f"its default is {value} in C++ and {default} in Python")
        if not _holds(option.type, parameter):
            yield Gap(name, "type", f"C++ declares it as {option.type}")
    for option in named.values():
        yield Gap(option.name, "extra", "Python has no such option")


def _holds(cpp_type: str, parameter: inspect.Parameter) -> bool:
    """A type that is none of the plain ones, such as an enum, gets the benefit of the doubt."""
    kinds = (parameter.annotation, type(parameter.default))
    kind = next((k for k in _KINDS for given in kinds[:1] if given in (k, k.__name__)), kinds[1])
    if kind not in _KINDS or not any(pattern.search(cpp_type) for pattern in _KINDS.values()):
        return True
    return bool(_KINDS[kind].search(cpp_type))


@cache
def stock_gaps(cls: type) -> tuple[Gap, ...]:
    record = headers.stock()[cls.__name__].options
    return tuple(gaps(cls, declared(record) if record else []))


def has_twin(cls: type) -> bool:
    return cls in recipes.CONTAINERS or cls.__name__ in headers.stock()


def lacking(cls: type, options: Mapping[str, Any]) -> list[Gap]:
    """The gaps that a stock module with these options runs into."""

    def matters(gap: Gap) -> bool:
        is_default = same(options.get(gap.option), recipes.default(cls, gap.option))
        return gap.what == ("required" if is_default else "missing") and gap.option not in _HINTS

    return [gap for gap in stock_gaps(cls) if gap.what != "extra" and matters(gap)]


@dataclass
class Translation:
    """From a recipe to the request that makes the runner construct it."""

    axes: Iterator[int] = field(default_factory=lambda: iter(()))
    """How many axes each Upsample resizes, since C++ wants a value for each."""
    wrong: dict[str, Difference] = field(default_factory=dict)
    culprits: list[str] = field(default_factory=list)
    notes: dict[str, None] = field(default_factory=dict)

    def of(self, value: Any, path: str = "") -> Any:
        if isinstance(value, dict):
            return {key: self.of(part, f"{path}.{key}".strip(".")) for key, part in value.items()}
        if not isinstance(value, Recipe):
            return value
        name = value.cls.__name__
        if value.cls in recipes.CONTAINERS:
            parts = value.options.items()
            inside = {k: self.of(v, path if k == "members" else f"{path}.{k}") for k, v in parts}
            return {"class": name, "options": inside}
        if not has_twin(value.cls):
            self.missing_class(name, path)
            return None
        return {"class": name, "options": self._options(value, path)}

    def missing_class(self, name: str, path: str = "") -> None:
        self._refuse(
            Difference(f"class.{name}", "missing", f"libtorch has no torch::nn::{name}"), path
        )

    def _options(self, recipe: Recipe, path: str) -> dict[str, Any]:
        """Those that have Python's default are left to C++'s own."""
        cls, name = recipe.cls, recipe.cls.__name__
        met = lacking(cls, recipe.options)
        for gap in stock_gaps(cls):
            if gap in met:
                detail = f"{gap.detail}, and here it is {recipe.options[gap.option]!r}"
                self._refuse(Difference(f"option.{name}.{gap.option}", "option", detail), path)
            else:
                self.notes[f"{name}'s {gap.option}: {gap.detail}"] = None
        record = headers.stock()[name].options
        spelled = {plain(option.name): option.name for option in record.fields} if record else {}
        given = {
            spelled[plain(option)]: self.of(value, path)
            for option, value in recipe.options.items()
            if plain(option) in spelled and not same(value, recipes.default(cls, option))
        }
        if cls is nn.Upsample:
            axes = next(self.axes, _UPSAMPLED_AXES.get(recipe.options["mode"], 2))
            sizes = [
                key for key in ("size", "scale_factor") if isinstance(given.get(key), int | float)
            ]
            given |= {key: [given[key]] * axes for key in sizes}
        return {k: v.detach() if isinstance(v, torch.Tensor) else v for k, v in given.items()}

    def _refuse(self, difference: Difference, path: str) -> None:
        self.wrong.setdefault(difference.name, difference)
        self.culprits.append(path.strip("."))
