"""The ops that a device hands to the CPU, as far as that can be seen.

Some backends warn of it. Otherwise it shows as an op that runs although the device has no kernel
for it. A kernel that quietly copies to the CPU by itself cannot be told from any other.
"""

import re
import warnings
from dataclasses import dataclass, field
from typing import Any

import torch

from torchparity._torch.dispatch import has_own_kernel, op_name
from torchparity.core import nest
from torchparity.core.target import Target
from torchparity.core.trial import Trial
from torchparity.locate.follow import Follower, Place

_WITHOUT_FALLBACK = ("cpu", "cuda", "sim")
_WARNING = re.compile(r"(?is)fall(s|ing)? ?back.*cpu|cpu.*fall(s|ing)? ?back")
_NO_ARITHMETIC = re.compile(r"_to_copy|clone|copy_|_unsafe_view|(new_)?empty.*|_local_scalar_dense")


@dataclass
class Fallbacks:
    ops: dict[str, None] = field(default_factory=dict)
    computed: bool = False
    """Whether the device itself computed anything in the forward pass."""


def cpu_fallbacks(trial: Trial, target: Target) -> Fallbacks:
    found = Fallbacks()
    if target.device.type in _WITHOUT_FALLBACK or not target.way.op_by_op:
        return found

    class Watch(Follower):
        def handle(self, place: Place, op: Any, args: Any, kwargs: Any) -> Any:
            with warnings.catch_warnings(record=True, action="always") as caught:
                result = op(*args, **kwargs)
            if op.is_view or all(t.is_cpu for t in nest.tensors((args, result)).values()):
                return result
            warned = any(_WARNING.search(str(warning.message)) for warning in caught or ())
            if warned or not has_own_kernel(op, target.device.type):
                found.ops[f"aten::{op_name(op)}"] = None
            elif not place.backward and not _NO_ARITHMETIC.fullmatch(op_name(op)):
                found.computed = True
            return result

    first_of_mode = {e.grad: index for index, e in reversed(list(enumerate(trial.examples)))}
    always = torch.is_warn_always_enabled()
    torch.set_warn_always(True)  # many warn only once, and that was in the run for the verdict
    try:
        Watch().follow(trial, target, sorted(first_of_mode.values()))
    finally:
        torch.set_warn_always(always)
    return found
