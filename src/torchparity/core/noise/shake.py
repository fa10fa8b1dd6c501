"""Eager with every arithmetic result rounded a little differently."""

import math
import re
from functools import cache
from typing import Any

import torch

from torchparity._torch.dispatch import AtenMode, named_arguments, op_name, writes_first_argument
from torchparity.core.noise.jitter import Jitter

_ROUNDS = re.compile(
    r"(add|sub|rsub|mul|div|pow|reciprocal|r?sqrt|exp|expm1|exp2|log|log1p|log2|log10|lerp|erf"
    r"|a?(sin|cos|tan)h?|atan2|sigmoid|gelu|silu|elu|mish|softplus|glu|addcmul|addcdiv"
    r"|(add|b|badd|addb)?mm|(add)?mv|dot|convolution|cumsum|cumprod|prod|logsumexp|std|var"
    r"|(std|var)_mean|_(safe_|log_)?softmax|_scaled_dot_product.*|mkldnn_rnn_layer|_fft_.*"
    r"|.*(batch|layer|group|rms|weight)_norm.*|.*avg_pool.d|upsample_(bi|tri)?(linear|cubic).d"
    r"|grid_sampler_.d|_cdist_forward|_euclidean_dist|.*_loss(_forward)?|_?linalg_.*"
    r"|_native_multi_head_attention|_transformer_encoder_layer_fwd|_embedding_bag.*)"
    r"(_backward|_backward_data)?_?"
)
_SUMS = ("sum", "mean", "linalg_vector_norm")
_TIES_UNSPECIFIED = ("topk", "sort", "kthvalue", "median", "nanmedian", "mode")


class Shake(AtenMode):
    """Selections and copies are left alone, so `x == x.max()` still holds."""

    def __init__(self, jitter: Jitter) -> None:
        super().__init__()
        self._jitter = jitter

    def run(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = op(*args, **kwargs)
        name = op_name(op)
        if name in _SUMS and result.itemsize >= 4:
            # Torch sums pairwise. A correct kernel may keep a running total, which drifts further.
            terms = args[0].numel() / max(result.numel(), 1)
            amplitude = self._jitter.amplitude * max(1.0, math.sqrt(terms) / 16)
            return Jitter(self._jitter.seed, amplitude)(result)
        if not _rounds(name):
            return result
        if isinstance(result, tuple):
            return tuple(self._jitter(t) if isinstance(t, torch.Tensor) else t for t in result)
        if not isinstance(result, torch.Tensor) or "out" in kwargs:
            return result
        moved = self._jitter(result)
        return result.copy_(moved) if writes_first_argument(op) else moved


class ShuffleTies(AtenMode):
    """Breaks ties at random in the ops for which torch promises no order."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(seed)

    def run(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if op_name(op) in _TIES_UNSPECIFIED and args[0].dim():
            given = named_arguments(op, args, kwargs)
            if "dim" in given and not given.get("stable") and "indices" not in given:
                order = torch.randperm(args[0].shape[given["dim"]], generator=self._generator)
                values, indices = op(args[0].index_select(given["dim"], order), *args[1:], **kwargs)
                return values, order[indices]
        return op(*args, **kwargs)


@cache
def _rounds(name: str) -> bool:
    return _ROUNDS.fullmatch(name) is not None
