"""The ops that a device hands to the CPU, as far as that can be seen.

Some backends warn of it. Otherwise it shows as an op that runs although the device has no kernel
for it. A kernel that quietly copies to the CPU by itself cannot be told from any other.
"""

import re
import warnings
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Fallbacks:
    ops: list[str]
    computed: bool = True
    """Whether the device itself computed anything in the forward pass."""


def cpu_fallbacks(trial: Trial, target: Target) -> Fallbacks:
    if target.device.type in _WITHOUT_FALLBACK or not target.way.op_by_op:
        return Fallbacks([])
    watch = _Watch(target.device.type)
    first_of_mode = {e.grad: index for index, e in reversed(list(enumerate(trial.examples)))}
    always = torch.is_warn_always_enabled()
    torch.set_warn_always(True)  # many warn only once, and that was in the run for the verdict
    try:
        with warnings.catch_warnings(action="always"):
            warnings.showwarning = watch.warned
            watch.follow(trial, target, sorted(first_of_mode.values()))
    finally:
        torch.set_warn_always(always)
    return Fallbacks(list(dict.fromkeys(watch.ops)), bool(watch.computing))


class _Watch(Follower):
    def __init__(self, device: str) -> None:
        super().__init__()
        self._device = device
        self._last: Place | None = None
        self.ops: list[str] = []
        self.computing: set[Place] = set()

    def handle(self, place: Place, op: Any, args: Any, kwargs: Any) -> Any:
        result, self._last = op(*args, **kwargs), place
        if op.is_view or all(t.is_cpu for t in nest.tensors((args, result)).values()):
            return result
        if not has_own_kernel(op, self._device):
            self.ops.append(f"aten::{op_name(op)}")
        elif not place.backward and not _NO_ARITHMETIC.fullmatch(op_name(op)):
            self.computing.add(place)
        return result

    def warned(self, message: Any, *_: Any, **__: Any) -> None:
        """Torch holds warnings back until the Python call returns, or the backward pass."""
        if self._last and _WARNING.search(str(message)):
            self.ops.append("some backward op" if self._last.backward else str(self._last.op))
            self.computing.discard(self._last)
