"""Finding the places where a saved graph and eager part, one after another."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import nn

from torchparity.core.judge import mismatch
from torchparity.core.observe import Observation
from torchparity.core.reference import Reference
from torchparity.core.result import Culprit, Difference
from torchparity.core.trial import Trial
from torchparity.core.weigh import weigh
from torchparity.core.world import Deadline
from torchparity.locate.asking import is_clear
from torchparity.locate.saved_hints import Fit, fit
from torchparity.locate.saved_shadow import Moment, Shadow
from torchparity.locate.saved_values import Values, distance
from torchparity.locate.search import Extent
from torchparity.targets.onnx_graph import Graph, Node

_MOST_RUNS, _MOST_FAULTS, _NEAREST, _EARLIEST = 60, 8, 6, 24


@dataclass(frozen=True)
class Fault:
    span: list[Moment]
    """The calls that have no counterparts of their own, up to the one that has."""
    blamed: Moment
    detail: str
    name: str | None = None
    """The file's value in the place of the span's last, if one was found."""
    difference: Difference | None = None
    alone: list[Difference] | None = None
    """What the judge finds wrong, if it is one op that had the very same inputs on both sides."""

    @property
    def end(self) -> Moment:
        return self.span[-1]

    @property
    def extent(self) -> Extent:
        if self.alone is not None:
            return "op" if any(map(is_clear, self.alone)) else "model"
        modules = {moment.place and moment.place.module for moment in self.span}
        return "layer" if self.difference and len(modules) == 1 else "model"

    def culprit(self, root: nn.Module) -> Culprit:
        if self.blamed.place is None:
            return Culprit("", None, "forward", detail=self.detail)
        return self.blamed.place.culprit(root, self.detail)


class Pursuit:
    """`pairs` leads from the names of eager's outputs, which `expected` holds, to the file's."""

    def __init__(
        self,
        trial: Trial,
        values: Values,
        graph: Graph,
        expected: Observation,
        pairs: Mapping[str, str],
        deadline: Deadline,
    ) -> None:
        self._trial, self.values, self._graph = trial, values, graph
        self._expected, self._pairs, self._deadline = expected, pairs, deadline
        self._runs = 0
        self.shadow = self._run({})
        """The run that has followed the file furthest."""

    @property
    def finished(self) -> bool:
        """Whether eager has followed the file all the way to its outputs."""
        return not self._astray(self.shadow)

    def error(self, until: int | None = None) -> float:
        """Of the file's outputs, or of eager's after following it `until` a moment. In noises."""
        if until is None:
            return max(self._distance(name, self._expected) for name in self._pairs)
        outputs = Shadow(self._trial, self.values, self.shadow.forced, until).outputs
        pairs = ((outputs[name], self._expected[name]) for name in self._pairs)
        return max(distance(_real(a), _real(b), self.values.precision) for a, b in pairs)

    def faults(self) -> Iterator[Fault]:
        """In order. The last is a guess, if eager could not be brought back in step after it."""
        found = 0
        while found < _MOST_FAULTS and (astray := self._astray(self.shadow)):
            origins = [self.shadow.origins[name] for name in astray if name in self.shadow.origins]
            suspects = {m for end in origins for m in self.shadow.span(end)} & self.shadow.open
            ordered = sorted(suspects, key=lambda moment: moment.index)
            runs = self._runs
            if (fault := next(filter(None, map(self._tried, ordered)), None)) is None:
                yield from self._guessed(ordered) if ordered else self._at_the_end(astray[0])
                return
            if fault.alone == []:  # a noisy op, such as a long sum, of which there may be many
                self._runs = runs
            else:
                found += 1
                yield fault

    def slight_fault(self, index: int) -> Fault | None:
        moment = self.shadow.moments[index]
        if not moment.twins:
            return None
        maker = self.values.makers.get(next(iter(moment.twins)), "an input")
        detail = f"the file computes it with {maker}, hardly off, but later ops magnify that"
        return Fault(self.shadow.span(moment), moment, detail)

    def _run(self, forced: Mapping[int, str]) -> Shadow:
        self._deadline.enforce()
        self._runs += 1
        return Shadow(self._trial, self.values, forced)

    def _distance(self, name: str, outputs: Observation) -> float:
        if name not in outputs or self._unlike(name, outputs):
            return float("inf")
        return distance(
            self.values.all[self._pairs[name]], _real(outputs[name]), self.values.precision
        )

    def _unlike(self, name: str, outputs: Observation) -> Difference | None:
        ours, theirs = _real(outputs[name]), self.values.all[self._pairs[name]]
        theirs = (
            theirs.long() if (theirs.dtype, ours.dtype) == (torch.int32, torch.int64) else theirs
        )
        return mismatch(name, theirs, ours, self.values.precision is not None)

    def _astray(self, shadow: Shadow) -> list[str]:
        return [n for n in self._pairs if self._distance(n, shadow.outputs) > self.values.limit]

    def _tried(self, suspect: Moment) -> Fault | None:
        """Put the file's likeliest values in its place, until one brings eager back in step."""
        before = self.shadow
        if suspect.is_view and not any(parent.twins for parent in suspect.parents):
            return None
        for name in self._counterparts(suspect):
            if self._runs > _MOST_RUNS:
                return None
            try:
                after = self._run({**before.forced, suspect.index: name})
            except Exception:  # as when the value is an index, and out of range
                continue
            known = before.matched | after.moments[suspect.index].twins.keys()
            later = after.moments[suspect.index + 1 :]
            gained = any(
                m.is_telling and not m.is_view and known.isdisjoint(m.twins) for m in later
            )
            if gained or len(self._astray(after)) < len(self._astray(before)):
                self.shadow = after
                return self._fault(after.moments[suspect.index], name, before)
        return None

    def _counterparts(self, suspect: Moment) -> list[str]:
        """The file's first values that have its size and come of its inputs, or those inputs."""
        values, matched, anchors = self.values, self.shadow.matched, self.shadow.anchors(suspect)
        unmatched = [name for name in values.makers if name not in matched]
        absorbed = values.absorbed(self.shadow.telling, all)
        pool = values.after(anchors, matched) if anchors else unmatched
        described = [n for n in unmatched if self._fit(values.makers[n], suspect).module]
        names = [
            [
                name
                for name in names
                if name not in absorbed and values.comparable(name, suspect.value)
            ]
            for names in (pool, described)
        ]
        skipped = [name for name in sorted(anchors) if values.comparable(name, suspect.value)]
        found = dict.fromkeys([*skipped[:2], *names[0][:_EARLIEST], *names[1][:_NEAREST]])

        def remoteness(name: str) -> tuple[bool, float]:
            gap = values.comparison(name, suspect.value).gap.overall
            return values.all[name].shape != suspect.value.shape, min(gap, 0.3)  # or unrelated

        return sorted(found, key=remoteness)[:_NEAREST]

    def _fault(self, end: Moment, name: str, before: Shadow) -> Fault:
        """`before` is the run in which `name` had not yet taken the place of `end`."""
        matched, anchors = before.matched, self.shadow.anchors(end)
        span, values = self.shadow.span(end), self.values
        difference = values.comparison(name, end.value).difference()
        how = f": {difference.detail}" if difference else ""
        if name in matched:
            detail = f"the file leaves it out{how}"
            return Fault(span, span[0], detail, name, difference, self._judged(span, name))
        # What also serves ops that are right, such as a mask, is not at fault.
        sound = matched | values.absorbed(before.telling, any)
        nodes = values.leading_to(name, {*values.after(anchors, matched)} - sound)
        ops = [m.place.op or "" for m in span if m.place and (not m.is_view or m is end)]
        what = f"{_some(ops)} together" if len(ops) > 1 else "it"
        detail = f"the file computes {what} with {_some([*map(str, nodes)])}"
        if changed := self._changed_weight(span, nodes):
            detail += f", whose weight {changed[1]!r} is not eager's"
        blamed = changed[0] if changed else self._likeliest(span, nodes)
        inner = {name for node in nodes for name in node.outputs}
        read = {name for node in nodes for name in node.inputs} - inner - anchors
        isolated = read.isdisjoint([*values.inputs, *values.after(values.inputs, ())])
        alone = self._judged(span, name) if isolated else None
        return Fault(span, blamed, detail + how, name, difference, alone)

    def _judged(self, span: list[Moment], name: str) -> list[Difference] | None:
        """By the op's own noise, which takes more runs of it."""
        if len(span) > 1 or span[0].alone is None:
            return None
        reference = Reference(span[0].alone)
        if (expected := reference.expected[0]["output"]).is_complex():
            return None
        seen = {"output": self.values.like(name, expected)}
        return weigh(seen, ["output"], reference, 0, self.values.precision).wrong

    def _changed_weight(self, span: list[Moment], nodes: list[Node]) -> tuple[Moment, str] | None:
        """The first call with a weight that the nodes lack, though they have one of its shape."""
        names = [name for node in nodes for name in node.inputs if name in self._graph.weights]
        stored = [(name, self._graph.weight(name)) for name in names]
        stored += [(name, weight.t()) for name, weight in stored if weight.dim() == 2]
        for moment in span:
            for ours in (weight.detach() for weight in moment.weights):
                distances = [
                    (distance(weight, ours, self.values.precision), name)
                    for name, weight in stored
                    if weight.shape == ours.shape
                ]
                if distances and min(distances)[0] > self.values.limit:
                    return moment, min(distances)[1]
        return None

    def _likeliest(self, span: list[Moment], nodes: list[Node]) -> Moment:
        """The call that the nodes describe best."""
        # A node may go on changing a result that was right, as one that adds a bias of its own.
        first = nodes[0]
        done = [
            m for m in self.shadow.moments[: span[-1].index] if m.twins.keys() & {*first.inputs}
        ]
        owner = max(done, key=partial(self._fit, first), default=None)
        if owner and self._fit(first, owner)[:2] > max(self._fit(first, m)[:2] for m in span):
            return owner
        calls = [moment for moment in span if not moment.is_view] or span
        # Masks and indices are built in many ways, so they often lack a counterpart.
        calls = [moment for moment in calls if moment.value.is_floating_point()] or calls
        fused = [node for node in nodes[-1:] if node.domain]
        for node in fused:  # whose name and weights are those of just any of its parts
            if doing := [moment for moment in calls if self._fit(node, moment).op]:
                return doing[-1]
        for node in nodes:
            best = max(calls, key=partial(self._fit, node))
            if any(self._fit(node, best)[: 3 if node is first else 2]):
                return best
        return calls[0]

    def _guessed(self, suspects: list[Moment]) -> Iterator[Fault]:
        floating = [moment for moment in suspects if moment.value.is_floating_point()]
        fed = (moment for moment in floating if self.shadow.anchors(moment))
        first = next(fed, suspects[0])
        detail = "this is the first op whose result the file does not reproduce"
        yield Fault([first], first, detail)

    def _at_the_end(self, name: str) -> Iterator[Fault]:
        """The file does compute eager's output, but returns something else."""
        if (origin := self.shadow.origins.get(name)) is None:
            return
        theirs, outputs = self._pairs[name], self.shadow.outputs
        other = next(
            (n for n, t in outputs.items() if theirs in self.values.same_as(_real(t))), name
        )
        returned = f"eager's {other}" if other != name else self.values.makers.get(theirs, theirs)
        detail = f"the file computes this result, but returns {returned} for {name}"
        yield Fault([origin], origin, detail)

    def _fit(self, node: Node, moment: Moment) -> Fit:
        return fit(node, moment.place, self._graph.weights)


def _real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def _some(words: list[str]) -> str:
    return ", ".join(words) if len(words) <= 3 else f"{words[0]} and {len(words) - 1} more"
