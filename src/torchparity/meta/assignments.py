"""Taking back `self.average = free` in a real module, once its outermost call is over."""

import sys
from typing import Any

from torch import nn

from torchparity._torch.meta_modes import MODULE_CALL, MODULE_SETATTR

_KEY = "<torchparity assignments>"
_ABSENT = object()


class NoticeAssignments:
    """Stands as `_is_param`, the one thing that `nn.Module.__setattr__` asks of a tensor."""

    def __get__(self, tensor: Any, kind: type) -> bool:
        frame = sys._getframe(1).f_back
        if tensor is not None and frame is not None and frame.f_code is MODULE_SETATTR:
            module, name, outermost = frame.f_locals["self"], frame.f_locals["name"], None
            while frame := frame.f_back:
                outermost = frame if frame.f_code is MODULE_CALL else outermost
            if outermost and not _holds(outermost.f_locals["self"], kind, outermost.f_locals):
                outermost.f_locals.setdefault(_KEY, _Assignments()).note(module, name)
        return False


def _holds(module: nn.Module, kind: type, scope: dict[str, Any]) -> bool:
    """Whether the module was data-free before this call."""
    state = (*module.parameters(), *module.buffers())
    return _KEY not in scope and any(isinstance(tensor, kind) for tensor in state)


class _Assignments:
    """It lives among the variables of the call, and so ends with it."""

    def __init__(self) -> None:
        self._before: dict[tuple[nn.Module, str], Any] = {}

    def note(self, module: nn.Module, name: str) -> None:
        self._before.setdefault((module, name), _home(module, name).get(name, _ABSENT))

    def __del__(self) -> None:
        for (module, name), value in self._before.items():
            if value is _ABSENT:
                _home(module, name).pop(name, None)
            else:
                _home(module, name)[name] = value


def _home(module: nn.Module, name: str) -> dict[str, Any]:
    return module._buffers if name in module._buffers else vars(module)
