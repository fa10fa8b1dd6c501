"""A probe for the arguments that hold one value, such as a time step or a flag.

The second call leaves those alone, and a tracer makes constants of them most readily.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch

from torchparity.core.trial import Example, is_inexact
from torchparity.verdict.probes.probe import Accepts, Probe, derived, holding, is_dense


def scalars(example: Example) -> list[torch.Tensor]:
    """Also a vector of equal values, unless it may be a mask."""
    tensors = list(example.tensors().values())
    short = [t for t in tensors if is_dense(t) and (t.dim() < 2 or t.numel() == 1)]
    short = [t for t in short if not (t.is_complex() or (t is tensors[0] and is_inexact(t)))]
    firsts = ((t, t.reshape(-1)[0]) for t in short)
    return [
        tensor
        for tensor, first in firsts
        if tensor.shape in ((), (1,)) or (first not in (0, 1) and (tensor == first).all())
    ]


def scalar_probes(example: Example, accepts: Accepts) -> Iterator[Probe]:
    """All of them change if eager accepts that, and otherwise the first that may."""
    found = scalars(example)
    choices = [found, *([tensor] for tensor in found if found[1:])] if found else []
    candidates = (
        derived(example, "other scalars", partial(_another, step), some)
        for some in choices
        for step in (1, -1)
    )
    if accepted := next(filter(accepts, candidates), None):
        yield Probe(replace(accepted, loose=True), "values")


def _another(step: int, tensor: torch.Tensor) -> torch.Tensor:
    if tensor.dtype == torch.bool:
        return holding(tensor, ~tensor)
    counts = not is_inexact(tensor) or (tensor.equal(tensor.round()) and not (tensor == 1).any())
    return holding(tensor, tensor + step if counts else tensor * 0.75)
