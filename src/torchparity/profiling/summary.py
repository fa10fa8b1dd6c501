"""From a meter's records to the tree of modules and the memory timeline."""

from collections import Counter
from operator import add

import numpy as np
from torch import nn

from torchparity.core.trial import type_name
from torchparity.meta.tensor import layout_of
from torchparity.profiling.result import Memory, ModuleProfile, Moment
from torchparity.profiling.step import OUTSIDE, Record, own_parameters

_MOST_MOMENTS = 400


def modules(record: Record, depth: int | None) -> list[ModuleProfile]:
    figures = {name: [0, 0, record.meter.saved[name]] for name in record.modules}
    for step in record.meter.steps:
        if step.flops and isinstance(step.owner, str):
            figures[step.owner][step.backward] += step.flops
    held: dict[int, dict[int, int]] = {}
    for name in reversed(figures):  # children first
        if name:
            parent = figures[name.rpartition(".")[0]]
            parent[:] = map(add, parent, figures[name])
    return [
        ModuleProfile(
            name,
            type_name(module) or "function",
            level,
            record.calls[name],
            record.shapes.get(name, []),
            sum(_parameters(module, held).values()),
            *figures[name],
        )
        for name, module in record.modules.items()
        if (level := name.count(".") + bool(name)) <= (level if depth is None else depth)
    ]


def _parameters(module: nn.Module, held: dict[int, dict[int, int]]) -> dict[int, int]:
    """The sizes of a module's parameters and its children's by id, so that tied ones count once."""
    if id(module) not in held:
        made = [p for p in own_parameters(module) if not nn.parameter.is_lazy(p)]
        sizes = held[id(module)] = {id(p): layout_of(p).numel for p in made}
        for child in module.children():
            sizes.update(_parameters(child, held))
    return held[id(module)]


def flops_by_op(record: Record) -> tuple[dict[str, int], list[str]]:
    """The counts, largest first, and the ops that have no formula."""
    steps = [step for step in record.meter.steps if step.owner is not OUTSIDE]
    counts: Counter[str] = Counter()
    for step in steps:
        counts[step.op] += step.flops or 0
    return dict((+counts).most_common()), sorted({s.op for s in steps if s.flops is None})


def timeline(record: Record) -> list[Moment]:
    """Weights and optimiser state are there throughout, as in every step but the first."""
    steps = record.meter.steps
    length = max(len(steps), 1)
    groups = record.weights, record.gradients, record.optimizer_state
    row_of = {id(a): row for row in (2, 1, 0) for a in groups[row]}
    changes = [[0] * (length + 1) for _ in range(4)]
    for allocation in record.meter.allocations:
        row = row_of.get(id(allocation), 3)
        changes[row][min(allocation.born, length) if row % 2 else 0] += allocation.nbytes
        if allocation.freed is not None and row % 2:
            changes[row][min(allocation.freed, length)] -= allocation.nbytes
    levels = np.cumsum(changes, axis=1)[:, :length]
    totals = levels.sum(axis=0)
    width = -(-length // _MOST_MOMENTS)
    moments = []
    for start in range(0, length, width):
        index = start + int(totals[start : start + width].argmax())
        memory = Memory(*levels[:, index].tolist())
        if not steps:
            return [Moment(0, "forward", "", "", memory)]
        step = steps[index]
        phase = "backward" if step.backward else "forward"
        if record.optimizer_from is not None and index >= record.optimizer_from:
            phase = "optimizer"
        moments.append(Moment(index, phase, str(step.owner or ""), step.op, memory))
    return moments
