"""The ops that decide something from floats, and so can jump when rounding changes."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from torchparity._torch.dispatch import AtenMode, named_arguments, op_name
from torchparity.core.copying import Convert
from torchparity.core.trial import is_inexact

_TIES_UNSPECIFIED = ("topk", "sort", "kthvalue", "median", "nanmedian", "mode")
_COMPARES = ("argmax", "argmin", "gt", "ge", "lt", "le", "eq", "ne")
_DISCRETE = {*_TIES_UNSPECIFIED, *_COMPARES, "round", "floor", "ceil"} - {"eq", "ne"}
_BREAKS = _DISCRETE | {
    *("max", "min", "eq", "ne", "sign", "sgn", "trunc", "frac", "remainder", "fmod", "atan2"),
    *("angle", "bucketize", "searchsorted", "histc", "nonzero", "threshold", "hardshrink"),
    *("floor_divide", "multinomial", "grid_sampler_2d", "grid_sampler_3d", "max_unpool2d"),
    *("fake_quantize_per_tensor_affine_cachemask", "_fused_moving_avg_obs_fq_helper"),
}
_SMOOTH = re.compile(
    r"(add|sub|rsub|mul|div|neg|pow|r?sqrt|exp|log|erf|sin|cos|tanh|sigmoid|gelu|silu|sum|mean|var"
    r"|(add|b|badd)?mm|convolution|_(safe_|log_)?softmax|_scaled_dot_product.*|mkldnn_rnn_layer"
    r"|native_(batch|layer|group)_norm|avg_pool.d|embedding(_dense)?|index(_select|_put)?|gather"
    r"|where|masked_fill|cat|stack|clone|copy|fill|zero|_unsafe_view|select|slice|new_.*|.*_like"
    r"|constant_pad_nd|tri[lu]|repeat|bernoulli|_to_copy)(_backward|_backward_data)?_?"
)
"""Any op that is not listed is taken to have a kink."""


@dataclass
class Kinks:
    """What the shaken runs of a trial have met."""

    any: bool = False
    discrete: bool = False
    """Whether floats decide integers or booleans, as in routing."""
    breaks: bool = False
    """Whether an output can jump. A ReLU makes only gradients do that."""


class Decisions(AtenMode):
    """Notes the ops that may have a kink, and breaks ties where torch promises no order."""

    def __init__(self, seed: int, kinks: Kinks, rounding: Convert | None = None) -> None:
        """`rounding` is that of a lower precision, which makes ties of its own."""
        super().__init__()
        self._rounding = rounding
        self._generator = torch.Generator().manual_seed(seed)
        self._kinks = kinks

    def run(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = op_name(op)
        if not op.is_view and any(isinstance(a, torch.Tensor) and is_inexact(a) for a in args):
            wide = kwargs.get("dtype") in (None, torch.float32, torch.float64)
            self._kinks.any |= bool(kwargs.get("rounding_mode") or not (wide and _is_smooth(name)))
            self._kinks.discrete |= name in _DISCRETE
            whole = name == "_to_copy" and not kwargs.get("dtype", torch.half).is_floating_point
            self._kinks.breaks |= bool(whole or kwargs.get("rounding_mode") or name in _BREAKS)
        if name in _COMPARES and self._rounding:
            return op(*(self._rounding(a) if torch.is_tensor(a) else a for a in args), **kwargs)
        if name in _TIES_UNSPECIFIED and args[0].dim():
            given = named_arguments(op, args, kwargs)
            if "dim" in given and "indices" not in given:
                return self._ranked(op, args, kwargs, given["dim"], bool(given.get("stable")))
        return op(*args, **kwargs)

    def _ranked(self, op: Any, args: Any, kwargs: Any, dim: int, stable: bool) -> Any:
        tensor = self._rounding(args[0]) if self._rounding else args[0]
        if stable:
            return op(tensor, *args[1:], **kwargs)
        order = torch.randperm(tensor.shape[dim], generator=self._generator).to(tensor.device)
        values, indices = op(tensor.index_select(dim, order), *args[1:], **kwargs)
        return values, order[indices]


@cache
def _is_smooth(name: str) -> bool:
    return _SMOOTH.fullmatch(name) is not None
