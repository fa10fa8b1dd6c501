"""Eager with every arithmetic result rounded a little differently."""

import math
import re
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from torchparity._torch.dispatch import AtenMode, named_arguments, op_name, writes_first_argument
from torchparity.core.noise.jitter import Jitter

_ROUNDS = re.compile(
    r"(add|sub|rsub|mul|div|pow|reciprocal|r?sqrt|exp|expm1|exp2|log|log1p|log2|log10|lerp|erf"
    r"|a?(sin|cos|tan)h?|atan2|sigmoid|gelu|silu|elu|mish|softplus|glu|addcmul|addcdiv"
    r"|(add|b|badd|addb)?mm|(add)?mv|dot|convolution|sum|mean|cumsum|cumprod|prod|logsumexp|std|var"
    r"|(std|var)_mean|_(safe_|log_)?softmax|_scaled_dot_product.*|mkldnn_rnn_layer|_fft_.*"
    r"|.*(batch|layer|group|rms|weight)_norm.*|.*avg_pool.d|upsample_(bi|tri)?(linear|cubic).d"
    r"|grid_sampler_.d|_cdist_forward|_euclidean_dist|.*_loss(_forward)?|_?linalg_.*"
    r"|_native_multi_head_attention|_transformer_encoder_layer_fwd|_embedding_bag.*)"
    r"(_backward|_backward_data)?_?"
)
_MOST_DRIFT = 128


def _running_total(source: torch.Tensor, part: torch.Tensor, result: Any) -> float:
    return math.sqrt(source.numel() / part.numel()) / 2


Drift = Callable[[torch.Tensor, torch.Tensor, Any], float]
_DRIFTS: dict[str, Drift] = {
    # Torch sums pairwise, and another correct kernel may keep a running total.
    r"sum|mean|var|std|linalg_vector_norm|.*avg_pool.d|.*_loss(_forward)?": _running_total,
    r".*(batch|layer|group)_norm_backward": _running_total,
    r"convolution_backward": lambda s, part, r: _running_total(s, part, r) * (part.dim() == 1),
    # The statistics are summed in vector lanes, and the squares of zeros all round one way.
    r".*(batch|layer|group)_norm.*": lambda source, _, result: (
        source.numel() / result[1].numel() / 512 if result[1].numel() else 1
    ),
    # The coordinates are rounded, and they are as large as the image.
    r"upsample_.*": lambda source, part, _: max(*source.shape[2:], *part.shape[2:]) / 8,
}
"""How many times more than once an op may round, from its first argument and its results."""
_TIES_UNSPECIFIED = ("topk", "sort", "kthvalue", "median", "nanmedian", "mode")


class Shake(AtenMode):
    """Selections and copies are left alone, so `x == x.max()` still holds."""

    def __init__(self, jitter: Jitter) -> None:
        super().__init__()
        self._jitter = jitter

    def run(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = op(*args, **kwargs)
        name = op_name(op)
        if not _rounds(name) or "out" in kwargs:
            return result
        if isinstance(result, tuple):
            return tuple(self._moved(part, name, args[0], result) for part in result)
        moved = self._moved(result, name, args[0], result)
        return result.copy_(moved) if writes_first_argument(op) else moved

    def _moved(self, part: Any, name: str, source: Any, result: Any) -> Any:
        if not isinstance(part, torch.Tensor) or not part.numel() or part.is_nested:
            return part
        drift = 1.0
        if part.itemsize >= 4 and (rule := _drift_rule(name)):  # half types compute in float32
            drift = min(max(rule(source, part, result), 1), _MOST_DRIFT)
        return Jitter(self._jitter.seed, self._jitter.amplitude * drift)(part)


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


@cache
def _drift_rule(name: str) -> Drift | None:
    return next((rule for pattern, rule in _DRIFTS.items() if re.fullmatch(pattern, name)), None)
