"""Ops that change a tensor's layout or storage in place."""

from typing import Any

import torch

from torchparity._torch.dispatch import unobserved
from torchparity._torch.meta_ops import Schema
from torchparity._torch.meta_tensors import set_lazy_bits, share_storage
from torchparity.meta import errors
from torchparity.meta.layout import Layout, dense, layout, read
from torchparity.meta.tensor import Known, MetaTensor, blank, is_small


def relayout(tensor: MetaTensor, wanted: Layout) -> None:
    """Give the tensor this layout, and a larger storage if it needs one."""
    with unobserved():
        old = tensor.untyped_storage()
        if wanted.extent * tensor.itemsize > old.nbytes():
            if (known := tensor._known) and known.valid and not known.real and is_small(wanted):
                size = old.nbytes()
                old.resize_(wanted.extent * tensor.itemsize)
                old[size:].fill_(0)
            else:
                share_storage(tensor, blank(wanted))
                tensor._known = None
        tensor.as_strided_(wanted.shape, wanted.strides, wanted.offset)
        set_lazy_bits(tensor, wanted.conj, wanted.neg)
    tensor._layout = wanted.on(tensor.device)


def in_place(schema: Schema, args: Any, kwargs: dict[str, Any]) -> torch.Tensor:
    """`t_`, `squeeze_`, `resize_`, `set_` and their like."""
    tensor = args[0]
    if not isinstance(tensor, MetaTensor):
        raise errors.writes_real(schema.name)
    if schema.family in ("resize", "resize_as"):
        relayout(tensor, _resized(tensor._layout, args[1], kwargs.get("memory_format")))
        return tensor
    with unobserved():
        schema.call(args, kwargs)
        tensor._layout = read(tensor, tensor.device)
    if schema.family == "set":
        source = args[1] if args[1:] else None
        if isinstance(source, MetaTensor):
            tensor._known = source._known
        else:
            has_memory = source is not None and tensor.untyped_storage().data_ptr() != 0
            tensor._known = Known(real=True) if has_memory else None
    return tensor


def _resized(old: Layout, size: Any, memory_format: Any) -> Layout:
    shape = tuple(size.shape if isinstance(size, torch.Tensor) else size)
    if shape == old.shape and memory_format is None:
        return old
    if memory_format == torch.preserve_format and isinstance(size, torch.Tensor):
        last = read(size).looks_channels_last()
    else:
        last = memory_format in (torch.channels_last, torch.channels_last_3d)
    return layout(shape, dense(shape, old.dtype, last).strides, old.dtype, old.offset)
