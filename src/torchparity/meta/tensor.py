"""The data-free tensor. What its ops do is in `engine`."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import handle_torch_function, has_torch_function_unary

from torchparity._torch import meta_tensors
from torchparity._torch.dispatch import unobserved
from torchparity._torch.meta_tensors import make_shell, share_storage
from torchparity.meta import errors
from torchparity.meta.assignments import NoticeAssignments
from torchparity.meta.layout import CPU, Layout, read

MOST_INTEGERS = 1 << 20
"""An integer or boolean tensor with more elements keeps no values."""
MOST_FLOATS = 1 << 14
"""The same for floating constants, such as masks of ones and an optimiser's step count."""


class Known:
    """Shared by the views of a storage that has memory behind it."""

    __slots__ = ("real", "valid")

    def __init__(self, real: bool = False) -> None:
        self.valid = True
        """False once something data-free has been written to it."""
        self.real = real
        """Whether the memory is a real tensor's."""


def _overridable(method: Callable[..., Any]) -> Any:
    """Show a method to function modes, as torch's own are."""

    @functools.wraps(method)
    def entry(self: Any, *args: Any, **kwargs: Any) -> Any:
        if has_torch_function_unary(self):
            return handle_torch_function(entry, (self,), self, *args, **kwargs)
        return method(self, *args, **kwargs)

    return entry


class MetaTensor(torch.Tensor):
    """A tensor with the shape, dtype and strides of `x`, and no data.

    It stands for `device`, or for the device of `x`. A small integer or boolean tensor keeps its
    values, so that masks and indices work.

    >>> conv = torch.nn.Conv2d(3, 8, 3)
    >>> x = MetaTensor(torch.empty(2, 3, 9, 9).to(memory_format=torch.channels_last))
    >>> y = conv(x)
    >>> y.shape, y.stride()
    (torch.Size([2, 8, 7, 7]), (392, 1, 56, 8))
    """

    _layout: Layout
    _known: Known | None = None
    _is_param = NoticeAssignments()
    __torch_function__ = meta_tensors.no_torch_function

    def __new__(cls, x: torch.Tensor, device: Any = None) -> "MetaTensor":
        if not isinstance(x, torch.Tensor):
            raise TypeError(f"MetaTensor needs a tensor, not {type(x).__name__}")
        return imitate(x, device, values=not (x.is_floating_point() or x.is_complex()))

    def __init__(self, x: torch.Tensor, device: Any = None) -> None:
        pass

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        raise NotImplementedError  # `engine` puts its `dispatch` here, to save a call on each op

    # To torch it is always on the CPU: a CPU build aborts in the backward pass of anything else.

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return self._layout.device

    is_cpu = property(lambda self: self.device.type == "cpu")
    is_cuda = property(lambda self: self.device.type == "cuda")
    is_meta = property(lambda self: self.device.type == "meta")
    is_mps = property(lambda self: self.device.type == "mps")
    is_xpu = property(lambda self: self.device.type == "xpu")

    def get_device(self) -> int:
        return -1 if self.device.index is None else self.device.index

    def to(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        if not kwargs and len(args) == 1 and type(args[0]) is torch.dtype:
            return torch.Tensor.to(self, args[0])
        if self.device == CPU and destination(args, kwargs) in (None, CPU):
            return torch.Tensor.to(self, *args, **kwargs)
        return to(self, *args, **kwargs)

    def cpu(self, memory_format: Any = torch.preserve_format) -> torch.Tensor:
        return self.to(CPU, memory_format=memory_format)

    def cuda(self, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> torch.Tensor:  # type: ignore[override]
        return self.to("cuda" if device is None else device, **kwargs)

    def type_as(self, other: torch.Tensor) -> torch.Tensor:
        return torch.Tensor.type_as(self, other) if self.device == other.device else self.to(other)

    def new(self, *args: Any, **kwargs: Any) -> torch.Tensor:  # type: ignore[override]
        if kwargs or not all(isinstance(arg, int | torch.Size) for arg in args):
            return super().new(*args, **kwargs)
        return self.new_empty(*args or (0,))

    def pin_memory(self, device: Any = None) -> torch.Tensor:
        return self.clone()

    @property
    def data(self) -> torch.Tensor:
        return super().data

    @data.setter
    def data(self, new: torch.Tensor) -> None:
        new = new if isinstance(new, MetaTensor) else imitate(new, None, values=True)
        torch.Tensor.data.__set__(self, new)  # type: ignore[attr-defined]
        self._layout, self._known = new._layout, new._known

    @_overridable
    def tolist(self) -> Any:
        return _readable(self, "tolist").tolist()

    @_overridable
    def numpy(self, *, force: bool = False) -> Any:
        return _readable(self, "numpy").numpy(force=force)

    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any:
        return _readable(self, "__dlpack__").__dlpack__(*args, **kwargs)

    def __repr__(self) -> str:  # type: ignore[override]
        with meta_tensors.without_torch_function():
            parts = [f"size={tuple(self.shape)}", f"dtype={self.dtype}"]
            if has_values(self) and self.numel() <= 16:
                parts.insert(0, str(self.tolist()))
            parts += [f"device='{self.device}'"] * (self.device != CPU)
            if self.grad_fn is not None:
                parts.append(f"grad_fn=<{type(self.grad_fn).__name__}>")
            elif self.requires_grad:
                parts.append("requires_grad=True")
        return f"MetaTensor({', '.join(parts)})"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if has_values(self) and not self.dim() else repr(self)

    def __deepcopy__(self, memo: dict[Any, Any]) -> torch.Tensor:
        if not self.is_leaf:
            raise RuntimeError("Only tensors that are graph leaves support the deepcopy protocol")
        twin = memo[id(self)] = imitate(self, None, values=True)
        with meta_tensors.without_torch_function():
            first = memo.setdefault(("storage", meta_tensors.storage_id(self)), twin)
            if self._known is None and twin._layout.extent <= first._layout.extent:
                share_storage(twin, first)
        vars(twin).update(copy.deepcopy(_attributes(self), memo))
        twin.grad = copy.deepcopy(self.grad, memo)
        return twin

    def __reduce_ex__(self, protocol: Any) -> Any:
        values = _readable(self, "pickle") if has_values(self) else None
        fields = self._layout.shape, self._layout.strides, self.dtype, self.device
        return _unpickle, (*fields, values, self.requires_grad), _attributes(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


def _attributes(tensor: MetaTensor) -> dict[str, Any]:
    return {k: v for k, v in vars(tensor).items() if k not in ("_layout", "_known")}


def _unpickle(shape: Any, strides: Any, dtype: Any, device: Any, values: Any, grad: bool) -> Any:
    if values is None:
        values = torch.empty_strided(shape, strides, dtype=dtype, device="meta")
    return imitate(values, device, values=True).requires_grad_(grad)


def protect_real_tensors() -> None:
    """`real.data = free` would leave a real tensor without memory."""
    meta_tensors.vet_data_assignments(_refuse_real)


def _refuse_real(tensor: torch.Tensor, new: torch.Tensor) -> None:
    if isinstance(new, MetaTensor) and not isinstance(tensor, MetaTensor):
        raise errors.writes_real("Setting .data")


def blank(layout: Layout) -> MetaTensor:
    tensor = make_shell(MetaTensor, *layout.shell)
    tensor._layout = layout
    if layout.conj or layout.neg:
        meta_tensors.set_lazy_bits(tensor, layout.conj, layout.neg)
    return tensor


def backed(layout: Layout, memory: torch.Tensor, known: Known | None) -> MetaTensor:
    """A tensor on the storage of another. With `known`, CPU kernels can run on it."""
    tensor = blank(layout)
    share_storage(tensor, memory)
    tensor._known = known
    return tensor


def layout_of(tensor: torch.Tensor) -> Layout:
    if isinstance(tensor, MetaTensor):
        return tensor._layout
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        raise errors.no_rule("MetaTensor", "sparse, quantised and nested tensors are not supported")
    return read(tensor, CPU if tensor.is_cpu or tensor.is_meta else tensor.device)


def is_small(layout: Layout) -> bool:
    inexact = layout.dtype.is_floating_point or layout.dtype.is_complex
    return layout.numel <= (MOST_FLOATS if inexact else MOST_INTEGERS)


def has_values(tensor: torch.Tensor) -> bool:
    if isinstance(tensor, MetaTensor):
        return tensor._known.valid if tensor._known else not tensor._layout.numel
    return not tensor.is_meta


def values_of(tensor: torch.Tensor) -> torch.Tensor:
    """A real copy of a tensor that `has_values`, with its strides."""
    wanted = layout_of(tensor)
    with meta_tensors.without_torch_function(), unobserved(), torch.no_grad():
        span = tensor.as_strided((max(wanted.extent - wanted.offset, 0),), (1,)).clone()
        return span.cpu().as_strided(wanted.shape, wanted.strides).detach()


def _readable(tensor: MetaTensor, op: str) -> torch.Tensor:
    if not has_values(tensor):
        raise errors.needs_data(op)
    return values_of(tensor)


def imitate(x: torch.Tensor, device: Any, values: bool) -> MetaTensor:
    """A new leaf like `x`. With `values`, a small one gets a copy of those that `x` has."""
    protect_real_tensors()
    with meta_tensors.without_torch_function():
        wanted = layout_of(x) if device is None else layout_of(x).on(normal_device(device))
        if values and has_values(x) and is_small(wanted) and not (wanted.conj or wanted.neg):
            twin = backed(wanted, _copied_storage(x, wanted), Known())
        else:
            twin = blank(wanted)
        if isinstance(x, torch.nn.Parameter):
            meta_tensors.mark_parameter(twin)
        return twin.requires_grad_() if x.requires_grad else twin  # type: ignore[return-value]


def _copied_storage(x: torch.Tensor, wanted: Layout) -> torch.Tensor:
    with unobserved():
        span = x.detach().as_strided((max(wanted.extent - wanted.offset, 0),), (1,))
        if not wanted.offset:
            return span.to(CPU, copy=True)
        memory = torch.empty(wanted.extent, dtype=wanted.dtype, device=CPU)
        memory[wanted.offset :] = span
        return memory


def normal_device(device: Any) -> torch.device:
    """The device as a tensor on it reports it: `cuda:0` for `cuda`, and `cpu` for `cpu:0`."""
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type in ("cpu", "meta"):
        return torch.device(device.type)
    return torch.device(device.type, device.index or 0)


def destination(args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.device | None:
    """The device in the arguments of `.to`."""
    device = args[0] if args else kwargs.get("device", kwargs.get("other"))
    if isinstance(device, torch.Tensor):
        return device.device
    return normal_device(device) if isinstance(device, str | int | torch.device) else None


@_overridable
def to(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    """`Tensor.to`, for any device."""
    device = destination(args, kwargs) or tensor.device
    if isinstance(other := args[0] if args else kwargs.pop("other", None), torch.Tensor):
        args = (other.dtype, *args[1:])
    elif args and not isinstance(other, torch.dtype):
        args = (CPU, *args[1:])
    if "device" in kwargs:
        kwargs["device"] = CPU
    if device == tensor.device:
        return torch.Tensor.to(tensor, *args, **kwargs)
    return _Move.apply(tensor, device, lambda t: torch.Tensor.to(t, *args, **kwargs))


class _Move(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, device: torch.device, convert: Any) -> Any:
        ctx.source = tensor.device, tensor.dtype
        moved = convert(tensor)
        return relabel(tensor.clone() if moved is tensor else moved, device)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        return gradient.to(*ctx.source), None, None


def relabel(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Put a tensor that was just made on a device."""
    if not isinstance(tensor, MetaTensor):
        return imitate(tensor, device, values=True)
    tensor._layout = tensor._layout.on(device)
    return tensor
