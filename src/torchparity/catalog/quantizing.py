"""Callers that let a quantised module take and return floats."""

from typing import Any

import torch
from torch import nn
from torch.ao import quantization

from torchparity._torch.modules import observed_class
from torchparity.catalog.entry import Variant
from torchparity.core import nest, world

SCALE, ZERO_POINT = 0.06, 64
"""Inputs keep to seven bits, since some x86 kernels saturate on eight."""


class Quantized(nn.Module):
    """Quantises the float arguments of a module or of one of its methods, and undoes it after."""

    def __init__(self, inner: nn.Module, method: str = "__call__", quantize: bool = True) -> None:
        super().__init__()
        self.inner, self.method, self.quantize = inner, method, quantize

    def forward(self, *args: Any) -> Any:
        if self.quantize:
            args = tuple(
                torch.quantize_per_tensor(x, SCALE, ZERO_POINT, torch.quint8) for x in args
            )
        output = getattr(self.inner, self.method)(*args)
        return nest.replace(output, lambda _, x: x.dequantize() if x.is_quantized else x, "output")


class OnOneDNN(Quantized):
    """For the fused kernels that only the oneDNN engine has."""

    def forward(self, *args: Any) -> Any:
        inner: Any = self.inner
        with world.setting(torch.backends.quantized, "engine", "onednn"):
            # Each copy of a module packs its weights for the engine of the moment.
            inner.set_weight_bias(inner.weight(), inner.bias())
            return super().forward(*args)


def quantized(module: Any, _: Variant) -> nn.Module:
    """Wrap a module, and give it an output range if its constructor could not."""
    return Quantized(ranged(module))


def ranged(module: Any) -> Any:
    if getattr(module, "scale", None) == 1:
        for name, value in (("scale", 2 * SCALE), ("zero_point", 2 * ZERO_POINT)):
            held = getattr(module, name)
            setattr(module, name, held.new_tensor(value) if torch.is_tensor(held) else value)
    return module


def weighted(module: Any, v: Variant) -> nn.Module:
    """Fill the weights of a linear layer or a convolution, which construction leaves unset."""
    weight = torch.randn(module.weight().shape) * 0.3
    if v.get("weights") == "per_channel":
        scales = torch.linspace(0.01, 0.03, len(weight))
        zeros = torch.zeros(len(weight), dtype=torch.long)
        weight = torch.quantize_per_channel(weight, scales, zeros, 0, torch.qint8)
    else:
        weight = torch.quantize_per_tensor(weight, 0.02, 0, torch.qint8)
    bias = module.bias()
    module.set_weight_bias(weight, None if bias is None else torch.randn_like(bias))
    return module


def tabled(module: Any, _: Variant) -> nn.Module:
    """Fill the table of an embedding, which construction leaves unset."""
    weight = torch.randn(module.num_embeddings, module.embedding_dim)
    low, high = weight.aminmax(dim=1)
    scales = (high - low) / 255
    module.set_weight(torch.quantize_per_channel(weight, scales, -low / scales, 0, torch.quint8))
    return module


def converted(module: Any, v: Variant) -> nn.Module:
    """Calibrate and convert: the composite modules hold float parts until that is done."""
    cls = type(module)
    module.__class__ = observed_class(cls)
    module.qconfig = quantization.default_qconfig
    quantization.prepare(module.eval(), inplace=True)
    assert v.entry.inputs
    with torch.no_grad():
        module(*(arg for arg in v.entry.inputs(v) if torch.is_tensor(arg)))
    return Quantized(cls.from_observed(module))
