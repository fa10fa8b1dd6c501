"""The modules of torch.ao.nn that compute in floats: fused, QAT, quantizable and reference."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.ao import quantization

from torchparity.catalog.entry import FLAG, LAYOUT, ON, PHASE, SHAPES, Axes, Entry, Made, Variant
from torchparity.catalog.families import attention, recurrent
from torchparity.catalog.families.convolutions import DIMS, OBLONG, image, small_convolution
from torchparity.catalog.families.linear import LINEAR, RANKS, TABLE, bags, features, tokens
from torchparity.catalog.tensors import CHANNELS, SPACE, normal

LINEAR_: Axes = {"in_features": (5,), "out_features": (3,), "bias_": ON}
"""Some of the linear layers spell `bias` with an underscore."""
_MODES: Axes = {**PHASE, **LAYOUT}
_QCONFIG: Axes = {
    "qconfig": (
        Made("per_channel", lambda: quantization.get_default_qat_qconfig("fbgemm")),
        Made("per_tensor", lambda: quantization.default_qat_qconfig),
    )
}
_TABLE_QCONFIG: Axes = {
    "qconfig": (Made("per_row", lambda: quantization.default_embedding_qat_qconfig),)
}
_DYNAMIC_QCONFIG: Axes = {
    "qconfig": (Made("dynamic", lambda: quantization.default_dynamic_qat_qconfig),)
}
_NORMED: Axes = {"eps": (1e-5, 0.1), "freeze_bn": FLAG}
_PADDED: Axes = {**TABLE, "padding_idx": (None, 1)}
_BAG: Axes = {**_PADDED, "mode": ("mean", "sum", "max")}


def _part(make: Callable[[], Any]) -> tuple[Made]:
    return (Made("plain", make),)


_RELU: Axes = {"relu": _part(nn.ReLU)}
_LINEAR: Axes = {"linear": _part(lambda: nn.Linear(5, 3))}


def _per_tensor() -> dict[str, Any]:
    return {
        "qscheme": torch.per_tensor_affine,
        "dtype": torch.qint8,
        "scale": 0.02,
        "zero_point": 1,
    }


def _qparams(channels: int) -> Axes:
    def per_channel() -> dict[str, Any]:
        return _per_tensor() | {
            "qscheme": torch.per_channel_affine,
            "scale": torch.linspace(0.01, 0.03, channels),
            "zero_point": torch.zeros(channels, dtype=torch.int),
            "axis": 0,
        }

    return {"weight_qparams": (Made("per_tensor", _per_tensor), Made("per_channel", per_channel))}


def _qparams_dict(*suffixes: str) -> Axes:
    def make() -> dict[str, Any]:
        names = [f"weight_{side}{suffix}" for suffix in suffixes for side in ("ih", "hh")]
        return {**{name: _per_tensor() for name in names}, "is_decomposed": False}

    return {"weight_qparams_dict": _part(make)}


def _dimensioned(dims: int) -> Iterator[Entry]:
    convolution, norm = getattr(nn, f"Conv{dims}d"), getattr(nn, f"BatchNorm{dims}d")
    conv: Axes = {"conv": _part(lambda: convolution(CHANNELS, CHANNELS, OBLONG[dims]))}
    bn = _part(lambda: norm(CHANNELS))
    small, inputs = small_convolution(dims), image(dims)
    qat: Axes = {**small, **_QCONFIG}
    tables: list[tuple[str, Axes, Axes]] = [
        ("intrinsic.ConvReLU", {**conv, **_RELU}, LAYOUT),
        ("intrinsic.ConvBn", {**conv, "bn": bn}, _MODES),
        ("intrinsic.ConvBnReLU", {**conv, "bn": bn, **_RELU}, _MODES),
        *[("intrinsic.BNReLU", {"batch_norm": bn, **_RELU}, _MODES)] * (dims > 1),
        ("qat.Conv", {**qat, "padding_mode": ("zeros", "reflect")}, LAYOUT),
        ("intrinsic.qat.ConvReLU", qat, LAYOUT),
        ("intrinsic.qat.ConvBn", {**qat, **_NORMED}, _MODES),
        ("intrinsic.qat.ConvBnReLU", {**qat, **_NORMED}, _MODES),
        ("quantized.reference.Conv", {**small, **_qparams(4)}, LAYOUT),
        ("quantized.reference.ConvTranspose", {**small, **_qparams(4)}, LAYOUT),
    ]
    return (Entry(f"ao.{name}{dims}d", options, inputs, call) for name, options, call in tables)


def two_images(v: Variant) -> tuple[Any, ...]:
    return normal(2, CHANNELS, *SPACE[2]), normal(2, CHANNELS, *SPACE[2])


def _rows(_: Variant) -> tuple[Any, ...]:
    return (normal(6, 5),)


def _fill_bias(module: Any) -> None:
    """torch leaves the bias of the QAT LinearBn1d uninitialised."""
    if module.bias is not None:
        nn.init.normal_(module.bias)


_CONV_ADD: Axes = {
    "conv": _part(lambda: nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1)),
    "add": _part(lambda: torch.add),
}
_CELL: Axes = {**recurrent.CELL, **_qparams_dict("")}
_STACK: Axes = {
    **recurrent.LAYERS,
    **_qparams_dict("_l0", "_l0_reverse", "_l1", "_l1_reverse"),
}

ENTRIES = [
    *(entry for dims in DIMS for entry in _dimensioned(dims)),
    Entry("ao.intrinsic.LinearReLU", {**_LINEAR, **_RELU}, _rows),
    Entry("ao.intrinsic.LinearTanh", {**_LINEAR, "tanh": _part(nn.Tanh)}, _rows),
    Entry("ao.intrinsic.LinearLeakyReLU", {**_LINEAR, "leaky_relu": _part(nn.LeakyReLU)}, _rows),
    Entry(
        "ao.intrinsic.LinearBn1d",
        {**_LINEAR, "bn": _part(lambda: nn.BatchNorm1d(3))},
        _rows,
        _MODES,
    ),
    Entry("ao.intrinsic.ConvAdd2d", _CONV_ADD, two_images),
    Entry("ao.intrinsic.ConvAddReLU2d", {**_CONV_ADD, **_RELU}, two_images),
    Entry("ao.qat.Linear", {**LINEAR, **_QCONFIG}, features, RANKS),
    Entry("ao.qat.dynamic.Linear", {**LINEAR, **_DYNAMIC_QCONFIG}, features),
    Entry("ao.qat.Embedding", {**_PADDED, **_TABLE_QCONFIG}, tokens, SHAPES),
    Entry("ao.qat.EmbeddingBag", {**_BAG, **_TABLE_QCONFIG}, bags),
    Entry("ao.intrinsic.qat.LinearReLU", {**LINEAR, **_QCONFIG}, _rows),
    Entry(
        "ao.intrinsic.qat.LinearBn1d",
        {**LINEAR, **_QCONFIG, **_NORMED},
        _rows,
        _MODES,
        mend=_fill_bias,
    ),
    Entry(
        "ao.quantizable.LSTMCell",
        {"input_dim": (3,), "hidden_dim": (5,), "bias": ON, "split_gates": FLAG},
        recurrent.step,
        recurrent.STATEFUL,
    ),
    Entry(
        "ao.quantizable.LSTM",
        {**recurrent.LAYERS, "split_gates": FLAG},
        recurrent.sequence,
        # torch sizes the second layer for one direction, and then raises.
        rules=[lambda num_layers, bidirectional: num_layers == 1 or not bidirectional],
    ),
    Entry(
        "ao.quantizable.MultiheadAttention",
        {**attention.HEADS, "bias": ON, "add_zero_attn": FLAG, "batch_first": FLAG},
        attention.attend,
        {**attention.MASKS, **LAYOUT},
    ),
    Entry("ao.quantized.reference.Linear", {**LINEAR_, **_qparams(3)}, features, RANKS),
    Entry("ao.quantized.reference.Embedding", {**_PADDED, **_qparams(5)}, tokens),
    Entry("ao.quantized.reference.EmbeddingBag", {**_BAG, **_qparams(5)}, bags),
    *(
        Entry(f"ao.quantized.reference.{name}Cell", _CELL, recurrent.step, recurrent.STATEFUL)
        for name in ("RNN", "GRU", "LSTM")
    ),
    *(
        Entry(f"ao.quantized.reference.{name}", _STACK, recurrent.sequence, recurrent.STATEFUL)
        for name in ("GRU", "LSTM")
    ),
]
