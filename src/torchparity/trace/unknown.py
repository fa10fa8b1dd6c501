"""What the model is handed for an argument that has no example. Calls on it are only recorded."""

import dis
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import torch

from torchparity._torch.fx import no_modes
from torchparity.core.sites import is_users
from torchparity.trace import guards, symbols
from torchparity.trace.tape import GIVE_EXAMPLES, Op, Tape

_NUMBERS = {"dim", "ndim", "ndimension", "numel", "nelement", "item", "element_size", "len"}


class Unknown(torch.Tensor):
    """A tensor, or whatever else a call on one returns."""

    tape: Tape
    op: Op
    is_size: bool

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # `isinstance` asks only after a mismatch, as in `isinstance(output, tuple)`.
        caller = sys._getframe(1).f_code
        if "isinstance" in caller.co_names and is_users(caller.co_filename):
            self.tape.guard(guards.guard_tensor, self.op, "a value without an example")
        return Unknown

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return result_of(self.tape, self.tape.call(getattr, self.op, name), name)

    # The fields of what `max` and `sort` return. As methods they are for sparse tensors.
    values = property(lambda self: self.__getattr__("values"))
    indices = property(lambda self: self.__getattr__("indices"))

    def __iter__(self) -> Iterator[Any]:
        frame = sys._getframe(1)
        running = [i for i in dis.get_instructions(frame.f_code) if i.offset <= frame.f_lasti][-1]
        if running.opname != "UNPACK_SEQUENCE":
            self.refuse()
        self.tape.guard(guards.guard_length, self.op, running.argval)
        return iter([self[index] for index in range(running.argval)])

    def refuse(self, *_: Any) -> NoReturn:
        self.tape.refuse("Python needs a shape or value that is not known", GIVE_EXAMPLES)

    __bool__ = __len__ = __int__ = __float__ = __contains__ = refuse

    def __index__(self) -> NoReturn:
        # Torch's argument parser tries this on every tensor in a list of sizes, and goes on.
        raise TypeError("Python needs the value of an argument that has no example")

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return "unknown"


def result_of(tape: Tape, op: Op, name: str, args: tuple[Any, ...] = ()) -> Any:
    """The stand-in for what the call `name(*args)` returns."""
    of_size = bool(args) and type(args[0]) is Unknown and args[0].is_size
    picks = name == "getitem" and of_size and not isinstance(args[1], slice)
    if picks or name in _NUMBERS or (name == "size" and len(op.args) + len(op.kwargs) > 1):
        return symbols.number(tape, op, None)
    with no_modes():
        made = Unknown()
    made.tape, made.op, made.is_size = tape, op, of_size or name in ("size", "shape")
    return made


def _through_modes(function: Callable[..., Any], reflected: bool) -> Callable[..., Any]:
    def method(self: Unknown, other: Any) -> Any:
        args = (other, self) if reflected else (self, other)
        return torch.overrides.handle_torch_function(function, (self,), *args)

    return method


# Tensor's own operators would reject what suits a size or a dtype, as in `x.shape[:2] + (4,)`.
for _name in symbols.BINARY:
    setattr(Unknown, f"__{_name}__", _through_modes(getattr(operator, f"__{_name}__"), False))
    setattr(Unknown, f"__r{_name}__", _through_modes(getattr(operator, f"__{_name}__"), True))
for _name in ("eq", "ne", "getitem"):
    setattr(Unknown, f"__{_name}__", _through_modes(getattr(operator, _name), False))
