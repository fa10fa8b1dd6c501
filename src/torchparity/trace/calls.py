"""The node for a call that a function mode sees."""

import copy
import operator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch

_BINARY = {"add": "add", "sub": "sub", "mul": "mul", "div": "truediv", "matmul": "matmul"}
_BINARY |= {"remainder": "mod"} | {name: name for name in ("lt", "le", "gt", "ge", "eq", "ne")}
_BINARY |= {
    f"__{name}__": f"__{name}__"
    for name in ("eq", "ne", "floordiv", "and", "or", "xor", "lshift", "rshift", "getitem")
}
_OPERATORS: dict[str, tuple[Any, int]] = {
    n: (getattr(operator, op), 2) for n, op in _BINARY.items()
}
_OPERATORS |= {"neg": (operator.neg, 1), "__invert__": (operator.invert, 1)}
_OPERATORS |= {"__setitem__": (operator.setitem, 3), "__index__": (operator.index, 1)}
_OPERATORS |= {f"__{kind.__name__}__": (kind, 1) for kind in (bool, int, float, complex)}
_REFLECTED = {"__rsub__": operator.sub, "__rdiv__": operator.truediv}


@dataclass(frozen=True)
class Callee:
    func: Any
    name: str
    how: str
    """`get`, `set`, `method` or `function`."""

    def node(self, args: tuple[Any, ...], has_kwargs: bool) -> tuple[str, Any, tuple[Any, ...]]:
        """The kind, target and arguments. Operators are `operator`'s, as in torch's own graphs."""
        if self.how == "function":
            return "call_function", self.func, args
        if self.how != "method":
            access = getattr if self.how == "get" else setattr
            return "call_function", access, (args[0], self.name, *args[1:])
        if self.name == "__deepcopy__":
            return "call_function", copy.deepcopy, args[:1]
        if self.name in _REFLECTED:
            return "call_function", _REFLECTED[self.name], args[::-1]
        function, arity = _OPERATORS.get(self.name, (None, 0))
        if len(args) == arity and not has_kwargs:
            return "call_function", function, args
        return "call_method", self.name, args


@lru_cache(maxsize=4096)
def callee(func: Any) -> Callee:
    name = getattr(func, "__name__", type(func).__name__)
    if name in ("__get__", "__set__"):
        descriptor = func.__self__
        return Callee(func, getattr(descriptor, "fget", descriptor).__name__, name[2:5])
    owner = getattr(func, "__qualname__", "").partition(".")[0]
    is_method = owner in ("Tensor", "TensorBase", "MetaTensor") and hasattr(torch.Tensor, name)
    return Callee(func, name, "method" if is_method else "function")
