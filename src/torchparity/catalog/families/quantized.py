"""The modules of torch.ao.nn that compute in integers."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from torchparity.catalog import quantizing
from torchparity.catalog.entry import BATCH, FLAG, LAYOUT, Axes, Entry, Made, Variant, randn
from torchparity.catalog.families import attention, recurrent
from torchparity.catalog.families.convolutions import DIMS, image, small_convolution
from torchparity.catalog.families.linear import LINEAR, TABLE, bags, features, tokens
from torchparity.catalog.families.norms import EPS, shifted
from torchparity.catalog.families.simulated import LINEAR_, two_images
from torchparity.catalog.quantizing import OnOneDNN, Quantized, quantized, ranged, weighted
from torchparity.catalog.tensors import CHANNELS, normal, positive

_RANGE: Axes = {"scale": (0.04,), "zero_point": (128,)}
_OUTPUT_RANGE: Axes = {"output_scale": (0.04,), "output_zero_point": (128,)}
_WEIGHTS: Axes = {"weights": ("per_tensor", "per_channel"), **LAYOUT}
_VALUES = randn(CHANNELS, 6, scale=2)
_NO_ONEDNN = "" if "onednn" in torch.backends.quantized.supported_engines else "it needs oneDNN"


def _static(module: nn.Module, v: Variant) -> nn.Module:
    return quantized(weighted(module, v), v)


def _onednn(name: str, options: Axes, inputs: Any) -> Entry:
    return Entry(
        f"ao.intrinsic.quantized.{name}",
        options,
        inputs,
        finish=lambda module, v: OnOneDNN(ranged(weighted(module, v))),
        uncallable=_NO_ONEDNN,
    )


def _normalizing(size: int) -> Axes:
    return {
        "weight": (Made("weight", lambda: nn.Parameter(positive(size))),),
        "bias": (Made("bias", lambda: nn.Parameter(normal(size))),),
        **_RANGE,
        **EPS,
    }


def _dimensioned(dims: int) -> Iterator[Entry]:
    small, inputs = small_convolution(dims), image(dims)
    grouped: Axes = {**small, "groups": (1, 2)}
    padded: Axes = {**grouped, "padding_mode": ("zeros", "reflect") if dims < 3 else ("zeros",)}
    yield Entry(f"ao.quantized.Conv{dims}d", padded, inputs, _WEIGHTS, finish=_static)
    yield Entry(f"ao.quantized.ConvTranspose{dims}d", small, inputs, finish=_static)
    yield Entry(f"ao.intrinsic.quantized.ConvReLU{dims}d", small, inputs, finish=_static)
    yield Entry(f"ao.quantized.dynamic.Conv{dims}d", grouped, inputs, finish=weighted)
    yield Entry(f"ao.quantized.dynamic.ConvTranspose{dims}d", small, inputs, finish=weighted)
    channels: Axes = {"num_features": (CHANNELS,), **EPS}
    norms: dict[str, Axes] = {
        "quantized.InstanceNorm": {**channels, **_normalizing(CHANNELS), "affine": (True,)}
    }
    if dims > 1:
        norms |= {"quantized.BatchNorm": channels, "intrinsic.quantized.BNReLU": channels}
    for name, options in norms.items():
        yield Entry(f"ao.{name}{dims}d", options, shifted(dims), finish=quantized)


def _arithmetic(name: str, quantize: bool) -> Entry:
    return Entry(
        f"ao.quantized.{name}",
        {},
        lambda v: (normal(3, 4), normal(3, 4)),
        {"method": ("add", "mul", "add_relu"), **LAYOUT},
        finish=lambda module, v: Quantized(ranged(module), v["method"], quantize),
    )


_POINTWISE: dict[str, Axes] = {
    "DeQuantize": {},
    "Dropout": {"p": (0.5,)},
    "ELU": {**_RANGE, "alpha": (1.0, 0.5)},
    "Hardswish": _RANGE,
    "LeakyReLU": {**_RANGE, "negative_slope": (0.01, 0.3)},
    "PReLU": {**_OUTPUT_RANGE, "num_parameters": (1, CHANNELS)},
    "ReLU6": {"inplace": FLAG},
    "Sigmoid": _OUTPUT_RANGE,
    "Softmax": {"dim": (-1, 1), "scale": (1 / 256,), "zero_point": (0,)},
}
_SAME_SIZE: Axes = {**small_convolution(2), "kernel_size": (3,), "stride": (1,), "padding": (1,)}
# Its `dtype` is the type to quantise to, and no factory argument, so it goes by position.
_TYPES = (
    Made("quint8", lambda: (0.04, 128, torch.quint8)),
    Made("qint8", lambda: (0.04, 3, torch.qint8)),
)

ENTRIES = [
    *(entry for dims in DIMS for entry in _dimensioned(dims)),
    *(
        Entry(f"ao.quantized.{name}", options, _VALUES, finish=quantized)
        for name, options in _POINTWISE.items()
    ),
    Entry(
        "ao.quantized.Quantize",
        {"args": _TYPES},
        _VALUES,
        finish=lambda module, _: Quantized(module, quantize=False),
    ),
    Entry(
        "ao.quantized.Linear",
        LINEAR_,
        features,
        {"batch": ("batched", "sequence"), **_WEIGHTS},
        finish=_static,
    ),
    Entry("ao.intrinsic.quantized.LinearReLU", LINEAR, features, _WEIGHTS, finish=_static),
    _onednn("LinearLeakyReLU", {**LINEAR, "negative_slope": (0.3,)}, features),
    _onednn("LinearTanh", LINEAR, features),
    _onednn("ConvAdd2d", _SAME_SIZE, two_images),
    _onednn("ConvAddReLU2d", _SAME_SIZE, two_images),
    Entry(
        "ao.quantized.LayerNorm",
        {"normalized_shape": (5,), **_normalizing(5)},
        shifted(1),
        finish=quantized,
    ),
    Entry(
        "ao.quantized.GroupNorm",
        {"num_groups": (2, 1), "num_channels": (CHANNELS,), **_normalizing(CHANNELS)},
        shifted(2),
        finish=quantized,
    ),
    Entry("ao.quantized.Embedding", TABLE, tokens, BATCH, finish=quantizing.tabled),
    Entry(
        "ao.quantized.EmbeddingBag",
        {**TABLE, "include_last_offset": FLAG},
        bags,
        {"bags": ("offsets", "empty_bag"), "weighted": FLAG},
        finish=quantizing.tabled,
    ),
    Entry(
        "ao.quantized.LSTM",
        {**recurrent.CELL, "bias": (True,)},
        recurrent.sequence,
        finish=quantizing.converted,
    ),
    Entry(
        "ao.quantized.MultiheadAttention",
        attention.HEADS,
        attention.attend,
        finish=quantizing.converted,
    ),
    _arithmetic("QFunctional", quantize=True),
    _arithmetic("FloatFunctional", quantize=False),
    _arithmetic("FXFloatFunctional", quantize=False),
    Entry("ao.quantized.dynamic.Linear", LINEAR_, features, _WEIGHTS, finish=weighted),
    Entry("ao.intrinsic.quantized.dynamic.LinearReLU", LINEAR, features, _WEIGHTS, finish=weighted),
    *(
        Entry(
            f"ao.quantized.dynamic.{name}Cell", recurrent.CELL, recurrent.step, recurrent.STATEFUL
        )
        for name in ("RNN", "GRU", "LSTM")
    ),
    Entry("ao.quantized.dynamic.GRU", recurrent.LAYERS, recurrent.sequence, recurrent.STATEFUL),
    # Its kernel demands biases.
    Entry(
        "ao.quantized.dynamic.LSTM",
        {**recurrent.LAYERS, "bias": (True,)},
        recurrent.sequence,
        recurrent.STATEFUL,
    ),
]
