"""The corners of torch that a mode must reach to stand for a device that is not there."""

import sys
import types
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
import torch.utils._device

DEVICE_PARSERS = (torch._C._nn._parse_to, torch.device)
"""They take a device, and make no tensor."""
_PLACEHOLDERS = (
    torch.nn.UninitializedParameter.__new__.__code__,
    torch.nn.UninitializedBuffer.__new__.__code__,
)
_A100 = types.SimpleNamespace(
    name="A100 (data-free)",
    major=8,
    minor=0,
    total_memory=80 << 30,
    multi_processor_count=108,
    memory_clock_rate=1_593_000,
    memory_bus_width=5120,
    L2_cache_size=40 << 20,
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
    modes = reversed(torch.overrides._get_current_function_mode_stack())
    return next((m.device for m in modes if isinstance(m, torch.utils._device.DeviceContext)), None)


def factories() -> frozenset[Any]:
    """The functions that follow the default device."""
    return frozenset(torch.utils._device._device_constructors())


def is_making_placeholder() -> bool:
    """Whether the caller is a lazy module's parameter or buffer, which cannot be a subclass."""
    frame: types.FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code not in _PLACEHOLDERS:
        frame = frame.f_back
    return frame is not None


def stand_ins(ours: type) -> list[tuple[Any, str, Any]]:
    """What to replace while a function mode of the class `ours` is on, as no mode sees it."""
    sample = torch.nn.init._no_grad_trunc_normal_

    def trunc_normal(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        # It samples again until no value is out of range, which only data can decide.
        if type(tensor) in (torch.Tensor, torch.nn.Parameter):
            return sample(tensor, *args, **kwargs)
        with torch.no_grad():
            return tensor.normal_()

    overridden = torch.overrides.has_torch_function

    def has_other_function(args: Any) -> bool:
        # Attention leaves its fused path under any function mode, and its strides change.
        modes = torch.overrides._get_current_function_mode_stack()
        if not modes or not all(isinstance(mode, ours) for mode in modes):
            return overridden(args)
        subclasses = {type(arg) for arg in args} - {torch.Tensor}
        off = torch._C._disabled_torch_function_impl
        return any(getattr(kind, "__torch_function__", off) is not off for kind in subclasses)

    rows: list[tuple[Any, str, Any]] = [
        (torch.nn.init, "_no_grad_trunc_normal_", trunc_normal),
        (torch.overrides, "has_torch_function", has_other_function),
    ]
    if not torch.cuda.is_available():
        rows.append((torch.cuda.amp.common, "amp_definitely_not_available", lambda: False))
        rows.append((torch.cuda, "is_bf16_supported", lambda *_, **__: True))
        rows.append((torch.cuda, "get_device_properties", lambda *_, **__: _A100))
    return rows


FUSED_FORWARDS = frozenset(
    layer.forward.__code__
    for layer in (
        torch.nn.MultiheadAttention,
        torch.nn.TransformerEncoderLayer,
        torch.nn.TransformerEncoder,
    )
)
"""They leave their fused path if an argument has a `__torch_function__`."""
MODULE_SETATTR = torch.nn.Module.__setattr__.__code__
MODULE_CALL = torch.nn.Module._call_impl.__code__
BATCH_NORM_FORWARD = torch.nn.modules.batchnorm._BatchNorm.forward.__code__


_linear_node = torch.ops.aten.linear.default._op_dk
_SINGLE_NODE = torch._C.DispatchKey.Autograd
_saving_hooks = torch._C._autograd._top_saved_tensors_default_hooks


def linear_as_one_op(*operands: Any) -> torch.Tensor:
    """With the autograd kernel that torch keeps for backends that do not take `linear` apart."""
    return _linear_node(_SINGLE_NODE, *operands)


def parts_are_unseen(our_modes: int) -> bool:
    """Whether nothing could tell an op from the ops that it is made of."""
    return (
        torch._C._len_torch_dispatch_stack() == our_modes
        and _saving_hooks(False) is None
        and not torch._C._is_any_autocast_enabled()
        and torch.is_grad_enabled()
        and torch.autograd.forward_ad._current_level < 0
    )


def around_calls(module: torch.nn.Module, wrapper: Callable[..., Any]) -> None:
    """Route calls through `wrapper(call, *args, **kwargs)`. A hook would end a fused path."""
    inner = partial(type(module)._call_impl, module)
    vars(module).update(_call_impl=partial(wrapper, inner), _compiled_call_impl=None)
