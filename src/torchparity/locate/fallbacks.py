"""The ops that a device hands to the CPU without saying so.

Backends do that through torch's `cpu_fallback`, whose copies show in the profiler as `_to_cpu`.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch

from torchparity.core.observe import observe
from torchparity.core.target import Target
from torchparity.core.trial import Trial

_WITHOUT_FALLBACK = ("cpu", "cuda", "sim")


@dataclass(frozen=True)
class Fallbacks:
    ops: list[str]
    everything: bool = False
    """Whether the device itself computed nothing."""


def cpu_fallbacks(trial: Trial, target: Target) -> Fallbacks:
    if target.device.type in _WITHOUT_FALLBACK or not target.way.op_by_op:
        return Fallbacks([])
    first_of_mode = {e.grad: index for index, e in reversed(list(enumerate(trial.examples)))}
    with target.start(trial) as runner:

        def call(*args: Any, **kwargs: Any) -> Any:
            with torch.autograd.profiler.record_function(__name__):
                return runner.call(*args, **kwargs)

        with torch.autograd.profiler.profile() as profile:
            for index in sorted(first_of_mode.values()):
                observe(replace(runner, call=call), trial, index)
    events = profile.function_events or []
    copies = [event for event in events if event.name == "aten::_to_cpu" and event.cpu_parent]
    ops = [op for call in events if call.name == __name__ for op in call.cpu_children]
    computing = [op for op in ops if not _only_moves(op.name)]
    names = list(dict.fromkeys(copy.cpu_parent.name for copy in copies))
    return Fallbacks(names, bool(names) and all(map(_falls_back, computing)))


def _falls_back(event: Any) -> bool:
    return event.name == "aten::_to_cpu" or any(map(_falls_back, event.cpu_children))


def _only_moves(name: str) -> bool:
    packet = getattr(torch.ops.aten, name.removeprefix("aten::"), None)
    views = packet is not None and any(getattr(packet, o).is_view for o in packet.overloads())
    return views or name in ("aten::clone", "aten::copy_")
