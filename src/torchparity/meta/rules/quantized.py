"""Dynamically quantised layers, which take and return floats. Quantised tensors are refused."""

from typing import Any

import torch

from torchparity._torch.dispatch import unobserved
from torchparity.meta import errors
from torchparity.meta.layout import layout, read
from torchparity.meta.real import is_real
from torchparity.meta.rules.table import handler, rule
from torchparity.meta.standins import Call
from torchparity.meta.tensor import blank, layout_of


@rule("quantize_per_tensor quantize_per_channel")
def _quantize(call: Call, x: Any, *_: Any) -> Any:
    raise NotImplementedError("quantised tensors are not supported")


@rule("quantized_gru quantized_lstm")
def _recurrent(call: Call, *_: Any) -> Any:
    raise NotImplementedError("quantised recurrent layers are not supported")


def _has_no_channels_yet(call: Call) -> bool:
    return bool(call.named.get("per_row_fake_quant")) and not call.named["running_min"].numel


@handler("_fused_moving_avg_obs_fq_helper", _has_no_channels_yet)
def _first_observation(op: Any, x: torch.Tensor, *rest: Any) -> Any:
    """It gives its four statistics a place for each channel. Real ones are left as they are."""
    switches, statistics, settings = rest[:2], rest[2:6], rest[6:]
    own = [blank(layout_of(t)) if is_real(t) else t for t in statistics]
    return op(x, *switches, *(t.resize_(x.shape[settings[3]]) for t in own), *settings)


def _on_one_sample(op: Any, x: torch.Tensor, *rest: Any) -> torch.Tensor:
    """The weights are packed, and real. The result's first dimension is that of `x`."""
    given = layout_of(x)
    if op.__name__.startswith("linear"):
        with unobserved():
            width = op(torch.zeros(1, x.shape[-1], dtype=x.dtype), *rest).shape[-1]
        return x.new_empty(*x.shape[:-1], width)
    with unobserved():
        sample = torch.empty_strided((1, *given.shape[1:]), given.strides, dtype=x.dtype)
        one = read(op(sample.zero_(), *rest))
    shape = given.shape[0], *one.shape[1:]
    return blank(layout(shape, one.strides, one.dtype, 0, x.device))


def _cell(op: Any, x: torch.Tensor, state: Any, *_: Any) -> Any:
    parts = [state] if isinstance(state, torch.Tensor) else state
    if torch.is_grad_enabled() and any(part.requires_grad for part in parts):
        raise errors.no_rule(op.name(), "its kernel records the state's gradient by itself")
    gate = x.new_empty(parts[0].shape)
    if "lstm" in op.name():
        cell = gate * state[1]
        return gate * cell, cell
    return state - gate if "gru" in op.name() else gate


for _layer in ("linear", "linear_relu"):
    handler(f"quantized::{_layer}_dynamic")(_on_one_sample)
    handler(f"quantized::{_layer}_dynamic_fp16")(_on_one_sample)
for _axes in "123":
    handler(f"quantized::conv{_axes}d_dynamic")(_on_one_sample)
    handler(f"quantized::conv_transpose{_axes}d_dynamic")(_on_one_sample)
for _kind in ("rnn_tanh", "rnn_relu", "gru", "lstm"):
    handler(f"quantized::quantized_{_kind}_cell_dynamic")(_cell)
