"""Probes of other batch sizes and lengths. Eager itself shows which dimensions may vary."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import torch

from torchparity.core.trial import Example
from torchparity.verdict.probes.probe import Accepts, Probe, is_dense
from torchparity.verdict.probes.second import second_call

Axis = frozenset[tuple[str, int]]
"""The dimensions, by argument and position, that must change together."""
Resize = Callable[[int], int]

_SMALL = 1 << 14
"""In elements. A larger example does not double if a smaller step will do."""


def size_probes(example: Example, accepts: Accepts, seed: int) -> Iterator[Probe]:
    """If the example marks dimensions as dynamic, only those vary."""
    small = sum(tensor.numel() for tensor in example.tensors().values()) <= _SMALL
    larger: list[Resize] = [lambda n: 2 * n + 1] * small + [lambda n: n + 1, lambda n: 2 * n]
    smaller: list[Resize] = [lambda n: max(n - 1, 2) if n > 1 else 1, lambda n: -(-n // 2)]
    seen = [_shapes(example)]
    axes = list(_axes(example, partial(_takes, example, accepts, [*larger, *smaller])))
    batch = [axis for axis in axes[:1] if any(position == 0 for _, position in axis)]
    groups = {
        ("larger batch", "smaller batch", "batch of 1"): batch,
        ("longer", "shorter", "length 1"): axes[len(batch) :],
    }
    for names, group in groups.items():
        choices = [frozenset().union(*group), *group[: len(group) * (len(group) > 1)]]
        for name, resizes in zip(names, (larger, smaller, [lambda _: 1]), strict=True):
            candidates = (_resized(example, axis, resize) for axis in choices for resize in resizes)
            new = (c for c in candidates if _shapes(c) not in seen and accepts(c))
            if resized := next(new, None):
                seen.append(_shapes(resized))
                mixed = second_call(resized, seed)  # or repeated rows would hide a wrong count
                chosen = mixed if accepts(mixed) else resized
                yield Probe(replace(chosen, probe=name, loose=True), "sizes")


def _axes(example: Example, takes: Callable[[Axis], bool]) -> Iterator[Axis]:
    shapes = _shapes(example)
    every = [(name, position) for name, shape in shapes.items() for position in range(len(shape))]
    marked = [(name, d) for name, dimensions in example.dynamic.items() for d in dimensions]
    places = [place for place in marked or every if place in every]
    done: set[tuple[str, int]] = set()
    for name, position in places:
        if (name, position) in done:
            continue
        alike = [(n, p) for n, p in places if shapes[n][p] == shapes[name][position]]
        alike = [place for place in alike if place not in done]
        from_end = position - len(shapes[name])
        guesses = [
            [(n, p) for n, p in alike if p == position],
            [(n, p) for n, p in alike if p - len(shapes[n]) == from_end],
            [(n, p) for n, p in alike if n != name or p == position],  # as a square mask
            [(name, position)],
            alike,
        ]
        if axis := next(filter(takes, dict.fromkeys(map(frozenset, guesses))), None):
            done |= axis
            yield axis


def _takes(example: Example, accepts: Accepts, resizes: Sequence[Resize], axis: Axis) -> bool:
    candidates = (_resized(example, axis, resize) for resize in resizes)
    return any(_shapes(c) != _shapes(example) and accepts(c) for c in candidates)


def _resized(example: Example, axis: Axis, resize: Resize) -> Example:
    """Cut short, or continued from its own start."""
    made: dict[int, torch.Tensor] = {}

    def change(name: str, tensor: torch.Tensor) -> torch.Tensor:
        new = tensor
        for position in (p for n, p in axis if n == name):
            size = tensor.shape[position]
            new = new.index_select(position, torch.arange(resize(size)) % size)
        if new is not tensor:
            order = sorted(range(tensor.dim()), key=tensor.stride().__getitem__, reverse=True)
            new = torch.empty_permuted(new.shape, order, dtype=new.dtype).copy_(new)
        return made.setdefault(id(tensor), new)

    swapped = example.swapped(change)
    return Example("", swapped.args, swapped.kwargs)


def _shapes(example: Example) -> Mapping[str, torch.Size]:
    return {name: tensor.shape for name, tensor in example.tensors().items() if is_dense(tensor)}
