"""Replacing functions for one thread and one block."""

import builtins
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from torchparity._torch.fx import no_modes

Call = Callable[..., Any]
_ABSENT = object()


class Swaps:
    """They are lifted during an import, which would otherwise keep them in its tables for good."""

    def __init__(self, wanted: Callable[[], bool]) -> None:
        self._wanted, self._thread = wanted, threading.get_ident()
        self._rows: list[tuple[Any, str, Any, Any]] = []
        self._applied = False
        self._import = builtins.__import__
        self.set(builtins, "__import__", self._importing)

    def active(self) -> bool:
        return self._applied and self._wanted() and threading.get_ident() == self._thread

    def set(self, owner: Any, name: str, value: Any) -> None:
        """`owner` is a module, a class or the dictionary of some globals."""
        members = owner if type(owner) is dict else vars(owner)
        self._rows.append((owner, name, members.get(name, _ABSENT), value))

    def diverted(self, original: Call, handler: Call) -> Call:
        """A function that calls `handler(original, ...)` while the swaps are active."""

        @wraps(original)
        def either(*args: Any, **kwargs: Any) -> Any:
            if self.active():
                return handler(original, *args, **kwargs)
            return original(*args, **kwargs)

        return either

    def wrap(self, owner: Any, name: str, handler: Call) -> None:
        self.set(owner, name, self.diverted(getattr(owner, name), handler))

    @contextmanager
    def applied(self, on: bool = True) -> Iterator[None]:
        try:
            self._switch(on)
            yield
        finally:
            self._switch(not on)

    def _switch(self, on: bool) -> None:
        self._applied = on
        for owner, name, before, after in self._rows:
            value, is_scope = after if on else before, type(owner) is dict
            if value is not _ABSENT:
                (dict.__setitem__ if is_scope else setattr)(owner, name, value)
            elif name in (owner if is_scope else vars(owner)):
                (dict.__delitem__ if is_scope else delattr)(owner, name)

    def _importing(self, name: str, *args: Any, **kwargs: Any) -> Any:
        if name in sys.modules or not self._applied or threading.get_ident() != self._thread:
            return self._import(name, *args, **kwargs)
        with self.applied(False), no_modes():
            return self._import(name, *args, **kwargs)
