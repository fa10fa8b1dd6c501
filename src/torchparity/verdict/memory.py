"""Refusing a check that cannot fit in memory, before it starts."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil
import torch
from torch import nn

from torchparity.core.errors import UsageError
from torchparity.core.loan import LARGE, weight_bytes
from torchparity.core.observe import enter_model
from torchparity.core.target import Target
from torchparity.core.trial import HALVES, Example

_SMALL_INPUT = 1 << 22
"""In bytes. Below this, a small model's intermediate values are not worth counting."""


def require_room(
    module: nn.Module, examples: Sequence[Example], targets: Sequence[Target], grad: bool
) -> None:
    """The figure is a lower bound, so that no check is refused which could have run."""
    weights = weight_bytes(module)
    example = max(examples, key=_bytes)
    if weights < LARGE and _bytes(example) < _SMALL_INPUT:
        return
    copy = max((_share(target, module) for target in targets), default=0) * weights
    trained = sum(p.numel() * p.itemsize for p in module.parameters() if p.requires_grad)

    def needed(gradients: bool) -> tuple[float, float]:
        """For weights and their gradients, and for the values of the calls."""
        calls = (len(examples) + 1) * (1 + gradients)
        held = gradients * trained * (len(examples) + 1 + copy / (weights or 1))
        return copy + held, 2 * calls * _bytes(example) + _activations(module, example, gradients)

    room, (fixed, varying) = _available(), needed(grad)
    if fixed + varying <= room:
        return
    changes = ["give a smaller example"] * (fixed < room)
    if grad and (without := sum(needed(False))) < fixed + varying:
        changes.insert(0, f"add --no-grad, which needs {_size(without)}")
    changes.append("check one part of the model at a time")
    raise UsageError(
        f"this check needs at least {_size(fixed + varying)} of memory beyond the model, and "
        f"{_size(room)} is free: {', or '.join(changes)}"
    )


def _share(target: Target, module: nn.Module) -> float:
    """The size of the target's copy of the weights, as a share of theirs."""
    if target.way.data_free or target.way.fixed or target.device.type not in ("cpu", "sim"):
        return 0
    casts = target.precision is not None and target.precision.how == "cast"
    return 0.5 if casts and not any(p.dtype in HALVES for p in module.parameters()) else 1


def _bytes(example: Example) -> int:
    dense = (t for t in example.tensors().values() if t.layout == torch.strided and not t.is_nested)
    return sum(min(t.numel() * t.itemsize, t.untyped_storage().nbytes()) for t in dense)


def _activations(module: nn.Module, example: Example, gradients: bool) -> int:
    """The peak of a forward pass, as far as one without data gets."""
    from torchparity.meta import MetaTensorMode, Meter, data_free

    meter = Meter()
    with suppress(Exception, SystemExit):  # eager will say what is wrong
        module, example = data_free((module, example))
        with MetaTensorMode(), torch.set_grad_enabled(gradients), meter:
            enter_model(module, example)
    return int(meter.peak_bytes)


def _available() -> int:
    """The least that the machine, a container and a limit on the process leave."""
    process = psutil.Process()
    rooms = [psutil.virtual_memory().available + psutil.swap_memory().free]
    if psutil.LINUX:
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            rooms.append(limit - process.memory_info().vms)
        for name in ("memory.max", "memory/memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # no such limit
                limit = int(Path("/sys/fs/cgroup", name).read_text())
                rooms.append(limit - process.memory_info().rss)
    return max(int(min(rooms)), 0)


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB"
