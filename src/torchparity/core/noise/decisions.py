"""The ops that decide something from floats, and so can jump when rounding changes."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from torchparity._torch.dispatch import AtenMode, named_arguments, op_name
from torchparity.core.trial import is_inexact

_TIES_UNSPECIFIED = ("topk", "sort", "kthvalue", "median", "nanmedian", "mode")
_DISCRETE = {
    *_TIES_UNSPECIFIED,
    "argmax",
    "argmin",
    "gt",
    "ge",
    "lt",
    "le",
    "round",
    "floor",
    "ceil",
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


class Decisions(AtenMode):
    """Notes the ops that may have a kink, and breaks ties where torch promises no order."""

    def __init__(self, seed: int, kinks: Kinks) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(seed)
        self._kinks = kinks

    def run(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = op_name(op)
        if not op.is_view and any(isinstance(a, torch.Tensor) and is_inexact(a) for a in args):
            wide = kwargs.get("dtype") in (None, torch.float32, torch.float64)
            self._kinks.any |= bool(kwargs.get("rounding_mode") or not (wide and _is_smooth(name)))
            self._kinks.discrete |= name in _DISCRETE
        if name in _TIES_UNSPECIFIED and args[0].dim():
            given = named_arguments(op, args, kwargs)
            if "dim" in given and not given.get("stable") and "indices" not in given:
                order = torch.randperm(args[0].shape[given["dim"]], generator=self._generator)
                order = order.to(args[0].device)
                values, indices = op(args[0].index_select(given["dim"], order), *args[1:], **kwargs)
                return values, order[indices]
        return op(*args, **kwargs)


@cache
def _is_smooth(name: str) -> bool:
    return _SMOOTH.fullmatch(name) is not None
