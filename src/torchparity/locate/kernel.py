"""One ATen call on a device, against the same call on the CPU."""

import re
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from torchparity._torch.dispatch import (
    RUNNING_STATISTICS,
    argument_names,
    named_arguments,
    op_name,
    written_arguments,
)
from torchparity.core import nest
from torchparity.core.compare import compare
from torchparity.core.copying import Copier
from torchparity.core.judge import Tolerance, mismatch
from torchparity.core.noise.widen import widened, widening
from torchparity.core.observe import Observation, on_cpu
from torchparity.core.reference import Reference
from torchparity.core.result import Difference
from torchparity.core.trial import HALVES, Example, Function, Trial, coarsest, is_inexact
from torchparity.core.weigh import weigh
from torchparity.sim import recurrent

_UNDEFINED = re.compile(r"(new_)?empty.*|resize_.*|set_|detach|lift_fresh|record_stream")
"""Their values are unspecified, or they have none of their own."""
_SCRATCH = re.compile(r"log_sigmoid_forward|_embedding_bag.*|_ctc_loss|.*batch_norm(?!_backward).*")
"""What these return after their first result is private to each device."""


def is_replayable(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if torch.Tag.nondeterministic_seeded in op.tags:
        return named_arguments(op, args, kwargs).get("dropout_p") == 0
    return not _UNDEFINED.fullmatch(op_name(op))


def is_right_view(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a view op gives the same memory in the right geometry. It takes no copy to tell."""
    source = args[0]
    try:
        size = source.untyped_storage().nbytes() // source.itemsize
        twin = torch.empty(size, dtype=source.dtype, device="meta").as_strided(*_geometry(source))
        results = (nest.tensors(op(t, *args[1:], **kwargs)).values() for t in (source, twin))
        pairs = list(zip(*results, strict=True))
    except Exception:
        return False
    return all(_shares(a, source) and _geometry(a) == _geometry(b) for a, b in pairs)


def _geometry(tensor: torch.Tensor) -> tuple[Any, Any, Any]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


class KernelCall:
    """Made before the op runs, to keep its arguments with their strides and overlaps."""

    def __init__(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], tf32: bool) -> None:
        self.op = op
        self._reference = recurrent.KERNELS.get(op_name(op), op)  # the CPU has no fused cells
        self._before = _copied(Example("", args, kwargs), torch.Tensor.cpu)
        if "device" in kwargs:
            self._before = replace(self._before, kwargs=self._before.kwargs | {"device": "cpu"})
        dtypes = {t.dtype for t in self._before.tensors().values()} | {kwargs.get("dtype")}
        halves = [dtype for dtype in HALVES if dtype in dtypes] + [torch.float16] * tf32
        self._precision = coarsest(halves) if halves and not op.is_view else None
        writable = {*written_arguments(op), *RUNNING_STATISTICS}
        self.written = [name for name in self._before.tensors() if self._argument(name) in writable]
        self.doubtful: Observation = {}
        """The device's values that plain rounding does not explain."""

    @staticmethod
    def tensors(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Observation:
        return Example("", args, kwargs).tensors()

    def on_cpu(self, least: torch.dtype | None = None) -> tuple[Any, Observation]:
        """The CPU's result, and the arguments as it left them."""
        example = self._before
        if least or self.written:
            example = _copied(example, partial(widened, least=least) if least else None)
        with widening(least) if least else nullcontext():
            return self._reference(*example.args, **example.kwargs), example.tensors()

    def inspect(
        self,
        result: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        tolerance: Tolerance | None,
    ) -> Difference | None:
        """Return a difference that is certain, or else fill `doubtful`."""
        try:
            wanted, used = self.on_cpu(torch.float32 if self._precision else None)
        except Exception:
            return None  # an op that only the device has
        given = self.tensors(args, kwargs)
        after = _copied(Example("", args, kwargs), torch.Tensor.cpu).tensors()
        actual, expected = self._values(result, after), self._values(wanted, used)
        if difference := self._aliasing(actual, given, expected, used) or self._damage(after):
            return difference

        exact: Observation | None = None
        limits = vars(tolerance) if tolerance else {}
        for name in filter(actual.__contains__, expected):
            value = on_cpu(actual[name])
            if difference := mismatch(name, value, expected[name], self._precision is not None):
                return difference
            rounded = expected[name].to(value.dtype)  # an overflow that any device would have
            if compare(value, rounded, **limits) is None:
                continue
            if not (self._precision or tolerance) and is_inexact(value):
                exact = self._exact() if exact is None else exact
                if name in exact and compare(value, rounded, exact=exact[name]) is None:
                    continue
            self.doubtful[name] = torch.where(value == rounded, expected[name], value)
        return None

    def verdict(self, tolerance: Tolerance | None) -> Difference | None:
        """The whole judge on the doubtful values, with ties and running totals allowed for."""
        op = self._reference
        module = Function(lambda *args, **kwargs: op(*args, **kwargs))
        trial = Trial(module, (self._before,), narrow=self._precision is not None)
        reference = Reference(trial, wide=True)
        found = weigh(self.doubtful, list(self.doubtful), reference, 0, self._precision, tolerance)
        return next(iter(found.wrong), None)

    def label(self, name: str) -> str:
        """A value's name in the op's own terms."""
        if name.startswith("input."):
            return f"argument `{self._argument(name)}`"
        position = name.partition(".")[2]
        if position and re.search(r"(conv.*|norm)_backward", op_name(self.op)):
            return f"{('input', 'weight', 'bias')[int(position)]} gradient"
        return f"result {position}".strip()

    def _argument(self, name: str) -> str:
        key = name.split(".")[1]
        return argument_names(self.op)[int(key)] if key.isdigit() else key

    def _values(self, result: Any, arguments: Observation) -> Observation:
        outputs = nest.values(result, "output")
        if _SCRATCH.fullmatch(op_name(self.op)):
            outputs = dict(list(outputs.items())[:1])
        return {name: arguments[name] for name in self.written} | outputs

    def _exact(self) -> Observation:
        try:
            return self._values(*self.on_cpu(torch.float64))
        except Exception:
            return {}

    def _aliasing(
        self, actual: Observation, given: Observation, expected: Observation, used: Observation
    ) -> Difference | None:
        for name in filter(actual.__contains__, expected):
            for source in given if name.startswith("output") else ():
                here, there = (
                    _shares(actual[name], given[source]),
                    _shares(expected[name], used[source]),
                )
                if here != there and actual[name].device == given[source].device:
                    relation = "shares memory with" if here else "is a copy, not a view, of"
                    return Difference(name, "value", f"it {relation} the {self.label(source)}")
        return None

    def _damage(self, after: Observation) -> Difference | None:
        """A write to memory that the op must leave alone: another argument, or outside a view."""
        before = self._before.tensors()
        if torch.Tag.inplace_view in self.op.tags or any(
            after[name].layout != torch.strided or after[name].shape != tensor.shape
            for name, tensor in before.items()
        ):
            return None
        memory = {name: _memory(tensor) for name, tensor in after.items()}
        if self.written:
            memory = {name: data.clone() for name, data in memory.items()}
        for name in self.written:
            for other, tensor in after.items():
                if _shares(tensor, after[name]) and before[name].numel():
                    place = memory[other].view(tensor.dtype).as_strided(*_geometry(after[name]))
                    place.copy_(before[name])
        for name, tensor in before.items():
            if not memory[name].equal(_memory(tensor)):
                what = "memory outside this view" if name in self.written else "it"
                return Difference(name, "value", f"the op changed {what}, which it must not")
        return None


def _copied(example: Example, convert: Any) -> Example:
    copier = Copier(convert)
    return example.swapped(lambda _, tensor: copier.tensor(tensor.detach()))


def _shares(a: torch.Tensor, b: torch.Tensor) -> bool:
    if not (a.numel() and b.numel() and a.layout == b.layout == torch.strided):
        return False
    return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()


def _memory(tensor: torch.Tensor) -> torch.Tensor:
    """All the bits of its storage."""
    storage = tensor.untyped_storage()
    word = torch.int64 if storage.nbytes() % 8 == 0 else torch.uint8  # far quicker to compare
    return torch.empty(0, dtype=word).set_(storage)
