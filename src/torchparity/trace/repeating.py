"""Whether a graph of the first call also holds for the next, when `forward` left state behind.

A second call is traced. It must do nothing new, and whatever it takes over from the first, or
leaves out, must be a cache: something that the graph may as well compute on every call.
"""

import operator
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn

from torchparity._torch.autograd import version
from torchparity.trace import guards
from torchparity.trace.bindings import Bindings
from torchparity.trace.module import draws, writes
from torchparity.trace.tape import Op, mapped

_READINGS = {"size", "numel", getattr}
_SNAPSHOTS = {"detach", "clone", torch.detach, torch.clone}


class FirstCall:
    def __init__(self, values: Bindings) -> None:
        self._values, self._tape = values, values.tape
        self._ops = list(self._tape.ops)
        self._versions = {op: _version(op) for op in self._ops}
        self._keys: dict[Op, int] = {}
        self._numbers: dict[str, int] = {}

    def repeats(self) -> bool:
        """Compare with the ops since, and remove those. The sizes behind a cache get guards."""
        second = self._tape.ops[len(self._ops) :]
        del self._tape.ops[len(self._ops) :]
        self._tape.forget()
        for op in (*self._ops, *second):
            self._keys[op] = self._key(op)
        before, after = ({self._keys[op] for op in _work(ops)} for ops in (self._ops, second))
        carried = {used for op in second for used in op.inputs() if used in self._versions}
        left_out = [op for op in _work(self._ops) if self._keys[op] not in after]
        if not after <= before or any(_version(op) != self._versions[op] for op in carried):
            return False
        if any(_changes_state(op) for op in left_out):
            return False
        return self._is_cache([*carried, *left_out])

    def _key(self, op: Op) -> int:
        target = op.target
        if op.kind == "get_attr" and target in self._values.constants:
            target = type(self._values.constants[target])  # each call may make its own
        arguments = mapped((op.args, op.kwargs), lambda used: [self._keys[used]])
        return self._numbers.setdefault(repr((op.kind, target, arguments)), len(self._numbers))

    def _is_cache(self, ops: list[Op]) -> bool:
        sources = list(ancestors(ops, stop=_is_reading))
        if any(op.kind in ("placeholder", "call_module") or draws(op.target) for op in sources):
            return False
        weights = any(isinstance(op.value, nn.Parameter) for op in sources)
        if weights and any(op.target in _SNAPSHOTS or op.args[1:] == ("data",) for op in sources):
            return False  # a copy of the weights, which training will leave behind
        for op in filter(_is_reading, sources):
            value = self._values.plain(op.value)
            value = tuple(value) if isinstance(value, torch.Size) else value
            self._tape.guard(guards.guard, op, "is", value)
        return True


def ancestors(ops: Iterable[Op], stop: Any = lambda _: False) -> Iterator[Op]:
    """The ops themselves, and all that they were computed from."""
    pending, seen = list(ops), set()
    while pending:
        if (op := pending.pop()) not in seen:
            seen.add(op)
            yield op
            pending.extend(() if stop(op) else op.inputs())


def _work(ops: list[Op]) -> list[Op]:
    return [op for op in ops if op.kept and op.target not in guards.GUARDS]


def _is_reading(op: Op) -> bool:
    return op.target in _READINGS and not isinstance(op.value, torch.Tensor)


def _version(op: Op) -> int:
    return version(op.value) if isinstance(op.value, torch.Tensor) else 0


def _changes_state(op: Op) -> bool:
    if op.target in (setattr, operator.setitem) and not isinstance(op.args[0].value, torch.Tensor):
        return False  # it stores the cache
    if op.target not in (setattr, operator.setitem) and not writes(op.target, op.kwargs):
        return False
    while op.args and type(op.args[0]) is Op:
        op = op.args[0]
    return op.kind == "get_attr"
