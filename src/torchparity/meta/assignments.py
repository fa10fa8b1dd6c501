"""Taking back `self.average = free` in a real module, once its outermost call is over."""

import sys
import threading
import weakref
from types import FrameType
from typing import Any

from torch import nn

from torchparity._torch.meta_modes import MODULE_CALL, MODULE_SETATTR
from torchparity._torch.modules import MODULE_FIELDS, assigned_in
from torchparity.core import nest

_KEY = "<torchparity assignments>"
_ABSENT = object()
_CONTAINERS = (tuple, list, dict)
_watched = threading.local()


class NoticeAssignments:
    """Stands as `_is_param`, the one thing that `nn.Module.__setattr__` asks of a tensor."""

    def __get__(self, tensor: Any, kind: type) -> bool:
        frame = sys._getframe(1).f_back
        assigning = tensor is not None and frame and frame.f_code is MODULE_SETATTR
        if frame and assigning and (assignments := _of_outermost_call(frame, kind)):
            assignments.note(frame.f_locals["self"], frame.f_locals["name"])
        return False


def watch_containers(kind: type) -> None:
    """For `self.state = h, c`, of which no tensor hears. Call it when a real weight is used."""
    if not (getattr(_watched, "call", None) and _watched.call()):
        _of_outermost_call(sys._getframe(1), kind)


def _of_outermost_call(frame: FrameType | None, kind: type) -> "_Assignments | None":
    outermost = None
    while frame:
        outermost, frame = frame if frame.f_code is MODULE_CALL else outermost, frame.f_back
    if outermost is None:
        return None
    scope = outermost.f_locals
    if _KEY not in scope:
        scope[_KEY] = _Assignments(scope["self"], kind)
        _watched.call = weakref.ref(scope[_KEY])
    found: _Assignments = scope[_KEY]
    return found


class _Assignments:
    """It lives among the variables of the call, and so ends with it."""

    def __init__(self, root: nn.Module, kind: type) -> None:
        self._kind = kind
        self._before: dict[tuple[nn.Module, str], Any] = {}
        # A module that was data-free before the call keeps what it is given.
        self._real = not any(isinstance(t, kind) for t in (*root.parameters(), *root.buffers()))
        self._attributes = [(m, _attributes(m)) for m in root.modules() if self._real]

    def note(self, module: nn.Module, name: str) -> None:
        if self._real:
            self._before.setdefault((module, name), assigned_in(module, name).get(name, _ABSENT))

    def __del__(self) -> None:
        for module, before in self._attributes:
            for name in vars(module).keys() - MODULE_FIELDS:
                old, parts = before.get(name, (_ABSENT, None))
                if self._is_free(vars(module)[name]) and not self._is_free(parts):
                    self._before.setdefault((module, name), _refilled(old, parts))
        for (module, name), value in self._before.items():
            if value is _ABSENT:
                assigned_in(module, name).pop(name, None)
            else:
                assigned_in(module, name)[name] = value

    def _is_free(self, value: Any) -> bool:
        held = nest.tensors(value).values() if isinstance(value, _CONTAINERS) else ()
        return any(isinstance(tensor, self._kind) for tensor in held)


def _attributes(module: nn.Module) -> dict[str, tuple[Any, Any]]:
    """Each with its parts, if it can be changed in place."""
    own = ((name, vars(module)[name]) for name in vars(module).keys() - MODULE_FIELDS)
    return {name: (v, v.copy() if type(v) in (list, dict) else v) for name, v in own}


def _refilled(value: Any, parts: Any) -> Any:
    if parts is not value and parts is not None:
        value.clear()
        value.extend(parts) if isinstance(value, list) else value.update(parts)
    return value
