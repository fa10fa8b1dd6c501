"""Between the model's values and the tape: which op each tensor is, and what a result becomes."""

import enum
import functools
import operator
import re
import types
from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from torchparity._torch.fx import is_transformed, no_modes
from torchparity.core import copying, nest
from torchparity.meta import MetaTensor
from torchparity.trace import guards
from torchparity.trace.spelling import LITERALS
from torchparity.trace.standins import StandIns
from torchparity.trace.symbols import Number, number
from torchparity.trace.tape import AS_LEAF, Op, Tape
from torchparity.trace.unknown import Unknown

OPAQUE = (type, enum.Enum, types.ModuleType, types.FunctionType, types.BuiltinFunctionType)
_OPEN_IT = "Trace the module that makes it with register_non_leaf_module, or keep its caller whole"


class Bindings:
    def __init__(self, tape: Tape, stand_ins: StandIns, taken: set[str]) -> None:
        self.tape, self._stand_ins, self._taken = tape, stand_ins, taken
        self.bound: dict[int, Op] = {}
        """By the id of the value, which the op keeps alive."""
        self.paths: dict[int, str] = {}
        """The attribute that holds a tensor, module or constant, by id."""
        self.constants: dict[str, Any] = {}
        self.whole: set[str] = set()
        """The paths of the modules that are passed as arguments."""
        self.made_unseen: set[int] = set()
        """The addresses of the real memory that traced calls have used."""
        self.saw_unknown = self.saw_symbols = False
        """Since they were last reset. Without symbols, `plain` has nothing to do."""
        self.generators: list[torch.Generator] = []
        self.dirty: list[torch.Tensor] = []
        """The arguments that the running `autograd.Function` has written to."""
        self._held: list[Any] = []

    def place(self, value: Any, path: str) -> None:
        self._held.append(value)
        self.paths[id(value)] = path

    def bind(self, value: Any, op: Op) -> None:
        op.value = value
        self.bound[id(value)] = op

    def constant(self, value: Any, hint: str = "") -> Op:
        """It becomes an attribute of the graph module."""
        if id(value) not in self.paths:
            hint = hint or getattr(value, "__name__", type(value).__name__.lower())
            name = stem = "_" + re.sub(r"\W", "", hint, flags=re.ASCII).strip("_")
            while name in self._taken:
                name = f"{stem}_{len(self._taken)}{'_' * (name != stem)}"
            self._taken.add(name)
            original = self._stand_ins.original(value)
            self.constants[name] = value if original is None else original
            self.place(value, name)
        return self.tape.pure("get_attr", self.paths[id(value)])

    def snapshot(self, tensor: torch.Tensor) -> torch.Tensor:
        """A copy that the graph module can keep."""
        if isinstance(tensor, MetaTensor) or tensor.requires_grad:
            return tensor
        with no_modes():
            return tensor.clone()

    def encode(self, value: Any) -> Any:
        """`value` as the argument of an op."""
        kind = type(value)
        if kind in LITERALS:
            return value
        if (op := self.bound.get(id(value))) is not None:
            self.saw_symbols |= kind is torch.Size
            return op
        if kind is tuple or kind is list:
            return kind([self.encode(part) for part in value])
        if isinstance(value, Number):
            self.saw_symbols = True
            self.saw_unknown |= value.op.value is None
            return value.op
        if kind is Unknown:
            self.saw_unknown = True
            return value.op
        if isinstance(value, torch.Tensor):
            return self._tensor(value)
        if kind is slice:
            return slice(*self.encode((value.start, value.stop, value.step)))
        if kind is dict and all(type(key) in LITERALS for key in value):
            return {key: self.encode(part) for key, part in value.items()}
        return self._object(value)

    def _tensor(self, tensor: torch.Tensor) -> Op:
        if id(tensor) in self.paths or self._stand_ins.original(tensor) is not None:
            op = self.constant(tensor, "constant")
            op.value = tensor
            return op
        if is_transformed(tensor):
            self.tape.refuse("a torch.func transform such as vmap is running", AS_LEAF)
        if isinstance(tensor, MetaTensor) or self._may_be_computed(tensor):
            self.tape.refuse("this tensor was computed where the tracer cannot see", _OPEN_IT)
        self.saw_symbols = True  # a global, which only its stand-in may be computed with
        return self.encode(self._stand_ins.copy(tensor))

    def _may_be_computed(self, tensor: torch.Tensor) -> bool:
        if self._stand_ins.real:
            return address(tensor) in self.made_unseen
        # Whose memory a tensor has borrowed, as through DLPack, shows only in a run with data.
        return bool(address(tensor)) and not tensor.untyped_storage().resizable()

    def _object(self, value: Any) -> Any:
        tape, kind = self.tape, type(value)
        if isinstance(value, np.generic):
            return value.item()
        if kind is torch.ScriptObject:
            return self.constant(value, "packed")
        if isinstance(value, np.ndarray):  # a tensor made from it may share its memory
            return tape.add("call_method", "copy", (self.constant(value, "array"),))
        if kind is torch.Size:
            return tape.pure("call_function", torch.Size, self.encode(tuple(value)))
        if isinstance(value, tuple):
            parts = self.encode(tuple(value))
            args = parts if hasattr(kind, "_make") else (parts,)
            return tape.add("call_method", "__call__", (self.constant(kind), *args))
        if isinstance(value, nn.Module) and (path := self.paths.get(id(value))) is not None:
            if not path:
                tape.refuse("the model passes itself to a call that is kept whole", AS_LEAF)
            self.whole.add(path)
        elif isinstance(value, types.MethodType) and not isinstance(value.__self__, type):
            return tape.call(getattr, self.encode(value.__self__), value.__name__)
        elif kind is functools.partial:
            func, args, keywords = self.encode((value.func, value.args, value.keywords))
            return tape.add("call_function", functools.partial, (func, *args), keywords)
        elif kind is torch.Generator:
            self.generators.append(value)
        elif self._stand_ins.original(value) is None:
            if not isinstance(value, (*OPAQUE, nn.Module)) and _is_made_of_parts(value):
                return self._built(value)
            if self._holds_trace(value):
                name = getattr(value, "__name__", kind.__name__)
                tape.refuse(f"{name} holds values of this one call, and cannot be rebuilt", AS_LEAF)
        elif any(id(t) in self.bound for t in nest.tensors(value).values()):
            return self._built(value)
        return self.constant(value)

    def _holds_trace(self, holder: Any) -> bool:
        cells = [cell.cell_contents for cell in getattr(holder, "__closure__", None) or ()]
        inside = (leaf for _, leaf in nest.leaves([holder, cells]))
        return any(
            isinstance(value, Number | Unknown) or self.knows(value)
            for value in (*copying.captured(holder).values(), *inside)
            if isinstance(value, Number | torch.Tensor | nn.Module) and value is not holder
        )

    def _built(self, value: Any) -> Op:
        """A new object on each call, as the model made one."""
        kind = type(value)
        if isinstance(value, list | set | frozenset | deque):
            limit = (value.maxlen,) if isinstance(value, deque) else ()
            args = self.encode((kind, list(value), *limit))
            return self.tape.add("call_method", "__call__", args)
        items = (self.encode(dict(value.items())),) if isinstance(value, dict) else ()
        if items and type(items[0]) is not dict:
            self.tape.refuse("a dictionary has keys that are not plain values", AS_LEAF)
        factory = {"default_factory": value.default_factory} if kind is defaultdict else {}
        attributes = self.encode(_attributes(value) | factory)
        return self.tape.call(guards.build, self.constant(kind), attributes, *items)

    def plain(self, value: Any) -> Any:
        """`value` as torch can compute with it."""
        kind = type(value)
        if isinstance(value, Number):
            return value.value
        if kind in (tuple, list, torch.Size):
            return kind([self.plain(part) for part in value])
        if kind is dict:
            return {key: self.plain(part) for key, part in value.items()}
        if kind is slice:
            return slice(*self.plain((value.start, value.stop, value.step)))
        if isinstance(value, torch.Tensor) and not self.knows(value):
            return self._stand_ins.copy(value)
        return value

    def knows(self, value: Any) -> bool:
        return id(value) in self.bound or id(value) in self.paths

    def result(self, op: Op, value: Any, in_place: bool = False, above: Any = ()) -> Any:
        """What the model gets for `value`, which `op` gave. Python sees nothing unguarded."""
        tape, kind = self.tape, type(value)
        if isinstance(value, torch.Tensor):
            # In another call `dropout(x)` or `x.float()` may not be `x`, so it cannot be here.
            if self.knows(value) and not (in_place or any(value is t for t in self.dirty)):
                value = _alias(value)
            self.bind(value, op)
        elif kind in LITERALS and value is not None:
            return number(tape, op, value)
        elif value is None or isinstance(value, (*OPAQUE, np.generic)):
            tape.guard(guards.guard, op, "is", self.encode(value))
        elif isinstance(value, tuple | list):
            if not hasattr(kind, "n_fields"):  # as `sort` returns
                tape.guard(guards.guard_length, op, len(value))
            parts = [
                self._part(op, operator.getitem, i, p, in_place, above) for i, p in enumerate(value)
            ]
            return nest.rebuilt(value, parts)
        elif id(value) not in above and not isinstance(value, nn.Module):
            self._contents(op, value, (*above, id(value)))
        return value

    def _part(self, op: Op, read: Any, key: Any, part: Any, in_place: bool, above: Any) -> Any:
        picked = self.tape.call(read, op, key)
        picked.kept = False
        return self.result(picked, part, in_place, above)

    def _contents(self, op: Op, value: Any, above: tuple[int, ...]) -> None:
        if isinstance(value, dict):
            self.tape.guard(guards.guard_length, op, len(value))
            for key, part in list(value.items()):
                made = self._part(op, operator.getitem, self.encode(key), part, False, above)
                dict.__setitem__(value, key, made)
                if vars(value).get(key) is part if hasattr(value, "__dict__") else False:
                    vars(value)[key] = made  # the outputs of transformers hold each part twice
        elif _is_made_of_parts(value) and self._stand_ins.original(value) is None:
            for name, part in _attributes(value).items():
                object.__setattr__(value, name, self._part(op, getattr, name, part, False, above))
        else:
            self.bind(value, op)


def address(tensor: torch.Tensor) -> int | None:
    plain = type(tensor) in (torch.Tensor, nn.Parameter) and tensor.layout == torch.strided
    return (plain and tensor.untyped_storage().data_ptr()) or None


def _alias(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.layout != torch.strided or tensor.is_nested:
        return tensor.clone()
    with torch.enable_grad():
        return torch.ops.aten.alias.default(tensor)


def _attributes(value: Any) -> dict[str, Any]:
    slots = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
    slotted = {n: getattr(value, n) for n in slots if not n.startswith("__") and hasattr(value, n)}
    return slotted | getattr(value, "__dict__", {})


def _is_made_of_parts(value: Any) -> bool:
    """Whether its attributes and items are all there is to it."""
    if isinstance(value, dict | list | set | frozenset | deque | types.SimpleNamespace):
        return True
    plain = type(value).__new__ is object.__new__ and not callable(value)
    return plain and (isinstance(value, Mapping) or bool(_attributes(value)))
