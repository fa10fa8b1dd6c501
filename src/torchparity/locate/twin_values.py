"""Where a twin parts from the model: the first of the model's values that it never computes.

A twin may lay its values out otherwise and reach them by other ops, so they are compared as sorted
numbers, and a missing value counts only if nothing that follows from it is right again.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import torch

from torchparity.core.observe import on_cpu
from torchparity.core.recorder import Step, Value
from torchparity.locate.tape import Tape

_ROUNDINGS, _LOOSEST, _BELOW_FAULT, _NEAR = 4, 1e-4, 30, 16


class _Values:
    """What the twin computed."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._by_size: dict[int, list[torch.Tensor]] = defaultdict(list)
        for tensor in tensors:
            self._by_size[tensor.numel()].append(tensor)
        self._sorted = cache(_sorted)
        self.limit = 0.0

    def distance(self, tensor: torch.Tensor) -> float:
        """To the nearest of them, relative to its own size."""
        size = self._sorted(tensor).norm().clamp(min=1e-300)
        return float("inf") if (gap := self._gap(tensor)) is None else float(gap.norm() / size)

    def has_each_element(self, tensor: torch.Tensor) -> bool:
        """Whether its small elements are right too, which an underflow would lose."""
        gap, ours = self._gap(tensor), self._sorted(tensor)
        return gap is not None and bool((gap.abs() > ours.abs() / 100).double().mean() < 1e-3)

    def _gap(self, tensor: torch.Tensor) -> torch.Tensor | None:
        gaps = (self._sorted(t) - self._sorted(tensor) for t in self._by_size[tensor.numel()])
        return min(gaps, key=torch.Tensor.norm, default=None)

    def has(self, tensor: torch.Tensor) -> bool:
        eps = torch.finfo(tensor.dtype).eps if tensor.is_floating_point() else 0
        return self.distance(tensor) <= max(self.limit, _ROUNDINGS * eps)


def _sorted(tensor: torch.Tensor) -> torch.Tensor:
    tensor = on_cpu(tensor)
    numbers = (tensor.abs() if tensor.is_complex() else tensor).double()
    return numbers.nan_to_num(0, 0, 0).flatten().sort().values


@dataclass(frozen=True)
class Parting:
    step: Step | None
    """None if the twin computes even the wrong output's values, and returns others."""
    feeders: list[str]
    """The submodules that made the step's arguments, which may have the wrong layout."""
    values: _Values
    is_well_fed: bool = False
    """Whether the twin's values just before have no loss that the step could magnify."""

    def clears(self, path: str, outputs: list[torch.Tensor]) -> bool:
        """Whether this submodule's results are seen to be right where the twin uses it."""
        feeds = any(f"{feeder}.".startswith(f"{path}.") for feeder in self.feeders)
        return bool(self.step and outputs) and not feeds and all(map(self.values.has, outputs))


def parting(tape: Tape, output: str, theirs: Sequence[torch.Tensor]) -> Parting | None:
    """Walks back from the wrong output through the values that the twin lacks."""
    steps, values = tape.steps, _Values(theirs)
    if not theirs or not (last := tape.origin(output)) or not last.outputs:
        return None
    final = max((value.data for value in last.outputs.values()), key=values.distance)
    values.limit = min(values.distance(final) / _BELOW_FAULT, _LOOSEST)
    sources = _sources(steps)
    pending = [] if values.has(final) else [next(i for i, s in enumerate(steps) if s is last)]
    lost: set[int] = set()
    while pending:
        if (index := pending.pop()) not in lost:
            lost.add(index)
            pending += [maker for maker, value in sources[index] if not values.has(value.data)]
    if not lost:
        return Parting(None, [], values)
    first = min(lost)
    before = (v.data for s in steps[max(first - _NEAR, 0) : first] for v in s.outputs.values())
    well_fed = all(values.has_each_element(tensor) for tensor in before if values.has(tensor))
    return Parting(steps[first], [steps[i].module for i, _ in sources[first]], values, well_fed)


def _sources(steps: list[Step]) -> list[list[tuple[int, Value]]]:
    """For each step, the floating arguments that follow from the input, with their makers.

    Masks and what is made of weights alone are left out: a twin has many other ways to get those.
    """
    makers: dict[int, int] = {}
    constant: set[int] = set()
    sources = []
    for index, step in enumerate(steps):
        inputs = list(step.inputs.values())
        varying = [v for v in inputs if v.key not in constant and v.data.dtype != torch.bool]
        varying = [v for v in varying if not isinstance(v.data, torch.nn.Parameter)]
        made = [*step.written, *(value.key for value in step.outputs.values())]
        sources.append(
            [(makers[v.key], v) for v in varying if v.key in makers and v.data.is_floating_point()]
        )
        makers |= dict.fromkeys(made, index)
        (constant.difference_update if varying else constant.update)(made)
    return sources
