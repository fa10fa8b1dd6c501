"""`MetaTensorMode`: a dispatch mode for the ops, and a function mode for the devices."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import torch
from torch.overrides import TorchFunctionMode

from torchparity._torch import meta_modes
from torchparity._torch.dispatch import unobserved
from torchparity._torch.meta_ops import finished_work
from torchparity._torch.meta_tensors import (
    mark_parameter,
    no_torch_function,
    swap_contents,
    without_subclass_function,
)
from torchparity.meta import cuda, engine, errors, shortcut  # noqa: F401  (the engine connects itself)
from torchparity.meta.detours import DETOURS, OUTSIDE_MODE, free_destination
from torchparity.meta.layout import CPU, ELSEWHERE, each
from torchparity.meta.real import Undo
from torchparity.meta.tensor import (
    MetaTensor,
    destination,
    normal_device,
    protect_real_tensors,
    relabel,
    to,
)
from torchparity.meta.watch import DataFree


class MetaTensorMode:
    """Makes every tensor that is created inside it data-free, on any device, present or not.

    >>> with MetaTensorMode():
    ...     model = torch.nn.Linear(100_000, 100_000).cuda()
    ...     model(torch.randn(8, 100_000, device="cuda")).sum().backward()
    >>> model.weight.grad
    MetaTensor(size=(100000, 100000), dtype=torch.float32, device='cuda:0')

    Real tensors can be used inside it, and are as they were when it ends.
    """

    def __init__(self) -> None:
        self._entered: list[ExitStack] = []

    def __enter__(self) -> Self:
        protect_real_tensors()
        with ExitStack() as stack:
            undo = Undo()
            stack.callback(undo.restore)
            # Autocast would otherwise keep data-free casts of real weights.
            stack.callback(torch.clear_autocast_cache)
            stack.enter_context(_stand_ins())
            stack.enter_context(DataFree(undo))
            stack.enter_context(_Devices())
            self._entered.append(stack.pop_all())
        return self

    def __exit__(self, *error: object) -> None:
        self._entered.pop().close()


_LAZY = torch.nn.UninitializedParameter, torch.nn.UninitializedBuffer
_LOCK = threading.Lock()
_ORIGINALS: list[list[tuple[Any, str, Any]]] = []


@contextmanager
def _stand_ins() -> Iterator[None]:
    """Replace them for as long as any thread is inside a mode."""
    with _LOCK:
        # The function mode does the job of the tensors' own handler, at half the cost.
        quiet = MetaTensor, "__torch_function__", no_torch_function
        rows = [] if _ORIGINALS else [*meta_modes.stand_ins(_Devices), quiet]
        _ORIGINALS.append([(owner, name, vars(owner)[name]) for owner, name, _ in rows])
        for row in rows:
            setattr(*row)
    try:
        yield
    finally:
        with _LOCK:
            for row in _ORIGINALS.pop():
                setattr(*row)


class _Devices(TorchFunctionMode):
    """Keeps the names of devices from torch, which would try to start them."""

    def __init__(self) -> None:
        super().__init__()
        self._inside: Any = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if types and issubclass(types[0], _LAZY):
            return _on_placeholder(func, *args, **(kwargs or {}))
        if func in _WATCHED or kwargs:
            if func in _SPECIAL:
                return _SPECIAL[func](func, *args, **(kwargs or {}))
            if kwargs and kwargs.get("device") is not None:
                return _placed(func, args, kwargs, kwargs["device"])
            if func in _FACTORIES and (device := meta_modes.default_device()):
                return _placed(func, args, kwargs or {}, device)
            if func is _LINEAR and len(args) == 3 and not torch.is_autocast_enabled("cuda"):
                return shortcut.linear(1, func, args)
        if ELSEWHERE and func is not self._inside:
            here = args and type(args[0]) is MetaTensor and args[0]._layout.device == CPU
            if not here or func is _BACKWARD:
                return self._elsewhere(func, args, kwargs or {})
        return func(*args, **kwargs) if kwargs else func(*args)

    def _elsewhere(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Some tensor may stand for another device than the CPU."""
        if cuda.applies(func) and any(t.is_cuda for t in each((args, kwargs), MetaTensor)):
            return cuda.call(func, args, kwargs)
        inner = meta_modes.unguarded(func)
        if inner is None:
            return func(*args, **kwargs)
        outer, self._inside = self._inside, func
        try:
            with self:
                return inner(*args, **kwargs)
        finally:
            self._inside = outer


def _placed(func: Any, args: Any, kwargs: dict[str, Any], device: Any) -> Any:
    if func in meta_modes.DEVICE_PARSERS:
        return func(*args, **kwargs)
    result = func(*args, **{**kwargs, "device": CPU})
    device = normal_device(device)
    if not isinstance(result, torch.Tensor) or result.device == device:
        return result
    is_new = all(result is not given for given in each((args, kwargs), torch.Tensor))
    return relabel(result, device) if is_new and result.is_leaf else result.to(device)


def _to(func: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    if isinstance(tensor, MetaTensor) or destination(args, kwargs) in (None, tensor.device):
        return func(tensor, *args, **kwargs)
    return to(tensor, *args, **kwargs)


def _cuda(func: Any, tensor: torch.Tensor, device: Any = None, *_: Any, **__: Any) -> Any:
    return to(tensor, "cuda" if device is None else device)


def _set_data(func: Any, tensor: torch.Tensor, new: torch.Tensor) -> None:
    if isinstance(new, MetaTensor) and not isinstance(tensor, MetaTensor):
        raise errors.writes_real("Setting .data, as converting a real module does,")
    func(tensor, new)


def _on_placeholder(func: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    """A lazy module's empty parameter stays real, and on the CPU, until it is filled."""
    if _SPECIAL.get(func) is _set_data and isinstance(args[0], MetaTensor):
        filled = args[0].detach().requires_grad_(tensor.requires_grad)
        vars(tensor).update(vars(filled), cls_to_become=MetaTensor)
        if isinstance(tensor, torch.nn.Parameter):
            mark_parameter(tensor)
        return swap_contents(tensor, filled)
    with unobserved():
        if func is torch.Tensor.cuda or (func is torch.Tensor.to and destination(args, kwargs)):
            return tensor.to([*each((args, kwargs), torch.dtype), tensor.dtype][0])
        return func(tensor, *args, **kwargs)


def _collective(func: Any, *args: Any, **kwargs: Any) -> Any:
    """Without a process group it does nothing, so that one rank's code can run alone."""
    if torch.distributed.is_initialized():
        return func(*args, **kwargs)
    if kwargs.get("async_op") or func.__name__ in ("isend", "irecv"):
        return torch.distributed.Work.unbox(finished_work())
    return None


def _empty(func: Any, *args: Any, **kwargs: Any) -> Any:
    if args == (0,) and meta_modes.is_making_placeholder():
        with unobserved():
            return func(0, **kwargs | {"device": CPU})
    device = kwargs.get("device") or meta_modes.default_device()
    return _placed(func, args, kwargs, device) if device else func(*args, **kwargs)


_COLLECTIVES = """send recv isend irecv broadcast reduce all_reduce all_reduce_coalesced gather
    all_gather all_gather_into_tensor all_gather_single all_gather_coalesced scatter reduce_scatter
    reduce_scatter_tensor reduce_scatter_single all_to_all all_to_all_single"""
_FACTORIES = meta_modes.factories()
_SPECIAL: dict[Any, Any] = {
    torch.Tensor.to: _to,
    torch.Tensor.cuda: _cuda,
    torch.Tensor.data.__set__: _set_data,  # type: ignore[attr-defined]
    torch.empty: _empty,
    **DETOURS,
    **{f: _collective for n, f in vars(torch.distributed).items() if n in _COLLECTIVES.split()},
}
_LINEAR, _BACKWARD = torch.nn.functional.linear, torch.Tensor.backward
_WATCHED = frozenset([*_SPECIAL, *_FACTORIES, _LINEAR])
_OUTSIDE = {f: _SPECIAL[f] for f in _SPECIAL if f is not torch.empty} | OUTSIDE_MODE


def _outside_mode(func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """`MetaTensor.__torch_function__`."""
    if len(types) > 1 and not all(kind in (MetaTensor, torch.Tensor) for kind in types):
        return NotImplemented
    with without_subclass_function():
        if func in _OUTSIDE:
            return _OUTSIDE[func](func, *args, **(kwargs or {}))
        if args and type(args[0]) is torch.Tensor:
            free_destination(func, args, kwargs)
        if func is _LINEAR and len(args) == 3:
            return shortcut.linear(0, func, args)
        if not kwargs:
            return func(*args)
        if kwargs.get("device") is not None:
            return _placed(func, args, kwargs, kwargs["device"])
        return func(*args, **kwargs)


class _ExceptInFusedLayers:
    """Hides the handler from the layers that would take another path because of it."""

    def __get__(self, *_: object) -> Any:
        fused = sys._getframe(1).f_code in meta_modes.FUSED_FORWARDS
        return no_torch_function if fused else _outside_mode


MetaTensor.__torch_function__ = _ExceptInFusedLayers()
