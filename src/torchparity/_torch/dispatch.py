"""Seeing and replacing ATen calls."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

RUNNING_STATISTICS = ("running_mean", "running_var")
"""`native_batch_norm` writes them, although its schema does not say so."""


class AtenMode(TorchDispatchMode):
    """A dispatch mode whose subclasses implement `run`."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # The default wraps the handler in a guard that imports Dynamo, which takes over a second.
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.run(func, args, kwargs or {})

    def run(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


def unobserved() -> AbstractContextManager[Any]:
    """No dispatch mode sees the ops in this block."""
    return torch._C._DisableTorchDispatch()


def op_name(op: Any) -> str:
    """`add_` for `aten.add_.Tensor`."""
    return str(op._schema.name).partition("::")[2]


def named_arguments(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Every argument of an ATen call by its name, defaults included."""
    given = dict(zip((a.name for a in op._schema.arguments), args, strict=False)) | kwargs
    return {a.name: given.get(a.name, a.default_value) for a in op._schema.arguments}


def writes_first_argument(op: Any) -> bool:
    arguments = op._schema.arguments
    return bool(arguments and arguments[0].alias_info and arguments[0].alias_info.is_write)


@cache
def aten(name: str) -> Any:
    """The overload with a name such as `add.Tensor` or `mm`."""
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


@cache
def written_arguments(op: Any) -> list[str]:
    return [a.name for a in op._schema.arguments if a.alias_info and a.alias_info.is_write]


def argument_names(op: Any) -> list[str]:
    return [argument.name for argument in op._schema.arguments]


@cache
def boxed_positions(op: Any) -> tuple[int, ...]:
    """Where a Python kernel may be handed a number for a tensor, which `op` would not take back."""
    if torch._C._should_allow_numbers_as_tensors(op_name(op)):
        return ()
    return tuple(i for i, a in enumerate(op._schema.arguments) if str(a.type) == "Tensor")


@cache
def has_own_kernel(op: Any, device: str) -> bool:
    """False for an op that only a catch-all fallback of the device could run."""
    key, has = (
        torch._C._dispatch_key_for_device(device),
        torch._C._dispatch_has_kernel_for_dispatch_key,
    )
    if any(
        has(op.name(), k) for k in (key, "CompositeExplicitAutograd", "CompositeImplicitAutograd")
    ):
        return True
    if not has(op.name(), "CompositeExplicitAutogradNonFunctional"):
        return False
    # Either a structured op, which runs as its `out=` variant, or one made of other ops.
    packet = getattr(torch.ops.aten, op_name(op).removesuffix("_"), op.overloadpacket)
    variants = (getattr(packet, name) for name in packet.overloads())
    kernels = [v.name() for v in variants if written_arguments(v) and has(v.name(), "CPU")]
    return not kernels or any(has(name, key) for name in kernels)
