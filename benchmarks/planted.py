"""A way of running with correct kernels that sum in another order, and one planted fault."""

from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode

from torchparity.core.observe import Runner
from torchparity.core.target import Way


def _reordered(func, x, weight, *rest, **options):
    if func is F.linear:
        return func(x.flip(-1), weight.flip(-1), *rest, **options)
    return func(x.flip(1), weight.flip(1), *rest, **options)


def wrong_eps(func, *args, **kwargs):
    return func(*args, **{**kwargs, "eps": 1e-4})


def tanh_gelu(func, x, **_):
    return func(x, approximate="tanh")


def in_bf16(func, *args, **kwargs):
    def cast(value):
        return value.bfloat16() if isinstance(value, torch.Tensor) else value

    return func(*map(cast, args), **kwargs).float()


def one_zeroed(func, *args, **kwargs):
    """The largest, since a ReLU or a max-pool that follows would discard most others."""
    out = func(*args, **kwargs)
    keep = torch.ones(out.numel(), dtype=out.dtype).index_fill(0, out.argmax(), 0)
    return out * keep.view(out.shape)


def gradient_high(by):
    def fault(func, *args, **kwargs):
        out = func(*args, **kwargs).clone()
        if out.requires_grad:
            out.register_hook(lambda gradient: gradient * (1 + by))
        return out.clone()

    fault.__name__ = f"gradient_{by:.1%}_high"
    return fault


OPS = {
    nn.Linear: F.linear,
    nn.Conv2d: F.conv2d,
    nn.LayerNorm: F.layer_norm,
    nn.BatchNorm2d: F.batch_norm,
}


@dataclass(frozen=True)
class Fault:
    """Strikes one layer, known by its arguments so that it also strikes that layer alone."""

    kind: Callable
    func: Callable
    module: str
    strikes: Callable

    @staticmethod
    def in_layer(kind, model, name):
        layer = model.get_submodule(name)
        mark = layer.weight.detach().clone()

        def strikes(*args, **kwargs):
            tensors = [a for a in (*args, *kwargs.values()) if isinstance(a, torch.Tensor)]
            return any(t.shape == mark.shape and t.equal(mark.to(t.dtype)) for t in tensors)

        return Fault(kind, OPS[type(layer)], name, strikes)

    @staticmethod
    def in_gelu(name, width):
        return Fault(tanh_gelu, F.gelu, name, lambda x, **_: x.shape[-1] == width)


class _Kernels(TorchFunctionMode):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, fault = kwargs or {}, self.fault
        if fault and func is fault.func and fault.strikes(*args, **kwargs):
            return fault.kind(func, *args, **kwargs)
        if func in (F.linear, F.conv2d):
            return _reordered(func, *args, **kwargs)
        return func(*args, **kwargs)


@dataclass(frozen=True)
class Reordered(Way):
    fault: Fault | None = None
    same_draws = True
    op_by_op = True

    @contextmanager
    def capture(self, module, examples):
        def call(*args, **kwargs):
            with _Kernels(self.fault):
                return module(*args, **kwargs)

        yield Runner(call, module)
