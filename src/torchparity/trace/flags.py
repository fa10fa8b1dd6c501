"""Values that cannot be made symbolic, since Python tests them with `is`: dtypes, devices and
the training flag.

The model gets the real value and the graph a guard. The exception is a value that the bytecode
hands straight to a torch function, as in `F.dropout(x, p, self.training)`: nothing can have
branched on that one, so the graph reads it anew on each call.
"""

import dis
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

from torchparity.trace.tape import Op

_LOADS = ("LOAD_FAST", "LOAD_CONST", "LOAD_SMALL_INT", "LOAD_GLOBAL", "LOAD_DEREF")
_PREPARATIONS = ("KW_NAMES", "PRECALL", "EXTENDED_ARG")


@dataclass(frozen=True)
class _Reading:
    frame: FrameType
    span: range
    """The offsets up to the end of the call that it is an argument of."""
    value: Any
    op: Op
    guard: Op


class Flags:
    def __init__(self) -> None:
        self.pending: list[_Reading] = []

    def read(self, frame: FrameType, op: Op, value: Any, guard: Callable[[bool], Op]) -> None:
        """`guard(shared)` adds the guard. One that may be taken back cannot be shared."""
        op.value = value
        span = _span(frame.f_code, frame.f_lasti)
        made = guard(not span)
        if span:
            self.pending.append(_Reading(frame, span, value, op, made))

    def pass_on(self, frame: Any, func: Any, args: list[Any], kwargs: dict[str, Any]) -> None:
        """Put ops for the pending values in the arguments of a call that `frame` announced."""
        own = getattr(func, "__code__", None)
        while frame.f_code is own or frame.f_code.co_name == "handle_torch_function":
            frame = frame.f_back
        for reading in reversed(self.pending):
            if reading.frame is frame and frame.f_lasti in reading.span:
                slots: list[tuple[Any, Any]] = [(args, i) for i in range(len(args))]
                slots += [(kwargs, name) for name in kwargs]
                slots = [(part, key) for part, key in slots if part[key] is reading.value]
                named = [(part, key) for part, key in slots if key in ("training", "train")]
                if len(slots := named or slots) == 1:
                    slots[0][0][slots[0][1]] = reading.op
                    reading.guard.kept = False
        self.pending.clear()


@lru_cache(maxsize=4096)
def _span(code: CodeType, offset: int) -> range:
    following = (i for i in dis.get_instructions(code) if i.offset > offset)
    above = 0  # values on the stack above the one that was read
    for instruction in following:
        name = instruction.opname
        if name in ("CALL", "CALL_KW"):
            is_argument = (instruction.arg or 0) + (name == "CALL_KW") > above
            return range(offset, next(following).offset if is_argument else offset)
        if name.startswith(_LOADS):
            above += name.count("LOAD")
        elif name not in _PREPARATIONS and not (name == "LOAD_ATTR" and above):
            break
    return range(0)
