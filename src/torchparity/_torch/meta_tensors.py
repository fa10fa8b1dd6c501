"""Tensors that have a layout and no memory, and where autograd puts their gradients."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

_C: Any = torch._C

make_shell: Callable[..., Any] = torch.Tensor._make_wrapper_subclass
"""`(cls, shape, strides, offset, None, dtype)`: a CPU tensor whose storage points nowhere."""
share_storage: Callable[[torch.Tensor, torch.Tensor], None] = torch._functionalize_unsafe_set
"""Give the first tensor the storage of the second, and change nothing else."""
no_torch_function: Any = _C._disabled_torch_function_impl
without_torch_function: Callable[[], Any] = _C.DisableTorchFunction
without_subclass_function: Callable[[], Any] = _C.DisableTorchFunctionSubclass
running_node: Callable[[], Any] = _C._current_autograd_node
_ACCUMULATE = _C._functions.AccumulateGrad


@cache
def vet_data_assignments(vet: Callable[[torch.Tensor, torch.Tensor], None]) -> object:
    """From now on, `tensor.data = new` calls `vet(tensor, new)` if either has Python dispatch.

    Neither a mode nor the subclass of `new` hears of it, but it asks the dispatcher this one thing.
    """
    op = torch.ops.aten._has_compatible_shallow_copy_type.default

    def kernel(tensor: torch.Tensor, new: torch.Tensor) -> Any:
        vet(tensor, new)
        return op._op_dk(_C.DispatchKey.CompositeImplicitAutograd, tensor, new)

    library = torch.library.Library("aten", "IMPL")  # the kernel lives as long as this does
    library.impl(op, kernel, "PythonTLSSnapshot")
    return library


def set_lazy_bits(tensor: torch.Tensor, conj: bool, neg: bool) -> None:
    _C._set_conj(tensor, conj)
    _C._set_neg(tensor, neg)


def has_python_dispatch(tensor: torch.Tensor) -> bool:
    return bool(_C._dispatch_keys(tensor).has(_C.DispatchKey.Python))


def storage_id(tensor: torch.Tensor) -> int:
    """Equal for tensors that share a storage, for as long as it lives."""
    return _C._storage_id(tensor)


def accumulating_into() -> torch.Tensor | None:
    """The leaf whose `.grad` the backward pass is writing right now."""
    node = running_node()
    return node.variable if type(node) is _ACCUMULATE else None


def after_backward(callback: Callable[[], None]) -> None:
    """Call this when the running backward pass ends. If the pass raises, it is only released."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def mark_parameter(tensor: torch.Tensor) -> None:
    """Make `isinstance(tensor, nn.Parameter)` true of a tensor subclass."""
    tensor._is_param = True


def swap_contents(first: torch.Tensor, second: torch.Tensor) -> None:
    _C._swap_tensor_impl(first, second)


def is_only_view(tensor: torch.Tensor) -> bool:
    """Whether nothing else, in Python or in a graph, holds the tensor's storage."""
    storage, holders = tensor.untyped_storage(), tensor._use_count()  # type: ignore[attr-defined]
    return holders == 1 and _C._storage_Use_Count(storage._cdata) == 2


def is_newest_output(tensor: torch.Tensor) -> bool:
    """Whether it comes from the node of the backward graph that was made last."""
    node = tensor.grad_fn
    return node is not None and node._sequence_nr() >= torch.autograd._get_sequence_nr() - 1
