"""Calling a function of CPU tensors as a sim kernel, under a real device's rules."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch

from torchparity._torch.dispatch import argument_names, boxed_positions, op_name, written_arguments
from torchparity.sim import memory

_INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_", "_unsafe_index")
_CPU = torch.device("cpu")


def launch(op: Any, kernel: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Run `kernel` on CPU views of the arguments of `op`, and put the results on the device."""
    views: list[tuple[torch.Tensor, torch.Tensor]] = []
    strays: list[torch.Tensor] = []

    def down(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            if value.is_cpu:
                strays.append(value)
                return value
            views.append((value, memory.host(value)))
            return views[-1][1]
        if isinstance(value, list | tuple):
            return [down(item) for item in value]
        return _CPU if isinstance(value, torch.device) else value

    def up(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            if value.is_quantized or value.layout != torch.strided:
                raise NotImplementedError(f"{op}: sim has no quantised or sparse tensors")
            given = next((tensor for tensor, view in views if view is value), None)
            return memory.adopt(value) if given is None else given
        return type(value)(map(up, value)) if isinstance(value, list | tuple) else value

    host_args, host_kwargs = down(args), {key: down(value) for key, value in kwargs.items()}
    if strays and views:
        _refuse_mixing(op, strays, dict(zip(argument_names(op), args, strict=False)) | kwargs)
    for position in boxed_positions(op):
        if position < len(args) and isinstance(args[position], int | float | complex):
            dtype = torch.result_type(views[0][1], args[position]) if views else None
            host_args[position] = torch.tensor(args[position], dtype=dtype, device=_CPU)
    # The views are CPU tensors only to us, so the CPU's autocast must leave them alone.
    with (
        torch.autocast("cpu", enabled=False) if torch.is_autocast_enabled("cpu") else nullcontext()
    ):
        result = kernel(*host_args, **host_kwargs)
    if written_arguments(op):
        for tensor, view in views:  # it may have resized them
            if view.shape != tensor.shape or view.stride() != tensor.stride():
                memory.adopt(view, tensor)
    return up(result)


def _refuse_mixing(op: Any, strays: list[torch.Tensor], given: dict[str, Any]) -> None:
    """A CPU tensor may be a scalar that is only read, or the indices into a device tensor."""
    indices = given.get("indices") or () if op_name(op) in _INDEXING else ()
    written = [given.get(name) for name in written_arguments(op)]
    for tensor in strays:
        is_scalar = tensor.dim() == 0 and not any(tensor is other for other in written)
        if not is_scalar and not any(tensor is index for index in indices):
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"{memory.NAME}:0 and cpu! (when calling {op})"
            )
