"""Tensors that a model's code keeps outside the model, as in a global cache of masks.

Eager runs first and fills such a cache with float32 tensors on the CPU. A target of another
precision or device must find it as a process of its own would.
"""

import inspect
import types
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from torchparity.core import copying

_ABSENT = object()
Store = dict[Any, Any] | type
Entries = dict[tuple[int, Any], Any]
"""By the number of a store and a key in it."""


class Stores:
    """The globals and class attributes of a module's code, and their dictionaries, as of now."""

    def __init__(self, module: nn.Module) -> None:
        self._stores = list(_stores(module))
        self._first = [dict(_contents(store)) for store in self._stores]

    def take_back(self) -> Entries:
        """Remove the tensors that were stored since, and return them."""
        taken = {
            (number, key): value
            for number, (store, first) in enumerate(zip(self._stores, self._first, strict=True))
            for key, value in list(_contents(store).items())
            if value is not first.get(key, _ABSENT) and _holds_tensors(value)
        }
        self._put({(n, key): self._first[n].get(key, _ABSENT) for n, key in taken})
        return taken

    def private(self) -> Callable[[], AbstractContextManager[None]]:
        """A context, to be entered any number of times, that shows only what was stored in it."""
        own: Entries = {}

        @contextmanager
        def entered() -> Iterator[None]:
            nonlocal own
            others = self.take_back()
            self._put(own)
            try:
                yield
            finally:
                own = self.take_back()
                self._put(others)

        return entered

    def _put(self, entries: Entries) -> None:
        for (number, key), value in entries.items():
            _set(self._stores[number], key, value)


@contextmanager
def swapped(root: nn.Module, swap: Callable[[Any], Any]) -> Iterator[None]:
    """Meanwhile `swap(value)` stands for each attribute and global that the module's code has."""
    with ExitStack() as stack:
        for store in [*_stores(root), *map(vars, root.modules())]:
            for key, value in list(_contents(store).items()):
                if (other := swap(value)) is not value:
                    stack.callback(_set, store, key, value)
                    _set(store, key, other)
        yield


def _set(store: Store, key: Any, value: Any) -> None:
    if isinstance(store, type):
        delattr(store, key) if value is _ABSENT else setattr(store, key, value)
    elif value is _ABSENT:
        del store[key]
    else:
        store[key] = value


def _holds_tensors(value: Any) -> bool:
    parts = value.values() if type(value) is dict else value
    return any(map(torch.is_tensor, parts if type(value) in (dict, list, tuple) else [value]))


def _contents(store: Store) -> Mapping[Any, Any]:
    return vars(store) if isinstance(store, type) else store


def _stores(root: nn.Module) -> Iterator[Store]:
    pending: list[Any] = [*{cls: None for m in root.modules() for cls in type(m).__mro__[:-1]}]
    pending += [vars(root).get("function")]  # of a plain function's wrapper
    seen: set[int] = set()
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if type(value) in (dict, OrderedDict, defaultdict):
            yield value
        elif isinstance(value, type) and issubclass(value, nn.Module) and _is_users(value):
            yield value
            pending += vars(value).values()
        elif isinstance(value, staticmethod | classmethod):
            pending.append(value.__func__)
        elif isinstance(value, types.FunctionType) and _is_users(inner := inspect.unwrap(value)):
            function = inner if inspect.isfunction(inner) else value
            pending += [function.__globals__, *copying.named_globals(function).values()]


def _is_users(value: Any) -> bool:
    package = (getattr(value, "__module__", None) or "").partition(".")[0]
    return package not in ("torch", "torchparity")
