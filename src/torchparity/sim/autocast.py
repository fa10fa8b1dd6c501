"""`torch.autocast("sim")`: products in the lower precision, and delicate ops in float32."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from torchparity._torch import private_use
from torchparity._torch.dispatch import aten
from torchparity.core import nest
from torchparity.sim import memory

_LOWER = """mm bmm mv dot addmm addmv addbmm baddbmm matmul linear einsum prelu convolution
    conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding conv_transpose1d
    conv_transpose2d.input conv_transpose3d.input scaled_dot_product_attention
    _thnn_fused_lstm_cell _thnn_fused_gru_cell"""
_FLOAT32 = """softmax.int log_softmax.int layer_norm group_norm rms_norm exp log pow.Tensor_Scalar
    rsqrt reciprocal softplus sum sum.dim_IntList cumsum prod logsumexp linalg_vector_norm cdist
    mse_loss l1_loss smooth_l1_loss huber_loss kl_div nll_loss nll_loss2d cross_entropy_loss
    binary_cross_entropy_with_logits cosine_similarity grid_sampler"""


def _cast(op: Any, lower: bool, *args: Any, **kwargs: Any) -> Any:
    dtype = torch.get_autocast_dtype(memory.NAME) if lower else torch.float32

    def cast(_: str, tensor: torch.Tensor) -> torch.Tensor:
        eligible = memory.is_sim(tensor) and tensor.is_floating_point() and tensor.itemsize < 8
        return tensor.to(dtype) if eligible else tensor

    with private_use.without_autocast():
        args, kwargs = nest.replace((args, kwargs), cast)
        return op(*args, **kwargs)


def kernels() -> dict[str, Callable[..., Any]]:
    return {
        name: partial(_cast, aten(name), names is _LOWER)
        for names in (_LOWER, _FLOAT32)
        for name in names.split()
    }
