"""Where CUDA differs from the CPU in ways that decide memory: autocast, dropout and attention."""

from typing import Any

import torch
from torch.nn import functional

from torchparity.meta.layout import each, swap

_LOWER = frozenset(
    """linear matmul __matmul__ __rmatmul__ mm bmm mv addmm addmv addr addbmm baddbmm einsum prelu
    conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution conv_tbc
    linalg_multi_dot linalg_vecdot scaled_dot_product_attention lstm gru rnn_tanh rnn_relu
    lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell""".split()  # noqa: SIM905
)
_FLOAT32 = frozenset(
    """acos asin cosh sinh tan erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt pow __pow__
    __rpow__ __rdiv__ __rtruediv__ softplus layer_norm group_norm rms_norm norm normalize renorm
    cosine_similarity dist pdist cdist logsumexp
    linalg_vector_norm linalg_matrix_norm interpolate cross_entropy nll_loss mse_loss
    l1_loss smooth_l1_loss huber_loss kl_div poisson_nll_loss cosine_embedding_loss
    hinge_embedding_loss margin_ranking_loss multilabel_margin_loss soft_margin_loss
    multi_margin_loss triplet_margin_loss binary_cross_entropy_with_logits""".split()  # noqa: SIM905
)
_ACCUMULATING = frozenset(["softmax", "log_softmax", "softmin", "sum", "prod", "cumsum", "cumprod"])
"""They are asked for a float32 result, and their operand is not converted."""
_CAST = _LOWER | _FLOAT32 | _ACCUMULATING
_FUSED = (functional.dropout, functional.scaled_dot_product_attention)


def applies(func: Any) -> bool:
    name = getattr(func, "__name__", "")
    return func in _FUSED or (torch.is_autocast_enabled("cuda") and name in _CAST)


def call(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if func is functional.dropout:
        return _dropout(*args, **kwargs)
    if func.__name__ in _ACCUMULATING:
        x = args[0] if args else kwargs["input"]
        given = each((args, kwargs), torch.dtype)
        if not given and x.is_floating_point() and x.dtype != torch.float64:
            kwargs = {**kwargs, "dtype": torch.float32}
    elif torch.is_autocast_enabled("cuda") and kwargs.get("dtype") is None:
        dtype = torch.get_autocast_dtype("cuda") if func.__name__ in _LOWER else torch.float32

        def cast(tensor: torch.Tensor) -> torch.Tensor:
            eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
            return tensor.to(dtype) if eligible else tensor

        args, kwargs = swap((tuple(args), kwargs), torch.Tensor, cast)
    if func is functional.scaled_dot_product_attention:
        # CUDA fuses dropout in. With it the CPU would fall back to saving whole score matrices.
        args = (*args[:4], 0.0, *args[5:]) if args[4:] else args
        kwargs = {name: value for name, value in kwargs.items() if name != "dropout_p"}
    return func(*args, **kwargs)


def _dropout(x: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    """CUDA saves a mask of booleans, where the CPU saves one of floats."""
    if training and 0 < p < 1 and not inplace and x.numel():
        return torch.native_dropout(x, p, True)[0]
    return functional.dropout(x, p, training, inplace)
