"""Attention and transformers."""

from typing import Any

import torch
from torch import nn

from torchparity.catalog.entry import FLAG, ON, PHASE, SHAPES, Axes, Entry, Made, Variant
from torchparity.catalog.pairs import Rule
from torchparity.catalog.tensors import normal

_WIDTH, _HEADS, _QUERIES, _KEYS = 8, 2, 3, 5

HEADS: Axes = {"embed_dim": (_WIDTH,), "num_heads": (_HEADS,)}
MASKS: Axes = {"mask": ("unmasked", "bool_mask", "float_mask")}
_CALL: Axes = {
    "mask": (*MASKS["mask"], "causal"),
    "key_padding": FLAG,
    **PHASE,
    **SHAPES,
}
_LAYER: Axes = {
    "d_model": (_WIDTH,),
    "nhead": (_HEADS,),
    "dim_feedforward": (6,),
    "dropout": (0.0, 0.2),
    "activation": ("relu", "gelu"),
    "layer_norm_eps": (1e-5, 0.1),
    "batch_first": FLAG,
    "norm_first": FLAG,
    "bias": ON,
}
_NORM = (None, Made("norm", lambda: nn.LayerNorm(_WIDTH)))
_BATCH_FIRST = "batch_first"


def _layers(cls: type) -> tuple[Made, ...]:
    return (
        Made("sequence_first", lambda: cls(_WIDTH, _HEADS, 6, 0.0)),
        Made(_BATCH_FIRST, lambda: cls(_WIDTH, _HEADS, 6, 0.0, batch_first=True)),
    )


def _sequence(v: Variant, length: int, width: int | None = None) -> torch.Tensor:
    layer = v.get("encoder_layer") or v.get("decoder_layer")
    first = layer.label == _BATCH_FIRST if layer else v.get("batch_first")
    return normal(*((*v.lead, length) if first else (length, *v.lead)), width or _WIDTH)


def _mask(v: Variant, rows: int, columns: int) -> torch.Tensor | None:
    """No mask hides the first key, since a query that sees no key gives NaN."""
    kind = v.get("mask", "unmasked")
    if kind == "unmasked":
        return None
    if kind == "causal":
        return torch.ones(rows, columns, dtype=torch.bool).triu(1)
    lead = (_HEADS * (2 if v.lead else 1),) if v.get("per_head") else ()
    if kind == "float_mask":
        return normal(*lead, rows, columns)
    hidden = torch.rand(*lead, rows, columns) < 0.4
    hidden[..., 0] = False
    hidden[..., 0, 1] = True
    return hidden


def _padding(v: Variant, length: int) -> torch.Tensor | None:
    if not v.get("key_padding"):
        return None
    padded = torch.arange(length) >= torch.tensor(
        [[length - 1], [length]] if v.lead else length - 1
    )
    # torch deprecates masks of two types in one call.
    return padded * -1e4 if v["mask"] == "float_mask" else padded


def _given(**kwargs: Any) -> dict[str, Any]:
    return {name: value for name, value in kwargs.items() if value is not None}


def _causal(v: Variant) -> bool | None:
    return v.get("mask") == "causal" or None


def attend(v: Variant) -> tuple[Any, ...]:
    query = _sequence(v, _QUERIES)
    key, value = _sequence(v, _KEYS, v.get("kdim")), _sequence(v, _KEYS, v.get("vdim"))
    keys = _KEYS
    if v.get("self_attention"):
        key, value, keys = query, query, _QUERIES
    kwargs = _given(
        attn_mask=_mask(v, _QUERIES, keys),
        key_padding_mask=_padding(v, keys),
        is_causal=_causal(v),
        need_weights=v.get("need_weights"),
        average_attn_weights=v.get("average_attn_weights"),
    )
    return query, key, value, kwargs


def _encode(v: Variant) -> tuple[Any, ...]:
    name = "mask" if v.get("encoder_layer") else "src_mask"
    masks = {name: _mask(v, _KEYS, _KEYS), "src_key_padding_mask": _padding(v, _KEYS)}
    return _sequence(v, _KEYS), _given(**masks, is_causal=_causal(v))


def _decoder_masks(v: Variant) -> dict[str, Any]:
    return _given(
        tgt_mask=_mask(v, _QUERIES, _QUERIES),
        memory_mask=_mask(v, _QUERIES, _KEYS),
        tgt_key_padding_mask=_padding(v, _QUERIES),
        memory_key_padding_mask=_padding(v, _KEYS),
        tgt_is_causal=_causal(v),
    )


def _decode(v: Variant) -> tuple[Any, ...]:
    return _sequence(v, _QUERIES), _sequence(v, _KEYS), _decoder_masks(v)


def _transform(v: Variant) -> tuple[Any, ...]:
    masks = _given(src_mask=_mask(v, _KEYS, _KEYS), src_key_padding_mask=_padding(v, _KEYS))
    return _sequence(v, _KEYS), _sequence(v, _QUERIES), masks | _decoder_masks(v)


_ATTENTION_RULES: list[Rule] = [
    lambda self_attention, kdim, vdim: not (self_attention and (kdim or vdim)),
    lambda per_head, mask: not per_head or mask.endswith("_mask"),
    lambda need_weights, average_attn_weights: need_weights or average_attn_weights,
]
# The fused kernels of inference run only when all of these meet.
_FUSED: list[dict[str, Any]] = [
    {"batch_first": True, **extra} for extra in ({}, {"mask": "bool_mask"}, {"key_padding": True})
]
# Each on its own too: in a runtime that lacks another option of a row, that row tests nothing.
_ALONE: list[dict[str, Any]] = [
    *({"mask": mask} for mask in _CALL["mask"]),
    {"key_padding": True},
    {"batch": "unbatched"},
    {"layout": "noncontiguous", "phase": "train"},
]
_DROPPING: list[dict[str, Any]] = [{"dropout": 0.2, "phase": "train"}]
_ATTENTION_ALONE: list[dict[str, Any]] = [
    {"bias": False},
    {"add_bias_kv": True},
    {"add_zero_attn": True},
    {"kdim": 6, "vdim": 4},
    {"average_attn_weights": False},
    {"per_head": True, "mask": "float_mask"},
]
_STACKED: list[dict[str, Any]] = [{"num_layers": 2, "norm": _NORM[1]}]

ENTRIES = [
    Entry(
        "MultiheadAttention",
        {
            **HEADS,
            "dropout": (0.0, 0.2),
            "bias": ON,
            "add_bias_kv": FLAG,
            "add_zero_attn": FLAG,
            "kdim": (None, 6),
            "vdim": (None, 4),
            "batch_first": FLAG,
        },
        attend,
        {
            "self_attention": FLAG,
            "need_weights": ON,
            "average_attn_weights": ON,
            "per_head": FLAG,
            **_CALL,
        },
        _ATTENTION_RULES,
        also=[
            *_ALONE,
            *_ATTENTION_ALONE,
            *_DROPPING,
            *({**row, "self_attention": True} for row in _FUSED),
        ],
    ),
    Entry("TransformerEncoderLayer", _LAYER, _encode, _CALL, also=_ALONE + _FUSED + _DROPPING),
    Entry("TransformerDecoderLayer", _LAYER, _decode, _CALL, also=_ALONE + _DROPPING),
    Entry(
        "TransformerEncoder",
        {
            "encoder_layer": _layers(nn.TransformerEncoderLayer),
            "num_layers": (1, 2),
            "norm": _NORM,
            "enable_nested_tensor": FLAG,
        },
        _encode,
        _CALL,
        also=_ALONE + _STACKED,
    ),
    Entry(
        "TransformerDecoder",
        {"decoder_layer": _layers(nn.TransformerDecoderLayer), "num_layers": (1, 2), "norm": _NORM},
        _decode,
        _CALL,
        also=_ALONE + _STACKED,
    ),
    Entry(
        "Transformer",
        {**_LAYER, "num_encoder_layers": (1,), "num_decoder_layers": (1,)},
        _transform,
        _CALL,
        also=_ALONE,
    ),
]
