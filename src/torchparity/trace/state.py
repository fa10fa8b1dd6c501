"""The attributes that `forward` assigns, and the tree of modules that the graph module gets."""

import operator
from collections import deque
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch import nn

from torchparity._torch.modules import MODULE_FIELDS
from torchparity.trace import registry
from torchparity.trace.bindings import OPAQUE, Bindings
from torchparity.trace.spelling import LITERALS
from torchparity.trace.symbols import Number, number
from torchparity.trace.tape import Op

Place = tuple[str, str]
"""The path of a module, and the name of an attribute."""
CALL_FIRST = (
    "Call the model once before tracing it, or keep that module whole (register_leaf_module)"
)
_DEPTH = 4
_DATA = (torch.Tensor, torch.ScriptObject)
"""What the graph reads from an attribute on each call."""
_ABSENT = object()


class State:
    """`counters` are the numbers that change on every call, which the graph then keeps itself."""

    def __init__(
        self, root: nn.Module, values: Bindings, split: bool, counters: Collection[Place]
    ) -> None:
        self._values, self._tape, self._counters = values, values.tape, counters
        self.modules = dict(root.named_modules())
        self.leaves = {p for p, m in self.modules.items() if p and registry.is_leaf(m, split)}
        self._seen = {path: _held(module) for path, module in self.modules.items()}
        self._first = dict(self._seen)
        self._root_counters = {name: self._seen[""][name] for path, name in counters if not path}
        self._stored: set[Place] = set()
        self.changes: dict[Place, tuple[Any, Any]] = {}
        """The old and new value of each attribute whose change the graph does not reproduce."""
        for path, module in self.modules.items():
            values.place(module, path)

    def begin_call(self) -> None:
        """Whatever is in a tensor attribute now is read from there."""
        self.changes = {}
        for path in reversed(self.modules):  # the first name of a tied tensor wins
            for name, value in self._first[path].items():
                if isinstance(value, _DATA):
                    self._register(path, name)
        for path, name in self._counters:
            if path:
                read = self._tape.pure("get_attr", _joined(path, name))
            else:
                counters = self._values.constant(self._root_counters, "counters")
                read = self._tape.pure("call_function", operator.getitem, counters, name)
            value = number(self._tape, read, self._values.plain(self._seen[path][name]))
            vars(self.modules[path])[name] = value
            self._seen[path] = _held(self.modules[path])

    def _register(self, path: str, name: str) -> None:
        if isinstance(tensor := self._seen[path].get(name), _DATA):
            self._values.bound.pop(id(tensor), None)
            self._values.place(tensor, _joined(path, name))

    def within(self, module: nn.Module) -> list[str]:
        return [self._values.paths.get(id(inner), "") for inner in module.modules()]

    def store_changes(self, paths: Collection[str]) -> None:
        """Record the assignments that were made to these modules since the last time."""
        stores = []
        for path in paths:
            before, now = self._seen[path], _held(self.modules[path])
            if len(before) == len(now) and all(map(operator.is_, before.values(), now.values())):
                continue
            for name, value in now.items():
                if (old := before.get(name, _ABSENT)) is not value and self._note(
                    path, name, old, value
                ):
                    self._pin(old)
                    stores.append((path, name, self._values.encode(value)))
                    if isinstance(value, Number) and self._is_shared(path):
                        vars(self.modules[path])[name] = value.value
            self._seen[path] = _held(self.modules[path])
        for store in stores:  # after all the readings, since two attributes may trade values
            self.store(*store)

    def _note(self, path: str, name: str, old: Any, new: Any) -> bool:
        """Whether the graph is to make this assignment."""
        if isinstance(new, nn.Module | nn.Parameter) and not self._values.knows(new):
            self._tape.refuse(f"forward creates {_joined(path, name)}", CALL_FIRST)
        is_data = isinstance(new, _DATA if path else torch.Tensor)  # the root stores in its buffers
        counts = (path, name) in self._counters
        if not (counts or (is_data and isinstance(old, _DATA))):
            old, new = (v.op.value if isinstance(v, Number) else v for v in (old, new))
            if not _same(old, new):
                self.changes[path, name] = old, new
        return is_data or counts or self._is_shared(path)

    def _pin(self, value: Any) -> None:
        """Read an attribute before it is replaced, in case the model still holds the old tensor."""
        if isinstance(value, _DATA) and id(value) not in self._values.bound:
            self._values.bind(value, self._values.encode(value))

    def store(self, path: str, name: str, value: Any) -> Op:
        tape = self._tape
        self._stored.add((path, name))
        if name in self.modules[path]._parameters:  # where `functional_call` puts any tensor
            fields = tape.pure("get_attr", _joined(path, "_parameters"))
            op = tape.call(operator.setitem, fields, name, value)
        elif path:
            op = tape.call(setattr, tape.pure("get_attr", path), name, value)
        elif name in self._root_counters:
            counters = self._values.constant(self._root_counters, "counters")
            op = tape.call(operator.setitem, counters, name, value)
        else:  # a graph cannot name its own module
            op = tape.call(operator.setitem, tape.pure("get_attr", "_buffers"), name, value)
        tape.forget()
        return op

    def before_foreign_code(self, paths: list[str]) -> None:
        for path in paths:
            for value in self._seen[path].values():
                self._pin(value)

    def after_foreign_code(self, paths: list[str]) -> None:
        """What a leaf does to itself, it will do again when the graph calls it."""
        for path in paths:
            before, self._seen[path] = self._seen[path], _held(self.modules[path])
            for name, value in self._seen[path].items():
                if value is not before.get(name) and not self._values.knows(value):
                    self._register(path, name)
                    self._tape.forget()

    def _is_shared(self, path: str) -> bool:
        while path and path not in self.leaves and path not in self._values.whole:
            path = path.rpartition(".")[0]
        return bool(path)

    def containers(self) -> dict[str, Any]:
        """The lists, dictionaries and other objects that traced modules hold."""
        return {
            _joined(path, name): value
            for path, held in self._seen.items()
            if path not in self.leaves
            for name, value in held.items()
            if type(value) not in LITERALS and not isinstance(value, (Number, nn.Module, *_DATA))
        }

    def skeleton(self, root: nn.Module, read: set[str]) -> nn.Module:
        """The caller's leaves, parameters and buffers in plain containers, with the attributes
        that are `read`."""
        made: dict[int, nn.Module] = {}
        originals = dict(root.named_modules())
        for path, module in originals.items():
            made[id(module)] = module if self._is_shared(path) else nn.Module()
        for module in originals.values():
            if (holder := made[id(module)]) is not module:
                holder.training = module.training
                holder._parameters.update(module._parameters)
                holder._buffers.update(module._buffers)
                holder._non_persistent_buffers_set.update(module._non_persistent_buffers_set)
                holder._modules.update({n: made.get(id(m)) for n, m in module._modules.items()})
        places = {(path, name) for path, _, name in (t.rpartition(".") for t in read)}
        for path, name in sorted(places | self._stored):
            module, holder = originals[path], made[id(originals[path])]
            if name in MODULE_FIELDS or name in _fields(holder) or holder is module:
                continue
            value = (vars(module) if path else self._values.constants | vars(module)).get(name)
            is_tensor = isinstance(value, torch.Tensor)
            if is_tensor or not ((path, name) in places or (path, name) in self._counters):
                holder._buffers[name] = value if is_tensor else None  # so that it follows `.to()`
                holder._non_persistent_buffers_set.add(name)
            else:
                vars(holder)[name] = value
        return made[id(root)]


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _fields(module: nn.Module) -> dict[str, Any]:
    return {**module._parameters, **module._buffers, **module._modules}


def _held(module: nn.Module) -> dict[str, Any]:
    if isinstance(module, torch.jit.ScriptModule):  # whose fields are views that are made anew
        return dict(module.named_parameters(recurse=False)) | dict(
            module.named_buffers(recurse=False)
        )
    own = {name: value for name, value in vars(module).items() if name not in _NOT_STATE}
    return own | _fields(module)


_NOT_STATE = MODULE_FIELDS | {"_compiled_call_impl"}


def _same(old: Any, new: Any) -> bool:
    return old is new or (type(old) in LITERALS and type(old) is type(new) and old == new)


class Fingerprint:
    """Tells which of some containers and objects have been changed in place since it was taken."""

    def __init__(self, values: dict[str, Any]) -> None:
        self._values, self._before = values, _contents(values)

    def changed(self) -> list[str]:
        return [
            name
            for name, parts in _contents(self._values).items()
            if len(parts) != len(self._before[name])
            or not all(map(_same, self._before[name], parts))
        ]


def _contents(values: dict[str, Any]) -> dict[str, list[Any]]:
    seen: set[int] = set()

    def walk(value: Any, depth: int) -> Iterator[Any]:
        yield value
        if type(value) in LITERALS or depth == _DEPTH or id(value) in seen:
            return
        if isinstance(value, (*OPAQUE, Number, torch.Tensor, nn.Module)):
            return
        seen.add(id(value))
        parts = (
            value.values() if isinstance(value, dict) else getattr(value, "__dict__", {}).values()
        )
        for part in value if isinstance(value, _COLLECTIONS) else parts:
            yield from walk(part, depth + 1)

    return {name: list(walk(value, 0)) for name, value in values.items()}


_COLLECTIONS = (list, tuple, set, deque)
