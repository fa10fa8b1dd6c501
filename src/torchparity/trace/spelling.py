"""Values and calls as Python source. Whatever text a user chose goes through `repr`."""

import builtins
import keyword
import math
import operator
import re
import sys
from collections.abc import Collection
from typing import Any

import torch
from torch import fx, nn

from torchparity._torch.fx import OPERATORS

LITERALS = frozenset(
    {type(None), type(...), bool, int, float, complex, str, bytes}
    | {torch.dtype, torch.device, torch.layout, torch.memory_format, torch.qscheme}
)
_INFIX = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"}
_INFIX |= {"pow": "**", "matmul": "@", "lshift": "<<", "rshift": ">>", "and_": "&", "or_": "|"}
_INFIX |= {"xor": "^", "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_FORMS: dict[Any, str] = {getattr(operator, n): f"{{}} {sign} {{}}" for n, sign in _INFIX.items()}
_FORMS |= {operator.neg: "-{}", operator.pos: "+{}", operator.invert: "~{}"}
_HOMES = ("torch", "torch.nn.functional", "torch.linalg", "torch.special", "torch.fft")
_TAKEN = {*dir(fx.GraphModule), "meta", "shape_env"} - {*dir(nn.Module)}
"""Names at which a `GraphModule` hides a submodule or parameter."""


def is_name(text: str) -> bool:
    return text.isascii() and text.isidentifier() and not keyword.iskeyword(text)


def home(value: Any) -> tuple[str, str] | None:
    """The module that a function or class can be imported from, and its name there."""
    if not callable(value):
        return None
    if isinstance(value, OPERATORS):
        return "torch", f"ops.{value}"
    name, module = getattr(value, "__name__", ""), getattr(value, "__module__", None) or "torch"
    homes = (*_HOMES, module) if module.partition(".")[0] == "torch" else (module,)
    for place in homes:
        for spelt in (name, name.removeprefix(place.rpartition(".")[2] + "_")):
            if is_name(spelt) and getattr(sys.modules.get(place), spelt, None) is value:
                return place, spelt
    return None


class Speller:
    """Collects the globals that its source needs, under names other than `taken`."""

    def __init__(self, taken: Collection[str]) -> None:
        self.globals: dict[str, Any] = {}
        self._taken = {*taken, "self", "forward"}
        self._names: dict[int, str] = {}

    def fresh(self, hint: str) -> str:
        name = re.sub(r"\W", "_", hint, flags=re.ASCII)
        name = name if is_name(name) else f"_{name}"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def named(self, value: Any) -> str:
        if id(value) not in self._names:
            module, name = home(value) or ("", "")
            if module.partition(".")[0] == "torch" and module != "torch.utils.checkpoint":
                self._names[id(value)] = f"{self.named(torch)}{module[5:]}.{name}"
            else:
                hint = getattr(value, "__name__", type(value).__name__.lower())
                hides = getattr(builtins, hint, value) is not value
                self._names[id(value)] = self.fresh(hint + "_" * hides)
                self.globals[self._names[id(value)]] = value
        return self._names[id(value)]

    def value(self, value: Any) -> str:
        kind = type(value)
        if kind is fx.Node:
            return value.name
        if kind in (int, bool, str, bytes) or value is None:
            return repr(value)
        if kind is float:
            return repr(value) if math.isfinite(value) else f"{self.named(float)}('{value}')"
        if kind is complex:
            return self.call(self.named(complex), (value.real, value.imag), {})
        if value is ...:
            return "..."
        if kind is torch.device:
            return f"{self.named(torch)}.device('{value}')"
        if kind in LITERALS:
            return self.named(torch) + repr(value).removeprefix("torch")
        if kind is slice:
            return self.call(self.named(slice), (value.start, value.stop, value.step), {})
        if isinstance(value, list):
            return f"[{', '.join(map(self.value, value))}]"
        if isinstance(value, dict):
            pairs = (f"{self.value(key)}: {self.value(part)}" for key, part in value.items())
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, tuple):
            if hasattr(value, "_fields"):
                return self.call(self.named(kind), value, {})
            return f"({', '.join(map(self.value, value))}{',' * (len(value) == 1)})"
        return self.named(value)

    def call(self, callee: str, args: Any, kwargs: Any) -> str:
        parts = [self.value(arg) for arg in args]
        for name, value in kwargs.items():
            given = self.value(value)
            parts.append(f"{name}={given}" if is_name(name) else f"**{{{name!r}: {given}}}")
        return f"{callee}({', '.join(parts)})"

    def attribute(self, owner: str, name: str) -> str:
        return f"{owner}.{name}" if is_name(name) else f"{self.named(getattr)}({owner}, {name!r})"

    def expression(self, node: fx.Node) -> str:
        target, args, kwargs = node.target, node.args, node.kwargs
        if isinstance(target, str):
            if node.op == "call_method":
                return self.call(self.attribute(self._operand(args[0]), target), args[1:], kwargs)
            held = self._path(target)
            return held if node.op == "get_attr" else self.call(held, args, kwargs)
        if target in _FORMS:
            return _FORMS[target].format(*map(self._operand, args))
        if target is operator.getitem:
            return self.subscript(*args)
        if target is getattr and len(args) == 2 and isinstance(args[1], str):
            return self.attribute(self._operand(args[0]), args[1])
        return self.call(self.named(target), args, kwargs)

    def subscript(self, owner: Any, index: Any) -> str:
        several = type(index) is tuple and index
        parts = [self._index(part) for part in (index if several else (index,))]
        comma = "," if several and len(parts) == 1 else ""
        return f"{self._operand(owner)}[{', '.join(parts)}{comma}]"

    def _index(self, part: Any) -> str:
        if type(part) is not slice:
            return self.value(part)
        ends = (
            "" if end is None else self.value(end) for end in (part.start, part.stop, part.step)
        )
        return ":".join(ends).removesuffix(":")

    def _operand(self, value: Any) -> str:
        text = self.value(value)
        return f"({text})" if text.startswith("-") else text

    def _path(self, path: str) -> str:
        first, *rest = path.split(".")
        text = self.attribute("self", first)
        if first in _TAKEN:
            text = f"{self.named(nn.Module)}.__getattr__(self, {first!r})"
        for name in rest:
            text = self.attribute(text, name)
        return text
