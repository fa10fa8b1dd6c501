"""One forward pass or training step of a data-free model, under a meter."""

from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import nn

from torchparity._torch.autograd import running_node
from torchparity._torch.meta_modes import around_calls
from torchparity.core import nest
from torchparity.core.trial import Example
from torchparity.meta import Meter
from torchparity.meta.meter import Allocation
from torchparity.meta.tensor import layout_of

OUTSIDE = None
"""The owner of the ops that are not the model's: the loss and the optimiser."""


@dataclass
class Record:
    meter: Meter
    modules: dict[str, nn.Module]
    parameters: list[nn.Parameter] = field(default_factory=list)
    calls: Counter[str] = field(default_factory=Counter)
    shapes: dict[str, list[tuple[int, ...]]] = field(default_factory=dict)
    weights: list[Allocation] = field(default_factory=list)
    gradients: list[Allocation] = field(default_factory=list)
    optimizer_state: list[Allocation] = field(default_factory=list)
    optimizer_from: int | None = None
    """The first of the optimiser's steps."""
    optimizer_name: str = ""
    had_backward: bool = False


def run(
    model: nn.Module,
    example: Example,
    autocast: AbstractContextManager[Any],
    loss: Callable[[Any], torch.Tensor] | None,
    optimizer: Callable[..., torch.optim.Optimizer] | None,
) -> Record:
    """The output stays alive until the end, as it does in a training loop."""
    meter = Meter()
    record = Record(meter, dict(model.named_modules()))
    _watch_modules(record)
    lazy = _track_weights(record)
    for tensor in example.tensors().values():
        meter.track(tensor)
    with meter:
        with autocast:
            output = model(*example.args, **example.kwargs)
            total = (loss or _default_loss)(output) if torch.is_grad_enabled() else None
        record.had_backward = total is not None and total.requires_grad
        if total is not None and record.had_backward:
            total.backward()
        if lazy:
            _track_weights(record)
        gradients = {p: gradient for p in record.parameters if (gradient := p.grad) is not None}
        record.gradients, learning = [*map(meter.track, gradients.values())], list(gradients)
        if optimizer and learning:
            record.optimizer_from = len(meter.steps)
            stepping = optimizer(learning)
            stepping.step()
            record.optimizer_name = type(stepping).__name__
            state = nest.tensors(list(stepping.state.values())).values()
            record.optimizer_state = [meter.track(tensor) for tensor in state]
    return record


def own_parameters(module: nn.Module) -> list[nn.Parameter]:
    """As `parameters(recurse=False)`, which takes ten times as long."""
    return [parameter for parameter in module._parameters.values() if parameter is not None]


def _track_weights(record: Record) -> bool:
    """Say whether some are lazy, and have yet to be made."""
    modules = record.modules.values()
    record.parameters = list({id(p): p for m in modules for p in own_parameters(m)}.values())
    buffers = [b for m in modules for b in m._buffers.values() if b is not None]
    made = [t for t in (*record.parameters, *buffers) if not nn.parameter.is_lazy(t)]
    record.weights = [record.meter.track(tensor, free=True) for tensor in made]
    return len(made) < len(record.parameters) + len(buffers)


def _default_loss(output: Any) -> torch.Tensor | None:
    """The output's `loss` if it has one, and otherwise the sum of its tensors."""
    given = output.get("loss") if isinstance(output, dict) else getattr(output, "loss", None)
    if isinstance(given, torch.Tensor) and given.requires_grad:
        return given if given.ndim == 0 else given.sum()
    roots = [t for t in nest.tensors(output).values() if t.requires_grad]
    sums = [(t.real if t.is_complex() else t).sum() for t in roots]
    return sum(sums[1:], sums[0]) if sums else None


def _watch_modules(record: Record) -> None:
    meter = record.meter

    def watched(name: str, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        caller, meter.owner = meter.owner, name
        try:
            output = call(*args, **kwargs)
        finally:  # a checkpoint ends its second run with an exception
            meter.owner = caller
        if running_node() is None:  # and not in that second run
            record.calls[name] += 1
            if name not in record.shapes:
                lone = isinstance(output, torch.Tensor)
                tensors = [output] if lone else nest.tensors(output).values()
                record.shapes[name] = [layout_of(tensor).shape for tensor in tensors]
        return output

    for name, module in record.modules.items():
        around_calls(module, partial(watched, name))
