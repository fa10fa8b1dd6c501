"""The search in a second implementation: by its submodules, then by the values that it computes.

A twin cannot run a slice of the model's ops. It can run those submodules that it has under the same
names, and it can show the result of each of its own ops.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from torchparity.core.attempt import attempt
from torchparity.core.errors import Uncheckable, one_line, root_cause
from torchparity.core.observe import Peek, facet_of
from torchparity.core.reference import Reference
from torchparity.core.result import Culprit
from torchparity.core.target import Target
from torchparity.core.trial import Trial
from torchparity.cpp.recipes import is_stock
from torchparity.locate.asking import Answer, Asker, is_clear
from torchparity.locate.follow import Place
from torchparity.locate.modules import Invocation, invocations
from torchparity.locate.search import Extent
from torchparity.locate.tape import Tape
from torchparity.locate.twin_values import Parting, parting
from torchparity.targets.twin import Twin
from torchparity.targets.twin_init import option_differences
from torchparity.targets.twin_names import parent
from torchparity.targets.twin_watch import Watch


class TwinSearch:
    """`best` is the best answer so far, for when time runs out."""

    def __init__(self, trial: Trial, target: Target, asker: Asker) -> None:
        assert isinstance(target.way, Twin)
        self._trial, self._target, self._asker, self._way = trial, target, asker, target.way
        self.best: Culprit | None = None
        self.extent: Extent = "model"
        self._right: set[str] = set()
        self.complete = False
        """Never true, since the code between a twin's submodules cannot be checked alone."""

    def locate(self, failure: Answer, peek: Peek | None) -> None:
        self._narrow(invocations(self._trial), failure)

    def confirm(self) -> None:
        """Only gradients count, as a submodule with other outputs may be meant for other inputs."""
        for node, answer in self._children(invocations(self._trial)):
            if answer.phase_is_backward and not answer.error and any(map(is_clear, answer.wrong)):
                self._narrow(node, answer)
                return

    def _narrow(self, node: Invocation, answer: Answer) -> None:
        while True:
            self._blame(node, answer, "the search ran out of time inside this module")
            parted = self._parting(node, answer) if node.children else None
            suspects = self._children(node, answer.phase_is_backward, parted)
            found = next((pair for pair in suspects if _is_alike(pair[1], answer)), None)
            if not found:
                break
            node, answer = found
        self._inside(node, answer, parted or self._parting(node, answer))

    def _children(
        self, node: Invocation, backward: bool = False, parted: Parting | None = None
    ) -> Iterator[tuple[Invocation, Answer]]:
        """Each with its answer, and then the children of those that the twin could not run."""
        for child in node.children[:: -1 if backward else 1]:
            if parted and parted.clears(
                child.path.removeprefix(node.path).lstrip("."), child.outputs
            ):
                continue
            answer = self._ask(child, self._way.at(child.path))
            if answer == Answer():
                self._right.add(child.path)
            yield child, answer
            if answer.untestable or answer.error:
                yield from self._children(child, backward)

    def _ask(self, node: Invocation, way: Twin) -> Answer:
        self._asker.deadline.enforce()
        if node.path not in way.matching.modules:
            return Answer(untestable=True)
        try:
            reference = Reference(node.trial(self._trial), wide=self._target.precision is not None)
        except Exception:
            return Answer(untestable=True)
        try:
            return Answer.of(attempt(reference, replace(self._target, way=way), self._asker.rules))
        except Uncheckable:
            return Answer(untestable=True)

    def _parting(self, node: Invocation, answer: Answer) -> Parting | None:
        if answer.error or facet_of(answer.wrong[0].name) != "outputs":
            return None
        watch = Watch()
        calls = [example.probe for example in node.examples].index(answer.wrong[0].probe) + 1
        node = replace(node, examples=node.examples[:calls])
        self._ask(node, self._way.at(node.path, watch))
        tape = Tape(node.trial(self._trial), self._target)
        return parting(tape, answer.wrong[0].name, watch.values)

    def _inside(self, node: Invocation, answer: Answer, parted: Parting | None) -> None:
        """The module fails, and none of its submodules does alone."""
        if answer.error:
            self._blame(node, answer, f"it raises {one_line(root_cause(answer.error))}")
            return
        if parted and parted.step and node.children:
            first = parted.step
            if parted.is_well_fed and not self._target.precision:
                self.extent = "layer"
            path = ".".join(filter(None, [node.path, first.module]))
            has_weights = (
                next(self._trial.module.get_submodule(path).parameters(), None) is not None
            )
            around = (c for c in node.children if f"{path}.".startswith(f"{c.path}."))
            right = next((child for child in around if child.path in self._right), None)
            if right and not has_weights:  # which the twin could still be using wrongly
                detail = f"the twin does not compute this value, though its {right.path} is right"
                self._report(Place(node.path, first.op, right.site), node.path, detail)
                return
            while path not in self._way.matching.modules and not has_weights:
                path = parent(path)
            detail = "this is the first value that the twin does not compute"
            self._report(Place(path, first.op, first.site or node.site), node.path, detail)
            return
        steps = Tape(node.trial(self._trial), self._target).steps
        if not node.children:
            self.extent = "op" if len(steps) == 1 else "layer"
        step = parted.step if parted else None
        is_layer = is_stock(type(node.module)) and not node.children
        if not step and steps and (is_layer or len(steps) == 1):
            step = steps[-1]
        site = (step.site if step else None) or node.site
        owner = ".".join(filter(None, [node.path, _owner(answer)]))
        place = Place(owner, step.op if step else None, site, answer.phase_is_backward)
        self._report(place, node.path, f"alone, its {answer.wrong[0]}")

    def _blame(self, node: Invocation, answer: Answer, detail: str) -> None:
        self._report(Place(node.path, None, node.site, answer.phase_is_backward), node.path, detail)

    def _report(self, place: Place, failing: str, detail: str) -> None:
        """`failing` is the smallest submodule that fails alone, so the twin's fault is in there."""
        matching, clauses = self._way.matching, [detail]
        if part := matching.part(failing):
            where = matching.culprit(failing, "")
            at = f" ({'see' if part.site else 'within'} {where.file}:{where.line})" * bool(
                where.file
            )
            clauses.append(f"in {matching.layout.language} the fault is in {part.type}{at}")
        for path in dict.fromkeys([place.module, failing]):
            clauses += map(str, option_differences(matching, path)[:2])
        self.best = place.culprit(self._trial.module, "; ".join(clauses))


def _is_alike(piece: Answer, whole: Answer) -> bool:
    if piece.error or whole.error:
        errors = [one_line(root_cause(e)) for e in (piece.error, whole.error) if e]
        return len(errors) == 2 and errors[0] == errors[1]
    if not piece.wrong or facet_of(piece.wrong[0].name) != facet_of(whole.wrong[0].name):
        return False
    return max(d.ratio or math.inf for d in piece.wrong) >= whole.clear_ratio


def _owner(answer: Answer) -> str:
    """The submodule whose own tensors are the only wrong values, if there is one."""
    names = [difference.name.partition(".") for difference in answer.wrong]
    if any(kind in ("output", "input") or name.startswith("input.") for kind, _, name in names):
        return ""
    owners = {parent(name) for _, _, name in names}
    return owners.pop() if len(owners) == 1 else ""
