"""Eager in step with a saved graph.

Whenever a call gives what the file also computed, eager goes on with the file's very bits. Each op
is thus compared on identical inputs: errors do not build up, and no kink flips on one side only.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from torchparity._torch.autograd import version
from torchparity.core import nest
from torchparity.core.eager import fresh
from torchparity.core.observe import Observation, Runner, facet_of, observe
from torchparity.core.recorder import CallMode, call_name
from torchparity.core.sites import current_site
from torchparity.core.trial import Example, Function, Trial
from torchparity.locate.follow import Place
from torchparity.locate.saved_values import Values


@dataclass(eq=False)
class Moment:
    """A tensor that eager computed, or was given if there is no `place`."""

    index: int
    place: Place | None
    parents: list["Moment"]
    value: torch.Tensor
    is_view: bool
    twins: dict[str, float] = field(default_factory=dict)
    """The file's values that are the same, with their distances."""
    weights: list[torch.Tensor] = field(default_factory=list)
    alone: Trial | None = None
    """The call by itself, if its result was replaced."""

    @cached_property
    def is_telling(self) -> bool:
        """Whether agreement here vouches for what went before. A mask or zeros do not."""
        if not (self.twins and self.value.is_floating_point()):
            return False
        flat = self.value.reshape(-1).nan_to_num(0.0)
        return bool(flat.any() and (len(flat) == 1 or (flat != flat[0]).any()))


class Shadow(CallMode):
    """One run of the trial, whose last call follows the file.

    `forced` names, by the index of a moment, a value of the file to go on with although it is not
    the same. From the index `until` on, eager keeps its own results.
    """

    def __init__(
        self, trial: Trial, values: Values, forced: Mapping[int, str], until: float = math.inf
    ) -> None:
        super().__init__()
        self._values, self.forced, self._until = values, forced, until
        self.moments: list[Moment] = []
        self.origins: dict[str, Moment] = {}
        """Of the outputs."""
        self._made: dict[int, tuple[torch.Tensor, Moment]] = {}
        self._written: dict[int, Moment] = {}
        self._root = fresh(trial)
        *earlier, last = range(len(trial.examples))
        for index in earlier:
            observe(Runner(self._root, self._root), trial, index)
        seen = observe(Runner(self._follow, self._root), trial, last)
        self.outputs: Observation = {n: t for n, t in seen.items() if facet_of(n) == "outputs"}
        self._made.clear()

    @cached_property
    def matched(self) -> set[str]:
        return {name for moment in self.moments for name in moment.twins}

    @cached_property
    def telling(self) -> set[str]:
        return {name for moment in self.moments if moment.is_telling for name in moment.twins}

    @cached_property
    def open(self) -> set[Moment]:
        """What the file does not reproduce, but for results that it only fused into right ones."""
        vouched: set[Moment] = set()
        for moment in reversed(self.moments):
            right = moment.is_telling if moment.twins else moment in vouched
            if right and moment.index not in self.forced:
                size = moment.value.numel() if moment.is_view else math.inf
                vouched.update(p for p in moment.parents if p.value.numel() <= size)
        return {m for m in self.moments if m.place and not m.twins and m not in vouched}

    def span(self, last: Moment) -> list[Moment]:
        """In order, `last` and the open moments that lead straight to it."""
        found = {last}
        for moment in reversed(self.moments[: last.index + 1]):
            if moment in found:
                found.update(self.open.intersection(moment.parents))
        return sorted(found, key=lambda moment: moment.index)

    def anchors(self, last: Moment) -> set[str]:
        """The file's values that are the inputs of the span."""
        span = self.span(last)
        return {name for moment in span for parent in moment.parents for name in parent.twins}

    def _follow(self, /, *args: Any, **kwargs: Any) -> Any:
        for tensor in Example("", args, kwargs).tensors().values():
            self._note(tensor, None, [], is_view=False)
        with self.watching(self._root):
            output = self._root(*args, **kwargs)
        for name, tensor in nest.tensors(output, "output").items():
            if sources := self._sources(tensor):
                self.origins[name] = max(sources, key=lambda moment: moment.index)
        return output

    def handle(self, func: Any, call: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        op, given = call_name(func), list(filter(_is_plain, nest.tensors((args, kwargs)).values()))
        parents = [source for tensor in _read(op, given) for source in self._sources(tensor)]
        versions, memory = [version(t) for t in given], {_memory(t) for t in given}
        alone = None
        if len(self.moments) in self.forced:
            alone = Trial(
                Function(lambda *a, **k: call(*a, **k)), (Example("", args, kwargs).copied(),)
            )
        result = call(*args, **kwargs)
        written = {id(t) for t, before in zip(given, versions, strict=True) if version(t) != before}

        def note(_: str, tensor: torch.Tensor) -> torch.Tensor:
            is_view = _is_plain(tensor) and id(tensor) not in written and _memory(tensor) in memory
            place, count = Place(self.module, op, current_site()), len(self.moments)
            kept = self._note(tensor, place, parents, is_view)
            if len(self.moments) > count:
                self.moments[-1].alone = alone if tensor is result else None
                self.moments[-1].weights = [t for t in given if isinstance(t, torch.nn.Parameter)]
                if id(tensor) in written:
                    self._written[_memory(tensor)] = self.moments[-1]
            return kept

        if op == "setitem":
            note("", args[0])
        return nest.replace(result, note)

    def _note(
        self, tensor: torch.Tensor, place: Place | None, parents: list[Moment], is_view: bool
    ) -> torch.Tensor:
        """Returns the tensor to go on with."""
        if not _is_plain(tensor):
            return tensor
        index, values = len(self.moments), self._values
        ours = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
        ours = ours.detach()
        moment = Moment(index, place, parents, ours.clone(), is_view)
        shared = is_view or 0 in ours.stride()  # writing there would change other values too
        if index < self._until:
            forced = self.forced.get(index)
            moment.twins = values.same_as(values.like(forced, ours) if forced else ours)
            if forced and shared:
                tensor = torch.empty_like(tensor, memory_format=torch.contiguous_format)
                ours, shared = torch.view_as_real(tensor) if tensor.is_complex() else tensor, False
            if moment.twins and not shared:
                ours.copy_(values.like(forced or next(iter(moment.twins)), ours))
        self.moments.append(moment)
        self._made[id(tensor)] = tensor, moment  # kept, so that its id and memory are not reused
        return tensor

    def _sources(self, tensor: torch.Tensor) -> list[Moment]:
        """What made it, and what wrote to its memory since, through another view."""
        made = self._made[id(tensor)][1] if id(tensor) in self._made else None
        writer = self._written.get(_memory(tensor)) if _is_plain(tensor) else None
        if made and writer and writer.index <= made.index:
            writer = None
        return [*filter(None, [made, writer])]


def _read(op: str, given: list[torch.Tensor]) -> list[torch.Tensor]:
    """The arguments whose values matter, and not just their shapes or types."""
    if op.endswith("_like") or op.startswith("new_"):
        return []
    return given[:1] if op.endswith("_as") or op == "to" else given


def _is_plain(tensor: torch.Tensor) -> bool:
    special = tensor.is_nested or tensor.is_quantized or tensor.is_meta
    return tensor.layout == torch.strided and not special and tensor.numel() > 0


def _memory(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
