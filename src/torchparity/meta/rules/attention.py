"""The CPU's fused attention."""

from typing import Any

import torch

from torchparity.meta.layout import Layout, layout
from torchparity.meta.rules.table import require, rule
from torchparity.meta.standins import Call, like_op


@rule("_scaled_dot_product_flash_attention_for_cpu")
def _flash(call: Call, query: Layout, key: Layout, value: Layout, *_: Any) -> Any:
    require(query.ndim == key.ndim == value.ndim == 4, "expected 4-d query, key and value")
    require(query.shape[3] == key.shape[3] == value.shape[3], "head sizes must be equal")
    scores = (*query.shape[:3], key.shape[2])
    if mask := call.named["attn_mask"]:
        pairs = zip(reversed(mask.shape), reversed(scores), strict=False)
        fits = all(have in (1, want) for have, want in pairs)
        require(fits, f"a mask of size {mask.shape} does not fit scores of size {scores}")
    total = query.new(scores[:3], dtype=torch.promote_types(query.dtype, torch.float32))
    return like_op("empty_like", query), _heads_inside(total)


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def _flash_backward(call: Call, grad: Layout, *operands: Any) -> Any:
    return tuple(map(_heads_inside, operands[:3]))


def _heads_inside(like: Layout) -> Layout:
    """Allocated as batch, position, head, and then transposed."""
    batch, heads, length, *rest = like.shape
    outer, position, head, *inner = like.new((batch, length, heads, *rest)).strides
    return layout(like.shape, (outer, head, position, *inner), like.dtype)


@rule("_transformer_encoder_layer_fwd")
def _encoder_layer(call: Call, x: Layout, width: int, *_: Any) -> Layout:
    require(x.ndim == 3 and x.shape[2] == width, f"expected a 3-d input of width {width}")
    return x.new(x.shape)


@rule("_native_multi_head_attention")
def _multi_head(call: Call, query: Layout, key: Layout, value: Layout, *_: Any) -> Any:
    named = call.named
    require(query.ndim == 3 and query.shape[2] == named["embed_dim"], "wrong embedding size")
    require(query.shape == key.shape == value.shape, "query, key and value must have one shape")
    batch, length, _ = query.shape  # type: ignore[assignment]
    heads = () if named["average_attn_weights"] else (named["num_head"],)
    weights = query.new((batch, *heads, length, length)) if named["need_weights"] else None
    return query.new(query.shape), weights


@rule("_nested_tensor_from_mask_left_aligned")
def _never_nested(call: Call, *_: Any) -> bool:
    """`TransformerEncoder` then keeps its padded batch, whose result has the same layout."""
    return False
