"""Asking a kernel what it returns, by running it on tensors that stand in for the data-free ones.

The real CPU kernel is the authority on dtypes, strides and errors. Many kernels treat all sizes
alike, so it is enough to run them on a miniature of the call.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from torchparity._torch import meta_tensors
from torchparity._torch.dispatch import aten, unobserved
from torchparity._torch.meta_ops import Schema, schema_of
from torchparity.meta import memo
from torchparity.meta.layout import CPU, Layout, each, layout, read, swap

_META = torch.device("meta")
_LARGEST_MINIATURE = 1 << 20


@dataclass(frozen=True)
class Call:
    """An op and its arguments, with a layout for each tensor."""

    schema: Schema
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @cached_property
    def operands(self) -> list[Layout]:
        return [*each(self.args, Layout), *each(self.kwargs, Layout)]

    @cached_property
    def named(self) -> dict[str, Any]:
        return self.schema.bind(self.args, self.kwargs)

    def changed(self, change: Callable[[str, Any], Any]) -> "Call":
        args = tuple(map(change, self.schema.arguments, self.args))
        return Call(self.schema, args, {k: change(k, v) for k, v in self.kwargs.items()})


@dataclass(frozen=True)
class Answer:
    results: Any
    """What the op returns, with a layout for each tensor."""
    outs: dict[str, Any]
    """The layouts that `out=` arguments have afterwards."""


def ask(call: Call, make: Callable[[Layout], Any], device: Any, key: str | None = None) -> Answer:
    def stand_in(name: str, value: Any) -> Any:
        return None if name in ("generator", "pin_memory") else swap(value, Layout, make)

    given = call.changed(stand_in)
    if "device" in call.schema.arguments[len(call.args) :]:
        given.kwargs["device"] = device
    results = call.schema.call(given.args, given.kwargs, key)
    for result in each(results, torch.Tensor):
        if result.layout != torch.strided or result.is_quantized or result.is_nested:
            raise NotImplementedError("sparse, quantised and nested tensors are not supported")
    outs = {name: given.kwargs[name] for name in call.schema.outs}
    return Answer(*swap((results, outs), torch.Tensor, read))


def on_cpu(call: Call, ones: bool = False) -> Answer:
    """Run the real kernel on zeros, which are valid indices, or on ones, which are divisors."""

    def make(wanted: Layout) -> torch.Tensor:
        count = max(wanted.extent, 1)
        if count > _LARGEST_MINIATURE:  # pages of zeros cost nothing until they are touched
            zeros = np.zeros(count * wanted.dtype.itemsize, np.uint8)
            return _shaped(torch.from_numpy(zeros).view(wanted.dtype), wanted)
        one = ones or wanted.dtype.is_floating_point or wanted.dtype.is_complex
        return _shaped(torch.full((count,), one, dtype=wanted.dtype, device=CPU), wanted)

    with meta_tensors.without_torch_function(), unobserved():
        if "nondeterministic_seeded" not in call.schema.tags:
            return ask(call, make, CPU)
        state = torch.get_rng_state()
        try:
            return ask(call, make, CPU)
        finally:
            torch.set_rng_state(state)


def on_meta(call: Call) -> Answer:
    """Run the kernel of torch's meta device. Its shapes are good, and its strides are guesses."""

    def make(wanted: Layout) -> torch.Tensor:
        return _shaped(torch.empty(wanted.extent, dtype=wanted.dtype, device=_META), wanted)

    with meta_tensors.without_torch_function(), unobserved():
        return ask(call, make, _META)


def _shaped(memory: torch.Tensor, wanted: Layout) -> torch.Tensor:
    tensor = memory.as_strided(wanted.shape, wanted.strides, wanted.offset)
    if wanted.conj or wanted.neg:
        meta_tensors.set_lazy_bits(tensor, wanted.conj, wanted.neg)
    return tensor


class TooLarge(Exception):
    """Even the miniature of this call has too many elements."""


class Miniature:
    """A call with each size replaced by a tiny one.

    It keeps what kernels look at: which sizes are 0, 1, equal or larger, how the strides are
    ordered, and where they leave gaps. `sized` names the arguments that hold sizes.
    """

    def __init__(self, call: Call, sized: tuple[str, ...] = ()) -> None:
        named = call.named if sized else {}
        sizes = {size for operand in call.operands for size in operand.shape}
        sizes.update(each([named.get(name) for name in sized], int))
        self._small = {size: size for size in sizes if size < 2}
        step = 2
        for size in sorted(sizes - self._small.keys()):
            step = self._small[size] = min(size, step + 1)
        self._true = {small: size for size, small in self._small.items()} | {0: 0, 1: 1}
        self._originals: dict[tuple[Any, ...], Layout] = {}
        self._true_strides: dict[int, int] = {}

        def shrunk(name: str, value: Any) -> Any:
            if name in sized:
                return swap(value, int, self._small.__getitem__)
            return swap(value, Layout, self._shrink)

        self.call = call.changed(shrunk)

    def _shrink(self, whole: Layout) -> Layout:
        shape = tuple([self._small[size] for size in whole.shape])
        points = {0: 0, 1: 1}  # the strides so far and where their dimensions end, true to small
        for stride, size in sorted(zip(whole.strides, whole.shape, strict=True)):
            if stride not in points:
                points[stride] = max(v for k, v in points.items() if k < stride) + 1
            points.setdefault(stride * size, points[stride] * self._small[size])
            self._true_strides.setdefault(points[stride], stride)
        strides = tuple([points[stride] for stride in whole.strides])
        self._originals.setdefault((shape, strides), whole)
        small = layout(shape, strides, whole.dtype, 0, CPU, whole.conj, whole.neg)
        if max(small.numel, small.extent) > _LARGEST_MINIATURE:
            raise TooLarge
        return small

    def enlarge(self, small: Layout, shape: tuple[int, ...] | None = None) -> Layout:
        """The true layout of a result. `shape` is needed if the op derives new sizes."""
        if shape is None:
            shape = tuple([self._true[size] for size in small.shape])
        same = self._originals.get((small.shape, small.strides))
        if same is not None and same.shape == shape and small.extent <= small.numel:
            strides = same.strides
        else:
            points = {0: 0, 1: 1}
            for stride, size, true in sorted(zip(small.strides, small.shape, shape, strict=True)):
                if stride not in points:
                    points[stride] = self._true_strides.get(stride, math.prod(shape))
                points.setdefault(stride * size, points[stride] * true)
            strides = tuple([points[stride] for stride in small.strides])
        return layout(shape, strides, small.dtype, 0, CPU, small.conj, small.neg)


def in_miniature(call: Call, sized: tuple[str, ...] = (), ones: bool = False) -> Answer:
    miniature = Miniature(call, sized)
    small = miniature.call
    # Calls that differ only in their sizes share a miniature. `repr` tells 1 from 1.0 and True.
    key = "miniature", id(call.schema), torch.get_default_dtype(), repr((small.args, small.kwargs))
    if (answer := memo.PLANS.get(key)) is None:
        memo.remember(key, answer := on_cpu(small, ones))
    return Answer(*swap((answer.results, answer.outs), Layout, miniature.enlarge))


def like_op(name: str, *operands: Layout) -> Layout:
    """The result of an op that can run in miniature, for a kernel that is known to call it."""
    return in_miniature(Call(schema_of(aten(name)), operands, {})).results
