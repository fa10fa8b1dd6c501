"""Probes with awkward values, from the most ordinary to the least."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch

from torchparity.core.measure import Ruler
from torchparity.core.trial import HALVES, Example, is_inexact
from torchparity.verdict.probes.probe import Accepts, Probe, derived, holding, is_dense
from torchparity.verdict.probes.second import is_mask, second_call

Change = Callable[[torch.Tensor, float], torch.Tensor]


def _size(x: torch.Tensor) -> float:
    return Ruler(x).rms or 1.0


def _zeros(x: torch.Tensor, _: float) -> torch.Tensor:
    """Scattered ones, and a whole feature."""
    x.view(-1)[::3] = 0
    if x.dim() > 1 and x.shape[-1] > 2:
        x[..., -1] = 0
    return x


def _zero_rows(x: torch.Tensor, _: float) -> torch.Tensor:
    """As padding has: the end of every axis but the last."""
    for axis in range(max(x.dim() - 1, 1)):
        if x.dim() and x.shape[axis] > 1:
            x.select(axis, -1).zero_()
    return x


def _ties(x: torch.Tensor, _: float) -> torch.Tensor:
    """Few levels, and pairs of equal rows, which are still equal after a linear layer."""
    step = 2.0 ** torch.tensor(_size(x)).log2().round().item() / 2
    x = x if x.is_complex() else (x / step).round() * step
    return x.index_select(-2, torch.arange(x.shape[-2]) // 2 * 2) if x.dim() > 1 else x


def _offset(x: torch.Tensor, by: float) -> torch.Tensor:
    return x + by * _size(x)


def _planted(x: torch.Tensor, value: float) -> torch.Tensor:
    """Inside the first sample and at the start of the second, so that some stay clean."""
    samples = x.view(len(x) if x.dim() > 1 else 1, -1)
    samples[0, min(samples.shape[1] // 2 + 1, samples.shape[1] - 1)] = value
    if len(samples) > 2:
        samples[1, 0] = -value
    return x


@dataclass(frozen=True)
class _Row:
    name: str
    change: Change
    amounts: tuple[float, ...] = (0,)
    """The first that eager accepts is used."""
    in_half: tuple[float, ...] = ()
    """The amounts for a half precision, where they differ."""
    extreme: bool = False
    gradients: bool = True


_ROWS = (
    _Row("zeros", _zeros),
    _Row("zero rows", _zero_rows),
    _Row("ties", _ties),
    _Row("large", torch.mul, (40, 10, 4), extreme=True),
    _Row("all zeros", lambda x, _: x.zero_(), extreme=True),
    _Row("very large", torch.mul, (1000, 300, 100), extreme=True),
    _Row("offset", _offset, (300, 30), (16, 4), extreme=True),
    _Row("negative", _offset, (-8,), extreme=True),
    _Row("tiny", torch.mul, (1e-5, 1e-3, 1e-2), extreme=True),
    _Row("NaN", _planted, (torch.nan,), gradients=False),
    _Row("infinity", _planted, (torch.inf,), gradients=False),
)


def value_probes(
    example: Example, accepts: Accepts, precision: torch.dtype, seed: int
) -> Iterator[Probe]:
    """`precision` is the coarsest type in which the example will be run."""
    tensors = list(example.tensors().values())
    dense = [tensor for tensor in tensors if is_dense(tensor)]
    masks = [t for t in dense if t is not tensors[0] and is_mask(t)]
    data = [t for t in dense if is_inexact(t) and all(t is not mask for mask in masks)]

    def first(
        candidates: Iterator[Example], gradients: bool = True, extreme: bool = False
    ) -> Iterator[Probe]:
        if accepted := next(filter(accepts, candidates), None):
            # Where eager loses a number it promises nothing, but a NaN must stay one.
            accepted = replace(accepted, loose=accepted.probe != "NaN")
            yield Probe(accepted, "values", gradients, extreme)

    if len(set(map(id, dense))) < len(dense):
        yield from first(iter([_apart(example, seed)]))
    if full := [m for m in masks if m.dim() > 1 and m.shape[-1] > 1 and m.min() == m.max()]:
        yield from first(iter([derived(example, "padding", _padded, full)]))
    if rows := [mask for mask in masks if mask.dim() > 1]:
        yield from first(iter([derived(example, "masked rows", _whole_rows, rows)]))
    for row in _ROWS:
        amounts = row.in_half if precision in HALVES and row.in_half else row.amounts
        chosen = data or (dense[:1] if row.name in ("all zeros", "zero rows") else [])
        candidates = (
            derived(example, row.name, partial(_changed, row.change, amount), some)
            for amount in amounts
            for some in ([chosen, chosen[:1]] if chosen[1:] else [chosen] if chosen else [])
        )
        # In a half type such gradients leave the range, or are all rounding, whoever computes them.
        lost = row.extreme and precision in HALVES
        yield from first(candidates, row.gradients and not lost, row.extreme)


def _changed(change: Change, amount: float, tensor: torch.Tensor) -> torch.Tensor:
    return holding(tensor, change(tensor.clone(memory_format=torch.contiguous_format), amount))


def _whole_rows(mask: torch.Tensor) -> torch.Tensor:
    """A row of each value, since either can mean masked."""
    rows = mask.clone(memory_format=torch.contiguous_format).view(-1, mask.shape[-1])
    low, high = _levels(mask)
    rows[0], rows[-1] = high, low
    return holding(mask, rows.view(mask.shape))


def _padded(mask: torch.Tensor) -> torch.Tensor:
    """For a mask that masks nothing: the end of its last row takes the other value."""
    rows = mask.clone(memory_format=torch.contiguous_format).view(-1, mask.shape[-1])
    low, high = _levels(mask)
    rows[-1, (rows.shape[1] + 1) // 2 :] = low if rows[0, 0] == high else high
    return holding(mask, rows.view(mask.shape))


def _levels(mask: torch.Tensor) -> tuple[float, float]:
    low, high = mask.min().item(), mask.max().item()
    return (low, high) if low != high else (0, high or 1)


def _apart(example: Example, seed: int) -> Example:
    """A tensor of its own for each argument that shared one."""
    seen: list[torch.Tensor] = []

    def own(_: str, tensor: torch.Tensor) -> torch.Tensor:
        seen.append(tensor)
        if sum(tensor is other for other in seen) == 1:
            return tensor
        return second_call(Example("", (tensor,)), seed + len(seen)).args[0].clone()

    swapped = example.swapped(own)
    return Example("arguments apart", swapped.args, swapped.kwargs)
