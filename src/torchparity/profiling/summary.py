"""From a meter's records to the tree of modules and the memory timeline."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from torch import nn

from torchparity.core.trial import type_name
from torchparity.profiling.result import Memory, ModuleProfile, Moment
from torchparity.profiling.step import OUTSIDE, Record

_MOST_MOMENTS = 400


def modules(model: nn.Module, record: Record, depth: int | None) -> list[ModuleProfile]:
    own: Counter[tuple[object, str]] = Counter()
    for step in record.meter.steps:
        own[step.owner, "backward" if step.backward else "forward"] += step.flops or 0
    own.update({(owner, "saved"): nbytes for owner, nbytes in record.meter.saved.items()})
    totals: Counter[tuple[str, str]] = Counter()
    for (owner, figure), amount in own.items():
        for name in _lineage(owner) if isinstance(owner, str) else ():
            totals[name, figure] += amount
    held: dict[str, dict[int, int]] = {}
    for path, parameter in model.named_parameters(remove_duplicate=False):
        numel = 0 if nn.parameter.is_lazy(parameter) else parameter.numel()
        for name in _lineage(path.rpartition(".")[0]):
            held.setdefault(name, {})[id(parameter)] = numel
    return [
        ModuleProfile(
            name,
            type_name(module) or "function",
            level,
            record.calls[name],
            record.shapes.get(name, []),
            sum(held.get(name, {}).values()),
            *(totals[name, figure] for figure in ("forward", "backward", "saved")),
        )
        for name, module in model.named_modules()
        if (level := name.count(".") + bool(name)) <= (level if depth is None else depth)
    ]


def _lineage(name: str) -> Iterator[str]:
    yield name
    while name:
        name = name.rpartition(".")[0]
        yield name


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
