"""The values that a saved graph computed, and which of them are the same as one of eager's."""

import math
from collections.abc import Callable, Collection

import torch

from torchparity.core.judge import Comparison, least_noise
from torchparity.core.measure import Ruler
from torchparity.core.observe import Observation
from torchparity.core.trial import coarsest
from torchparity.targets.onnx_graph import Node

_SAMPLES = 32
_OF_SHAPES = ("Shape", "Size")


class Values:
    """Two values are the same if they are within `limit` noises. Shapes count only by their size.

    `values` has the inputs and what `nodes` made. `precision` is the target's, if it is lower.
    """

    def __init__(
        self, nodes: list[Node], values: Observation, limit: float, precision: torch.dtype | None
    ) -> None:
        self.nodes = [node for node in nodes if node.op not in _OF_SHAPES]
        self.makers = {name: node for node in self.nodes for name in node.outputs}
        self.all, self.limit, self.precision = values, limit, precision
        self.inputs = values.keys() - {name for node in nodes for name in node.outputs}
        self._groups: dict[tuple[int, bool], list[str]] = {}
        for name, value in values.items():
            self._groups.setdefault(_group(value), []).append(name)
        self._samples = {
            group: torch.stack([_sample(values[name]) for name in names])
            for group, names in self._groups.items()
        }

    def like(self, name: str, ours: torch.Tensor) -> torch.Tensor:
        return self.all[name].reshape(ours.shape).to(ours.dtype)

    def comparable(self, name: str, ours: torch.Tensor) -> bool:
        return name in self.all and _group(self.all[name]) == _group(ours)

    def comparison(self, name: str, ours: torch.Tensor) -> Comparison:
        return Comparison("output", self.like(name, ours), ours, self.precision)

    def same_as(self, ours: torch.Tensor) -> dict[str, float]:
        """The distances of those that are the same, nearest first. A sample rules out most."""
        if (group := _group(ours)) not in self._groups:
            return {}
        sample, room = _sample(ours), torch.zeros(())
        if ours.is_floating_point():
            noise = least_noise(coarsest([ours.dtype, self.precision or ours.dtype])).worst
            room = (sample.abs() + Ruler(ours).typical) * noise * self.limit
        near = ((self._samples[group] - sample).abs() <= room).all(1).nonzero().flatten().tolist()
        names = [self._groups[group][index] for index in near]
        found = {name: distance(self.all[name], ours, self.precision) for name in names}
        return {n: found[n] for n in sorted(found, key=found.__getitem__) if found[n] <= self.limit}

    def after(self, starts: Collection[str], stops: Collection[str]) -> list[str]:
        """In order, the values that come of `starts` without passing any of `stops`."""
        reached = dict.fromkeys(starts)
        for node in self.nodes:
            if any(name in reached for name in node.inputs):
                reached |= dict.fromkeys(name for name in node.outputs if name not in stops)
        return [name for name in reached if name not in starts]

    def leading_to(self, end: str, among: Collection[str]) -> list[Node]:
        """In order, the nodes that make `end` by way of the values `among`."""
        needed, found = {end}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                found.append(node)
                needed.update(name for name in node.inputs if name in among)
        return found[::-1]

    def absorbed(self, matched: Collection[str], uses: Callable[[list[bool]], bool]) -> set[str]:
        """The values of which `all` or `any` uses end in matched ones, as within a healthy op."""
        read: dict[str, list[bool]] = {}
        for node in reversed(self.nodes):
            # An index can be right although the scores that chose it are not.
            floats = [n for n in node.outputs if n in self.all and self.all[n].is_floating_point()]
            fine = any(name in matched or uses(read.get(name, [False])) for name in floats)
            for name in node.inputs:
                read.setdefault(name, []).append(fine)
        return {name for name, found in read.items() if uses(found)}


def distance(theirs: torch.Tensor, ours: torch.Tensor, precision: torch.dtype | None) -> float:
    """In units of the least noise of eager's dtype, so that a stray cast is a difference."""
    if _group(theirs) != _group(ours):
        return math.inf
    if (theirs := theirs.reshape(ours.shape).to(ours.dtype)).equal(ours):
        return 0.0
    comparison = Comparison("output", theirs, ours, precision)
    return math.inf if comparison.undecided else comparison.ratio


def _group(value: torch.Tensor) -> tuple[int, bool]:
    return value.numel(), value.is_floating_point()


def _sample(value: torch.Tensor) -> torch.Tensor:
    flat = value.reshape(-1)
    return flat[:: len(flat) // _SAMPLES | 1].double().nan_to_num(0.0, 0.0, 0.0)
