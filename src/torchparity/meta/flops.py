"""Floating-point operations by op. A multiply-add is two, and any elementwise function is one.

Products follow `torch.utils.flop_counter`, and so leave out the addition of a bias.
"""

import math
from collections.abc import Callable
from typing import Any

from torchparity.meta.layout import Layout, each
from torchparity.meta.standins import Call

Formula = Callable[[dict[str, Any], list[Layout], list[Layout]], int]
"""Of the arguments by name, the operands and the results."""
_FORMULAS: dict[str, Formula] = {}


def count(call: Call, results: Any) -> int | None:
    """None for an op that computes, and has no formula."""
    schema, operands = call.schema, call.operands
    formula = _FORMULAS.get(schema.family)
    if formula is None and "pointwise" in schema.tags:
        formula = _per_result(1)
    moves = schema.family.endswith(("_copy", "_like", "_scatter")) or "inplace_view" in schema.tags
    if formula is None and (moves or schema.namespace in ("c10d", "_c10d_functional", "profiler")):
        return 0
    made = list(each(results, Layout))
    if not any(t.dtype.is_floating_point or t.dtype.is_complex for t in operands):
        return 0
    if formula is None:
        return None
    if schema.family in ("max", "min") and "other" in schema.arguments:
        return made[0].numel
    return formula(call.named, operands, made)


def _row(names: str, formula: Formula) -> None:
    _FORMULAS.update(dict.fromkeys(names.split(), formula))


def _formula(names: str) -> Callable[[Formula], Formula]:
    return lambda formula: _row(names, formula) or formula  # type: ignore[func-returns-value]


def _per_result(cost: int) -> Formula:
    return lambda named, operands, made: cost * made[0].numel if made else 0


def _per_input(cost: int) -> Formula:
    """For each element of the largest operand."""
    return lambda named, operands, made: cost * max(operand.numel for operand in operands)


_row(
    """clone _to_copy copy fill zero cat stack repeat flip roll tril triu index index_select gather
    scatter take put masked_select embedding constant_pad_nd pixel_shuffle pixel_unshuffle
    channel_shuffle im2col select_backward slice_backward diagonal_backward diag_embed new_empty
    new_empty_strided new_zeros new_ones new_full normal uniform bernoulli random exponential
    lift_fresh lift set resize resize_as _local_scalar_dense is_same_size is_pinned _assert_async
    _assert_tensor_metadata _linalg_check_errors _pack_padded_sequence max_unpool2d max_unpool3d
    reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d
    replication_pad3d upsample_nearest1d upsample_nearest2d upsample_nearest3d
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d index_fill
    _nested_tensor_from_mask_left_aligned masked_scatter_backward""",
    lambda *_: 0,
)
_row(
    """masked_fill floor_divide hardswish _prelu_kernel _prelu_kernel_backward elu_backward gelu
    hardshrink_backward hardsigmoid_backward hardswish_backward hardtanh_backward mish threshold
    leaky_relu_backward softplus_backward softshrink_backward mish_backward silu_backward rsub
    log_sigmoid_forward log_sigmoid_backward rrelu_with_noise rrelu_with_noise_backward eq ne lt le
    gt ge native_dropout glu_backward copysign heaviside""",
    _per_result(1),
)
_row("glu addcmul addcdiv addr", _per_result(2))
_row("lerp", _per_result(3))
_row(
    """sum nansum mean prod amax amin aminmax max min argmax argmin all any cumsum cumprod cummax
    cummin topk histc count_nonzero col2im unfold_backward upsample_nearest1d_backward
    upsample_nearest2d_backward upsample_nearest3d_backward reflection_pad1d_backward
    reflection_pad2d_backward reflection_pad3d_backward replication_pad1d_backward
    replication_pad2d_backward replication_pad3d_backward""",
    _per_input(1),
)
_row("norm linalg_vector_norm dot vdot", _per_input(2))
_row("mse_loss mse_loss_backward _log_softmax_backward_data", _per_input(3))
_row(
    """var std var_mean std_mean logsumexp _softmax_backward_data smooth_l1_loss huber_loss
    smooth_l1_loss_backward huber_loss_backward soft_margin_loss soft_margin_loss_backward
    _weight_norm_interface""",
    _per_input(4),
)
_row("_softmax _safe_softmax _log_softmax _masked_softmax", _per_input(5))
_row(
    "binary_cross_entropy binary_cross_entropy_backward binary_cross_entropy_with_logits",
    _per_input(7),
)
_row(
    "nll_loss_forward nll_loss_backward nll_loss2d_forward nll_loss2d_backward",
    lambda named, *_: named["target"].numel,
)
_row(
    """embedding_dense_backward max_pool2d_with_indices_backward max_pool3d_with_indices_backward
    adaptive_max_pool2d_backward adaptive_max_pool3d_backward""",
    lambda named, operands, made: operands[0].numel,
)
_row("index_add scatter_add scatter_reduce index_reduce", lambda _, given, made: given[-1].numel)
_row("index_put _index_put_impl", lambda named, *_: named["values"].numel * named["accumulate"])
_row(
    "_embedding_bag _embedding_bag_forward_only",
    lambda named, *_: named["indices"].numel * named["weight"].shape[1],
)
_row("_embedding_bag_backward", lambda named, *_: named["indices"].numel * named["grad"].shape[1])

for _name, _taps in {"linear1d": 2, "bilinear2d": 4, "trilinear3d": 8, "bicubic2d": 16}.items():
    _row(f"upsample_{_name}", _per_result(2 * _taps))
    _row(f"upsample_{_name}_backward", lambda _, given, made, n=_taps: 2 * n * given[0].numel)  # type: ignore[misc]


@_formula("mm bmm addmm baddbmm addbmm mv addmv _addmm_activation")
def _product(named: dict[str, Any], *_: Any) -> int:
    a, b = [v for k, v in named.items() if isinstance(v, Layout) and k != "out"][-2:]
    return 2 * a.numel * (b.shape[-1] if b.ndim > 1 else 1)


@_formula("linear linear_backward")
def _linear(named: dict[str, Any], operands: list[Layout], _: Any) -> int:
    once = 2 * operands[0].numel * named["weight"].shape[0]
    return once * sum(named.get("output_mask", [True])[:2])


@_formula("_grouped_mm")
def _grouped_product(named: dict[str, Any], operands: list[Layout], _: Any) -> int:
    a, b = operands[:2]
    return 2 * math.prod(a.shape[-2:] if b.ndim == 2 else a.shape) * b.shape[-1]


@_formula("_trilinear")
def _bilinear(named: dict[str, Any], operands: list[Layout], _: Any) -> int:
    """A multiply-add for each combination of the indices, as in `x @ weight`, which dominates."""
    shapes = [list(operand.shape) for operand in operands[:3]]
    for shape, added in zip(shapes, ("expand1", "expand2", "expand3"), strict=True):
        for dim in sorted(named[added]):
            shape.insert(dim, 1)
    return 2 * math.prod(map(max, *shapes))


@_formula("convolution _convolution convolution_backward")
def _convolution(named: dict[str, Any], _: Any, made: list[Layout]) -> int:
    output = named.get("grad_output") or made[0]
    positions = (named["input"] if named["transposed"] else output).shape
    once = 2 * named["weight"].numel * positions[0] * math.prod(positions[2:])
    return once * sum(named.get("output_mask", [True])[:2])


@_formula("native_layer_norm native_group_norm native_batch_norm _native_batch_norm_legit")
def _norm(named: dict[str, Any], *_: Any) -> int:
    """Mean 1 and variance 3 unless they are stored, normalising 2, scale 1 and shift 1."""
    affine = (named["weight"] is not None) + (named["bias"] is not None)
    return named["input"].numel * (4 * named.get("training", True) + 2 + affine)


@_formula("native_layer_norm_backward native_group_norm_backward native_batch_norm_backward")
def _norm_backward(named: dict[str, Any], *_: Any) -> int:
    """Normalising again 2; then 8 for the input (2 with stored statistics), 2 and 1."""
    costs = (8 if named.get("train", True) else 2, 2, 1)
    wanted = zip(costs, named["output_mask"], strict=True)
    return named["input"].numel * (2 + sum(cost for cost, want in wanted if want))


def _pool(axes: int) -> Formula:
    def formula(named: dict[str, Any], _: Any, made: list[Layout]) -> int:
        window = math.prod(named["kernel_size"]) ** (axes // len(named["kernel_size"]))
        return (named.get("grad_output") or made[0]).numel * window

    return formula


_row("max_pool2d_with_indices avg_pool2d avg_pool2d_backward fractional_max_pool2d", _pool(2))
_row("max_pool3d_with_indices avg_pool3d avg_pool3d_backward fractional_max_pool3d", _pool(3))


@_formula(
    """_adaptive_avg_pool2d _adaptive_avg_pool3d adaptive_max_pool2d adaptive_max_pool3d
    _adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward"""
)
def _adaptive_pool(named: dict[str, Any], _: Any, made: list[Layout]) -> int:
    """One for each element of each window. Windows overlap where the sizes do not divide."""
    pairs = zip(named["self"].shape, (named.get("grad_output") or made[0]).shape, strict=True)
    return math.prod(size + windows - math.gcd(size, windows) for size, windows in pairs)


@_formula(
    """_scaled_dot_product_flash_attention_for_cpu
    _scaled_dot_product_flash_attention_for_cpu_backward"""
)
def _attention(named: dict[str, Any], *_: Any) -> int:
    """Two products forward. Backward computes the scores again, and makes four more."""
    return (5 if "grad_out" in named else 2) * 2 * named["query"].numel * named["key"].shape[-2]


@_formula("_native_multi_head_attention _transformer_encoder_layer_fwd")
def _fused_layer(named: dict[str, Any], operands: list[Layout], _: Any) -> int:
    batch, length, width = operands[0].shape
    weights = sum(v.numel for k, v in named.items() if "weight" in k and getattr(v, "ndim", 0) == 2)
    return 2 * batch * length * (weights + 2 * length * width)


@_formula("mkldnn_rnn_layer mkldnn_rnn_layer_backward")
def _lstm(named: dict[str, Any], operands: list[Layout], _: Any) -> int:
    x, inner, outer = operands[:3]
    once = 2 * x.shape[0] * x.shape[1] * (inner.numel + outer.numel)
    return once * (2 if "grad_output" in named else 1)
