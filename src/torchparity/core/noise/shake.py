"""Eager with every arithmetic result rounded a little differently."""

import math
import re
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from torchparity._torch.dispatch import (
    RUNNING_STATISTICS,
    AtenMode,
    named_arguments,
    op_name,
    writes_first_argument,
)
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
_MOST_MEAN_DRIFT = 16
"""Inductor's mean is up to 13 steps off after 2,000 terms. It sums longer ones in parts."""


def _in_lanes(args: Any, part: torch.Tensor, result: Any) -> float:
    """A total kept in vector lanes, whose roundings are as good as random."""
    return math.sqrt(args[0].numel() / part.numel()) / 2


def _one_by_one(args: Any, part: torch.Tensor, result: Any) -> float:
    """A total down an outer axis. Equal terms, as a pooled gradient has, all round one way."""
    return max(args[0].numel() / part.numel() / 8, _in_lanes(args, part, result))


def _sum(args: Any, part: torch.Tensor, result: Any) -> float:
    axes = args[1] if len(args) > 1 and isinstance(args[1], list) else None
    outer = axes and not {-1, args[0].dim() - 1} & set(axes)
    return (_one_by_one if outer else _in_lanes)(args, part, result)


def _batch_norm_backward(args: Any, part: torch.Tensor, result: Any) -> float:
    if part.dim() == 1:
        return _one_by_one(args, part, result)
    training = next(arg for arg in args if isinstance(arg, bool))
    return training * part.numel() / part.shape[1] / 32  # it subtracts those totals


Drift = Callable[[Any, torch.Tensor, Any], float]
_DRIFTS: dict[str, Drift] = {
    # Torch sums pairwise, and another correct kernel may keep a running total.
    r"sum|mean": _sum,
    r"cum(sum|prod)_?": lambda args, part, _: math.sqrt((part.shape or [1])[args[1]]) / 2,
    r"var|std|linalg_vector_norm|.*avg_pool.d|.*_loss(_forward)?": _in_lanes,
    r".*batch_norm_backward": _batch_norm_backward,
    r".*(layer|group)_norm_backward": _one_by_one,
    r"convolution_backward": lambda a, part, r: _one_by_one(a, part, r) * (part.dim() == 1),
    # The squares of zeros all round one way, in each of many lanes.
    r".*(batch|layer|group)_norm.*": lambda args, _, result: (
        args[0].numel() / result[1].numel() / 512 if result[1].numel() else 1
    ),
    # The coordinates are rounded, and they are as large as the image.
    r"upsample_.*": lambda args, part, _: max(*args[0].shape[2:], *part.shape[2:]) / 8,
}
"""How many times more than once an op may round, from its arguments and its results."""


class Shake(AtenMode):
    """Selections and copies are left alone, so `x == x.max()` still holds."""

    def __init__(self, jitter: Jitter) -> None:
        super().__init__()
        self._jitter = jitter

    def run(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = op(*args, **kwargs)
        name = op_name(op)
        if not rounds(name) or "out" in kwargs:
            return result
        if name == "native_batch_norm" and (given := named_arguments(op, args, kwargs))["training"]:
            self._move_statistics(given, args, result)
            self._move_centre(given, args, result)
        if name == "_euclidean_dist":  # the root of a difference of squares, which may cancel
            squares = args[0].square().sum(-1)[..., None] + args[1].square().sum(-1)[..., None, :]
            return (result.square() + (self._jitter(squares) - squares)).clamp(min=0).sqrt()
        if isinstance(result, tuple):
            return tuple(self._moved(part, name, args, result) for part in result)
        moved = self._moved(result, name, args, result)
        return result.copy_(moved) if writes_first_argument(op) else moved

    def _move_statistics(self, given: dict[str, Any], args: Any, result: Any) -> None:
        """The batch's mean may be one running total for each channel, and its variance too."""
        _, mean, scale = result
        drift = min(max(_one_by_one(args, mean, result), 1), _MOST_DRIFT)
        jitter = Jitter(self._jitter.seed, self._jitter.amplitude * drift)
        for name, batch in zip(RUNNING_STATISTICS, (mean, scale**-2), strict=True):
            if given[name] is not None and mean.itemsize >= 4:
                given[name].data.add_(jitter(batch) - batch, alpha=given["momentum"])

    def _move_centre(self, given: dict[str, Any], args: Any, result: Any) -> None:
        """Eager sums the mean in float64. A float32 one shows where it dwarfs the spread."""
        output, mean, scale = result
        if output.itemsize >= 4 and output.numel():
            drift = min(max(_in_lanes(args, mean, result) / 2, 1), _MOST_MEAN_DRIFT)
            shift = (Jitter(self._jitter.seed, self._jitter.amplitude * drift)(mean) - mean) * scale
            shift *= 1 if given["weight"] is None else given["weight"]
            output.add_(shift.view(-1, *[1] * (output.dim() - 2)))

    def _moved(self, part: Any, name: str, args: Any, result: Any) -> Any:
        if not isinstance(part, torch.Tensor) or not part.numel() or part.is_nested:
            return part
        drift = 1.0
        if part.itemsize >= 4 and (rule := _drift_rule(name)):  # half types compute in float32
            drift = min(max(rule(args, part, result), 1), _MOST_DRIFT)
        return Jitter(self._jitter.seed, self._jitter.amplitude * drift)(part)


@cache
def rounds(name: str) -> bool:
    return _ROUNDS.fullmatch(name) is not None


@cache
def _drift_rule(name: str) -> Drift | None:
    return next((rule for pattern, rule in _DRIFTS.items() if re.fullmatch(pattern, name)), None)
