"""The corners of torch that a mode must reach to stand for a device that is not there."""

import sys
import types
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch.utils._device

DEVICE_PARSERS = (torch._C._nn._parse_to, torch.device)
"""They take a device, and make no tensor."""
_PLACEHOLDERS = (
    torch.nn.UninitializedParameter.__new__.__code__,
    torch.nn.UninitializedBuffer.__new__.__code__,
)
_GUARDS = ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic")


@cache
def unguarded(function: Any) -> Callable[..., Any] | None:
    """A copy of one of torch's Python functions that does not first hand itself to the modes.

    A mode is off while it handles a call. With this copy it can stay on for the calls inside.
    """
    if not isinstance(function, types.FunctionType):
        return None
    scope, code = function.__globals__, function.__code__
    guards = [name for name in _GUARDS if name in code.co_names and name in scope]
    if not guards:
        return None
    scope = scope | dict.fromkeys(guards, lambda *_: False)
    twin = types.FunctionType(code, scope, None, function.__defaults__, function.__closure__)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def default_device() -> torch.device | None:
    """The device that `torch.set_default_device` or `with torch.device(...)` has set."""
    return torch.utils._device.CURRENT_DEVICE


def factories() -> frozenset[Any]:
    """The functions that follow the default device."""
    return frozenset(torch.utils._device._device_constructors())


def is_making_placeholder() -> bool:
    """Whether the caller is a lazy module's parameter or buffer, which cannot be a subclass."""
    frame: types.FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code not in _PLACEHOLDERS:
        frame = frame.f_back
    return frame is not None


def stand_ins() -> list[tuple[Any, str, Any]]:
    """Functions that no mode sees and that need data or a GPU, each with what replaces it."""
    sample = torch.nn.init._no_grad_trunc_normal_

    def trunc_normal(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        # It samples again until no value is out of range, which only data can decide.
        if type(tensor) in (torch.Tensor, torch.nn.Parameter):
            return sample(tensor, *args, **kwargs)
        with torch.no_grad():
            return tensor.normal_()

    rows: list[tuple[Any, str, Any]] = [(torch.nn.init, "_no_grad_trunc_normal_", trunc_normal)]
    if not torch.cuda.is_available():
        rows.append((torch.cuda.amp.common, "amp_definitely_not_available", lambda: False))
        rows.append((torch.cuda, "is_bf16_supported", lambda *_, **__: True))
    return rows


BATCH_NORM_FORWARD = torch.nn.modules.batchnorm._BatchNorm.forward.__code__
