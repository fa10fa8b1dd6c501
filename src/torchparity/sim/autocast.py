"""`torch.autocast("sim")`. It has CUDA's rules, which models are written for."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from torchparity._torch import private_use
from torchparity._torch.dispatch import aten
from torchparity.core import nest
from torchparity.sim import memory

_LOWER = """mm bmm mv addmm addmv addr addbmm baddbmm matmul linear einsum linalg_vecdot
    linalg_multi_dot prelu convolution conv1d conv2d conv3d conv1d.padding conv2d.padding
    conv3d.padding conv_tbc conv_transpose1d conv_transpose2d.input conv_transpose3d.input
    scaled_dot_product_attention _thnn_fused_lstm_cell _thnn_fused_gru_cell lstm_cell gru_cell
    rnn_tanh_cell rnn_relu_cell"""
_FLOAT32 = """softmax.int log_softmax.int layer_norm native_layer_norm group_norm rms_norm
    acos asin cosh sinh tan erfinv exp expm1 log log2 log10 log1p rsqrt reciprocal softplus
    pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar sum sum.dim_IntList cumsum prod prod.dim_int
    cumprod logsumexp linalg_vector_norm linalg_matrix_norm linalg_matrix_norm.str_ord renorm
    dist pdist cdist cosine_similarity mse_loss l1_loss smooth_l1_loss huber_loss kl_div nll_loss
    nll_loss2d cross_entropy_loss binary_cross_entropy_with_logits poisson_nll_loss
    cosine_embedding_loss hinge_embedding_loss margin_ranking_loss multilabel_margin_loss
    soft_margin_loss triplet_margin_loss multi_margin_loss upsample_nearest1d upsample_nearest2d
    upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d upsample_trilinear3d
    upsample_bicubic2d _upsample_bilinear2d_aa _upsample_bicubic2d_aa"""
_WIDEST = "bilinear cross dot vdot grid_sampler index_put tensordot scatter_add"

Rule = Callable[[set[torch.dtype]], torch.dtype]
"""From the dtypes of the arguments to the one that they are cast to."""


def _lower(_: set[torch.dtype]) -> torch.dtype:
    return torch.get_autocast_dtype(memory.NAME)


def _widest(given: set[torch.dtype]) -> torch.dtype:
    return next(iter(given)) if len(given) == 1 else torch.float32


_RULES: dict[str, Rule] = {_LOWER: _lower, _FLOAT32: lambda _: torch.float32, _WIDEST: _widest}


def _is_eligible(tensor: torch.Tensor) -> bool:
    return memory.is_sim(tensor) and tensor.is_floating_point() and tensor.itemsize < 8


def _cast(op: Any, rule: Rule, /, *args: Any, **kwargs: Any) -> Any:
    given = args, kwargs
    dtype = rule({t.dtype for t in nest.tensors(given).values() if _is_eligible(t)})
    with private_use.without_autocast():
        args, kwargs = nest.replace(given, lambda _, t: t.to(dtype) if _is_eligible(t) else t)
        return op(*args, **kwargs)


def kernels() -> dict[str, Callable[..., Any]]:
    return {
        name: partial(_cast, aten(name), rule)
        for names, rule in _RULES.items()
        for name in names.split()
    }
