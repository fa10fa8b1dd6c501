"""`MetaTensorMode`: a dispatch mode for the ops, and a function mode for the devices."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import torch
from torch.overrides import TorchFunctionMode

from torchparity._torch import meta_modes
from torchparity._torch.dispatch import unobserved
from torchparity._torch.meta_ops import finished_work
from torchparity._torch.meta_tensors import mark_parameter, swap_contents
from torchparity.meta import cuda, engine, errors  # noqa: F401  (the engine connects itself)
from torchparity.meta.layout import CPU, ELSEWHERE, each
from torchparity.meta.real import Undo
from torchparity.meta.tensor import MetaTensor, destination, normal_device, relabel, to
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


_LOCK = threading.Lock()
_ORIGINALS: list[list[tuple[Any, str, Any]]] = []


@contextmanager
def _stand_ins() -> Iterator[None]:
    """Replace them for as long as any thread is inside a mode."""
    with _LOCK:
        rows = [] if _ORIGINALS else meta_modes.stand_ins()
        _ORIGINALS.append([(owner, name, getattr(owner, name)) for owner, name, _ in rows])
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
        if func in _SPECIAL:
            return _SPECIAL[func](func, *args, **(kwargs or {}))
        if kwargs and kwargs.get("device") is not None:
            return _placed(func, args, kwargs, kwargs["device"])
        if func in _FACTORIES and (device := meta_modes.default_device()):
            return _placed(func, args, kwargs or {}, device)
        if ELSEWHERE and func is not self._inside:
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
    if isinstance(tensor, MetaTensor) or not isinstance(new, MetaTensor):
        return func(tensor, new)
    if not torch.nn.parameter.is_lazy(tensor):
        raise errors.writes_real("setting .data")
    # A lazy module fills its placeholder in place, and then sets the class that it names.
    filled = new.detach().requires_grad_(tensor.requires_grad)
    vars(tensor).update(vars(filled), cls_to_become=MetaTensor)
    if isinstance(tensor, torch.nn.Parameter):
        mark_parameter(tensor)
    swap_contents(tensor, filled)
    return None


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
    **{f: _collective for n, f in vars(torch.distributed).items() if n in _COLLECTIVES.split()},
}
