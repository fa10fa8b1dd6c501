"""Numbers that remember how they were computed, such as the sizes of a tensor.

Arithmetic is recorded. Whatever lets the value steer Python (a comparison, `range`, `int`, a hash)
leaves a guard. They do not derive from `int`, whose value C code would read without asking, but
from `SymInt`, which every torch function and `torch.Size` accept.
"""

import math
import operator
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import torch

from torchparity.trace import guards
from torchparity.trace.tape import GIVE_EXAMPLES, Op, Tape


class Number:
    """Its value is None in a trace without examples."""

    __array_priority__ = 1  # so that `np.float64(2) * size` comes here

    def __init__(self, tape: Tape, op: Op) -> None:
        self.tape, self.op = tape, op

    @property
    def value(self) -> Any:
        if self.op.value is None:
            self.tape.refuse("Python needs a size or value that is not known", GIVE_EXAMPLES)
        return self.op.value

    def fixed(self) -> Any:
        """The value, which the graph will require from now on."""
        self.tape.guard(guards.guard, self.op, "is", self.value)
        return self.value

    @property
    def node(self) -> NoReturn:
        """Torch's way into a `SymInt`, taken by the few functions that no mode sees."""
        self.tape.needs_plain_sizes = True
        self.tape.refuse("torch reads a size where the tracer cannot follow", GIVE_EXAMPLES)

    def __bool__(self) -> bool:
        return self != 0

    def __int__(self) -> int:
        self.tape.converted(int, sys._getframe(1))
        return int(self.fixed() if type(self) is Int else apply(int, self).fixed())

    def __float__(self) -> float:
        self.tape.converted(float, sys._getframe(1))
        return float(self.fixed())

    def __hash__(self) -> int:
        return hash(self.fixed())

    def __repr__(self) -> str:
        return format(self)

    def __format__(self, spec: str) -> str:
        if self.op.value is None:
            return "unknown"
        self.tape.guard(guards.guard_text, self.op, self.value, shared=False)
        return format(self.value, spec)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self.fixed(), dtype)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.__class__, (self.fixed(),)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return apply(operator.floordiv, self, other), apply(operator.mod, self, other)

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return apply(operator.floordiv, other, self), apply(operator.mod, other, self)

    def __round__(self, *digits: Any) -> Any:
        return apply(round, self, *digits)


class Int(Number, torch.SymInt):
    __class__ = int  # type: ignore[assignment]  # for `isinstance(size, int)`

    def __index__(self) -> int:
        return self.fixed()

    def bit_length(self) -> int:
        return self.fixed().bit_length()


class Float(Number, torch.SymFloat):
    __class__ = float  # type: ignore[assignment]

    def is_integer(self) -> bool:
        return self.fixed().is_integer()


def number(tape: Tape, op: Op, value: Any) -> Any:
    """What the model gets for a number, or other literal, that `op` gives."""
    op.value = value
    kind = {int: Int, type(None): Int, float: Float}.get(type(value))
    if kind and (tape.symbolic or value is None):
        return kind(tape, op)
    tape.guard(guards.guard, op, "is", value)
    return value


def apply(function: Callable[..., Any], *operands: Any) -> Any:
    """`function(*operands)` for numbers of which at least one is symbolic."""
    tape = next(operand.tape for operand in operands if isinstance(operand, Number))
    args = [_operand(operand) for operand in operands]
    values = [arg.value if type(arg) is Op else arg for arg in args]
    value = None if None in values else function(*values)
    return number(tape, tape.pure("call_function", function, *args), value)


def _operand(value: Any) -> Any:
    if isinstance(value, Number):
        return value.op
    return value.item() if isinstance(value, np.generic) else value


def _is_scalar(value: Any) -> bool:
    return isinstance(value, int | float | complex | np.number)


def _arithmetic(function: Callable[..., Any], reflected: bool) -> Callable[..., Any]:
    def method(self: Number, other: Any) -> Any:
        if isinstance(other, np.ndarray):
            return function(other, self.fixed()) if reflected else function(self.fixed(), other)
        if not _is_scalar(other):
            return NotImplemented
        return apply(function, other, self) if reflected else apply(function, self, other)

    return method


def _comparison(relation: str) -> Callable[..., Any]:
    def method(self: Number, other: Any) -> Any:
        if not _is_scalar(other):
            return NotImplemented
        operand = _operand(other)
        value = other.value if isinstance(other, Number) else operand
        holds = guards.RELATIONS[relation](self.value, value)
        if operand is not self.op:
            shown = relation if holds else {"==": "!=", "!=": "=="}.get(relation, f"not {relation}")
            self.tape.guard(guards.guard, self.op, shown, operand)
        return holds

    return method


def _unary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self: apply(function, self)


BINARY = "add sub mul truediv floordiv mod pow lshift rshift and or xor".split()  # noqa: SIM905
for _name in BINARY:
    setattr(Number, f"__{_name}__", _arithmetic(getattr(operator, f"__{_name}__"), False))
    setattr(Number, f"__r{_name}__", _arithmetic(getattr(operator, f"__{_name}__"), True))
for _relation, _function in guards.RELATIONS.items():
    setattr(Number, f"__{_function.__name__}__", _comparison(_relation))
for _unary_function in (operator.neg, operator.pos, operator.invert, abs):
    setattr(Number, f"__{_unary_function.__name__}__", _unary(_unary_function))
for _rounding in (math.floor, math.ceil, math.trunc):
    setattr(Number, f"__{_rounding.__name__}__", _unary(_rounding))
