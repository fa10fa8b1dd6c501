"""The search for the first wrong op: by submodule, then by the torch calls inside one."""

import math
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, TypeVar

from torch import nn

from torchparity.core.attempt import Rules
from torchparity.core.errors import one_line, root_cause
from torchparity.core.judge import Tolerance
from torchparity.core.loan import weight_bytes
from torchparity.core.observe import Peek
from torchparity.core.recorder import Step
from torchparity.core.result import Culprit
from torchparity.core.sites import Site, site_of, sites_in
from torchparity.core.target import Target
from torchparity.core.trial import Trial, is_inexact, is_torchs, type_name
from torchparity.locate.asking import CLEAR, Answer, Asker
from torchparity.locate.divergence import divergence, drifting
from torchparity.locate.follow import Place
from torchparity.locate.modules import Invocation, invocations
from torchparity.locate.tape import Tape

T = TypeVar("T")
Extent = Literal["op", "layer", "model"]
"""One op; what one module does itself; or anything that crosses modules."""
MOST_OF = 0.6
_BYTES_OF_A_CALL = 1 << 19


def suffices(extent: Extent, needed: Extent) -> bool:
    """Whether what fails by itself is as small as is needed."""
    return needed == "model" or extent in ("op", needed)


class Search:
    """`best` is the best answer so far, for when time runs out."""

    def __init__(self, trial: Trial, target: Target, asker: Asker) -> None:
        self._trial, self._target = trial, target
        self._as_recorded = replace(target, lowers=False)
        self._asker = asker
        self._failure = Answer()
        self.best: Culprit | None = None
        self.extent: Extent = "model"
        """How little is known to fail by itself."""

    def locate(self, failure: Answer, peek: Peek | None) -> None:
        """Find the cause of a failure of the whole trial."""
        self._failure = failure
        root = invocations(self._trial)
        if failure.error and not failure.backward and self._target.way.op_by_op:
            steps = Tape(self._trial, self._target).steps
            if raised := [step for step in steps if step.error]:
                self._blame(root, raised[-1], failure, None)
                return
        self._narrow(*(peek and self._shortcut(root, peek)) or (root, failure))

    def _shortcut(self, root: Invocation, peek: Peek) -> tuple[Invocation, Answer] | None:
        """The target's own intermediate values suggest a submodule, which must still fail alone."""
        if not self._failure.wrong:
            return None
        try:
            theirs = peek(self._trial.examples[-1])
        except Exception:
            return None
        suspects = list(drifting(root, theirs, max(self._failure.clear_ratio, 2 * CLEAR)))
        # A fault spoils all that follows it, so it is among the last to begin a drift.
        for suspect, answer in self._modules(suspects[-3:]):
            if self._likeness(answer) >= 1:
                return suspect, answer
        return None

    def _narrow(self, node: Invocation, answer: Answer) -> None:
        while True:
            self._suspect(node, answer, "the search ran out of time inside this module")
            opened, candidates = _open_up(node)
            if self._failure.phase_is_backward:
                candidates.reverse()
            found = self._first(self._modules(candidates))
            found = found or self._first(
                (inner, self._asker.one(inner.trial(self._trial), self._target))
                for inner in reversed(opened)
            )
            if not found:
                break
            node, answer = found
            if node in opened:
                break
        self._inside(node, answer)

    def _inside(self, node: Invocation, answer: Answer) -> None:
        """Find the op in a module that fails although none of its submodules does."""
        trial = node.trial(self._trial)
        tape = Tape(trial, self._target)
        count = len(tape.steps)
        if answer.error and self._target.way.reads_source and (named := _sites_of(answer.error)):
            op = next((step.op for step in tape.steps if step.site == named[0]), None)
            self._report(node, "", op, named[0], answer, _raising(answer.error))
            return
        order = list(range(count))[:: -1 if self._failure.phase_is_backward else 1]
        line = _raised_at(answer.error) if answer.error and _in_forward(answer.error) else None
        # Other ops may raise alone too, but the run never got to them.
        sites = [*(step.site for step in tape.steps), *(child.site for child in node.children)]
        if line and any(site and site.file == line.file for site in sites):
            order = [index for index in order if tape.steps[index].site == line]
        if count == 1 and is_torchs(node.module):
            found: tuple[int, Answer] | None = 0, answer  # the module is this one call
        else:
            found = self._first(self._singles(tape, order))
        if found:
            self._blame_alone(node, tape, *found)
            return
        self._suspect(node, answer, "it fails alone, but none of its ops does")
        if count > 1 and order and self._fails(tape, range(count)):
            self._blame_span(node, tape, range(count), answer)
            return
        # In a lower precision, what fails only as a whole has piled up the roundings of its layers.
        self.extent = "model" if node.children and self._target.precision else "layer"
        if not answer.error and (parting := divergence(trial, self._target, tape)):
            sighting, how = parting
            self._report(node, sighting.module or "", sighting.op, sighting.site, answer, how)
        elif answer.error and order and (step := _named_in(answer.error, tape.steps)):
            self._blame(node, step, answer, None)
        elif answer.error and (site := _raised_at(answer.error)):
            self._report(node, "", "Python code", site, answer, _raising(answer.error))
        elif is_torchs(node.module) and count > 2 and not isinstance(node.module, nn.Sequential):
            how = "it fails as a whole, in a fused kernel or in torch's own Python"
            self._report(node, "", type_name(node.module), None, answer, how)
        elif self._target.way.specialises and (step := tape.first_change()):
            how = "the module fails, and here it does other than on the example of the capture"
            self._report(node, step.module, step.op, step.site, answer, how)
        elif step := tape.origin(answer.wrong[0].name if answer.wrong else ""):
            how = "a guess: the module fails, but no replay of its ops does"
            self._report(node, step.module, step.op, step.site, answer, how)
        self._name_stage(trial, self._target)

    def _blame_span(
        self, node: Invocation, tape: Tape, failing: Sequence[int], answer: Answer
    ) -> None:
        """Cut these calls down from both ends."""
        head = failing[: _least(1, len(failing), lambda n: self._fails(tape, failing[:n]))]
        indices = head[-_least(1, len(head), lambda n: self._fails(tape, head[-n:])) :]
        span = [tape.steps[index] for index in indices]
        self.extent = "layer" if len({step.module for step in span}) == 1 else "model"
        self._blame(node, self._likeliest(tape, indices), answer, [step.op for step in span])
        self._name_stage(tape.slice(indices), self._as_recorded)

    def _likeliest(self, tape: Tape, indices: Sequence[int]) -> Step:
        """Which op of a span to name. Aliasing is the usual reason that ops fail only together."""
        span = [tape.steps[index] for index in indices]
        writes = [step for step in span if step.written]
        if self._target.precision:  # which leaves a counter exact
            writes = [s for s in writes if any(is_inexact(v.data) for v in s.inputs.values())]
        if writes:
            return writes[-1]
        if self._target.precision and (span[0].module != span[-1].module or span[-1].decides):
            return span[0]  # it lost the digits, and a later module or a comparison only shows that
        # An error too small to see alone, such as a lost epsilon, is large next to its own element.
        relative = Asker(Rules(Tolerance(rtol=0.5, atol=0.0)), self._asker.deadline)
        first = relative.one(tape.slice(indices[:1]), self._as_recorded)
        return span[0] if first.wrong and not first.phase_is_backward else span[-1]

    def _modules(self, nodes: list[Invocation]) -> Iterator[tuple[Invocation, Answer]]:
        def trial(node: Invocation) -> Trial:
            return node.trial(self._trial)

        def size(node: Invocation) -> int:
            # With no capture to share, a large table would only join in its neighbours' runs.
            weights = weight_bytes(node.module) if self._target.way.op_by_op else 0
            return node.size + weights // _BYTES_OF_A_CALL

        return self._asker.each(nodes, trial, size, self._target)

    def _singles(self, tape: Tape, indices: list[int]) -> Iterator[tuple[int, Answer]]:
        if not self._failure.error:  # only an error can come of a call that returns no tensor
            indices = [i for i in indices if tape.steps[i].outputs or tape.steps[i].written]
        target = self._as_recorded
        return self._asker.each(indices, lambda i: tape.slice([i]), lambda _: 1, target)

    def _fails(self, tape: Tape, indices: Sequence[int]) -> bool:
        return self._likeness(self._asker.one(tape.slice(indices), self._as_recorded)) >= 1

    def _likeness(self, answer: Answer) -> float:
        """0 if a piece does not fail as the whole does, and 1 if it clearly does."""
        whole = self._failure
        if whole.error or answer.error:
            causes = [root_cause(error) for error in (whole.error, answer.error) if error]
            sites = set(filter(None, map(_raised_at, causes)))
            return float(len(causes) == 2 and len(set(map(type, causes))) == 1 and len(sites) < 2)
        if not answer.wrong:
            return 0.0
        if answer.phase_is_backward and not whole.phase_is_backward:
            return 0.0
        return min(1.0, max(d.ratio or math.inf for d in answer.wrong) / self._failure.clear_ratio)

    def _first(self, answers: Iterable[tuple[T, Answer]]) -> tuple[T, Answer] | None:
        """The first piece that clearly fails as the whole does, or else the nearest to it."""
        best, best_likeness = None, 0.0
        for piece, answer in answers:
            likeness = self._likeness(answer)
            if likeness >= 1:
                return piece, answer
            if likeness > best_likeness:
                best, best_likeness = (piece, answer), likeness
        return best

    def _name_stage(self, trial: Trial, target: Target) -> None:
        stages = list(target.way.stages().items())
        for position, (stage, way) in enumerate(stages, 1):
            if position == len(stages) or self._likeness(
                self._asker.one(trial, replace(target, way=way))
            ):
                assert self.best is not None
                self.best = replace(self.best, stage=stage)
                return

    def _suspect(self, node: Invocation, answer: Answer, detail: str) -> None:
        self._report(node, "", None, None, answer, detail)

    def _blame_alone(self, node: Invocation, tape: Tape, index: int, answer: Answer) -> None:
        self._blame(node, tape.steps[index], answer, None)
        self.extent = "op"
        self._name_stage(tape.slice([index]), self._as_recorded)

    def _blame(self, node: Invocation, step: Step, answer: Answer, span: list[str] | None) -> None:
        detail = _raising(answer.error) if answer.error else f"alone, its {answer.wrong[0]}"
        self._report(node, step.module, step.op, step.site, answer, None if span else detail)
        if span and len(span) > 1 and self.best:
            self.best = replace(self.best, span=span)

    def _report(
        self,
        node: Invocation,
        inner: str,
        op: str | None,
        site: Site | None,
        answer: Answer,
        detail: str | None,
    ) -> None:
        path = ".".join(filter(None, [node.path, inner]))
        place = Place(path, op, site or node.site, answer.phase_is_backward)
        self.best = place.culprit(self._trial.module, detail)


def _open_up(node: Invocation) -> tuple[list[Invocation], list[Invocation]]:
    """Children to ask about. One that is most of its parent is replaced by its own, untested."""
    opened, candidates = [], list(node.children)
    while large := next(
        (c for c in candidates if c.children and c.size > node.size * MOST_OF), None
    ):
        place = candidates.index(large)
        candidates[place : place + 1] = large.children
        opened.append(large)
    return opened, candidates


def _raised_at(error: BaseException) -> Site | None:
    """Tracers evaluate strings of their own, which are nobody's line."""
    site = site_of(root_cause(error))
    return None if site and site.file == "<string>" else site


def _in_forward(error: BaseException) -> bool:
    """Whether the model's own Python was running, and not a backend's."""
    frames = traceback.walk_tb(root_cause(error).__traceback__)
    return any(frame.f_code.co_name == "forward" for frame, _ in frames)


def _raising(error: BaseException) -> str:
    return f"it raises {one_line(root_cause(error))}"


def _sites_of(error: BaseException) -> list[Site]:
    return sites_in("".join(traceback.format_exception(root_cause(error))))


def _named_in(error: BaseException, steps: list[Step]) -> Step | None:
    """The call at the innermost line of the model that an error's traces and messages mention."""
    sites = reversed(_sites_of(error))
    return next((step for site in sites for step in steps if step.site == site), None)


def _least(low: int, high: int, fails: Callable[[int], bool]) -> int:
    """The smallest number that fails, given that `high` does."""
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if fails(middle) else (middle + 1, high)
    return high
