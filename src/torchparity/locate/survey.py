"""Checking every piece of a model on eager's own inputs, where no kink can flip."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from torchparity.core.observe import facet_of
from torchparity.core.recorder import Step
from torchparity.core.result import Culprit, Difference
from torchparity.core.target import Target
from torchparity.core.trial import Trial, is_torchs, type_name
from torchparity.locate.asking import Answer, Asker, is_clear
from torchparity.locate.modules import Invocation, invocations
from torchparity.locate.search import MOST_OF, Extent, Search, suffices
from torchparity.locate.tape import Tape

_SMALL_PIECE, _LARGE_MODEL = 12, 200


class Survey(Search):
    def __init__(self, trial: Trial, target: Target, asker: Asker) -> None:
        super().__init__(trial, target, asker)
        self.complete = True
        """False if some piece could not be checked alone."""
        self._known: list[Culprit] = []
        self._kinds: dict[str, set[str]] = {}

    def confirm(self) -> None:
        """Set `best` if any piece is wrong."""
        seen = [Difference("", "value", "", example.probe) for example in self._trial.examples]
        self.best, _ = next(self.faults(seen, [], {}), (self.best, None))

    def faults(
        self, seen: Sequence[Difference], known: Sequence[Culprit], needed: Mapping[str, Extent]
    ) -> Iterator[tuple[Culprit, Trial]]:
        """Each culprit that is unlike those known, with the calls that show it.

        `seen` is how the whole went wrong. `needed` limits, by probe, what can be at fault.
        """
        self._known = list(known)
        for difference in seen:
            # Where the whole had its NaNs, infinities and shapes right, a piece's do no harm.
            self._kinds.setdefault(difference.probe, {"value"}).add(difference.kind)
        root = invocations(self._trial)
        # In a large model the large pieces have flips of their own, so asking them is wasted.
        most = _SMALL_PIECE if root.size > _LARGE_MODEL else root.size * MOST_OF
        opened: set[str] = set()

        def pieces(node: Invocation) -> Iterator[Invocation]:
            opened.add(node.path)
            for child in node.children:
                split = (child.children and child.size > most) or self._holds_known(child)
                yield from pieces(child) if split else [child]

        level = list(pieces(root))
        while level:
            below: list[Invocation] = []
            for node, answer in self._modules(level):
                wrong = self._faulty(answer)
                if wrong and not self._holds_known(node):
                    with self._on(wrong[0]) as search:
                        search._narrow(node, Answer(wrong))
                    yield from self._news(search, needed.get(wrong[0].probe, "model"))
                if wrong or answer.unclear or answer.untestable or answer.error:
                    below += pieces(node)
            level = below

        tape = Tape(self._trial, self._target)
        own = [i for i, s in enumerate(tape.steps) if s.module in opened and not self._is_known(s)]
        for index, answer in self._singles(tape, own):
            if (wrong := self._faulty(answer)) and not self._is_known(tape.steps[index]):
                with self._on(wrong[0]) as search:
                    search._blame_alone(root, tape, index, Answer(wrong))
                yield from self._news(search, "model")
            self.complete &= not (answer.untestable or answer.error)
        yield from self._together(root, tape, own, needed)

    def _together(
        self, root: Invocation, tape: Tape, own: list[int], needed: Mapping[str, Extent]
    ) -> Iterator[tuple[Culprit, Trial]]:
        """The ops that are wrong only together, which their module's own jumps would hide."""
        by_module: dict[str, list[int]] = {}
        for index in own:
            by_module.setdefault(tape.steps[index].module, []).append(index)
        groups: list[Sequence[int]] = []
        for indices in by_module.values():
            tables = tape.tables(indices) if self._target.precision else []
            groups += [tables] * any(tape.steps[index].decides for index in tables)
            groups += tape.stretches(indices)
        for group, answer in self._asker.each(groups, tape.slice, len, self._as_recorded):
            wrong = [d for d in self._faulty(answer) if facet_of(d.name) == "outputs"]
            if wrong and not any(self._is_known(tape.steps[index]) for index in group):
                with self._on(wrong[0]) as search:
                    search._blame_span(root, tape, group, Answer(wrong))
                yield from self._news(search, needed.get(wrong[0].probe, "model"))

    def _faulty(self, answer: Answer) -> list[Difference]:
        """The clear differences of the first call that has some."""
        wrong = [d for d in answer.wrong if d.kind in self._kinds.get(d.probe, ()) and is_clear(d)]
        return [difference for difference in wrong if difference.probe == wrong[0].probe]

    @contextmanager
    def _on(self, difference: Difference) -> Iterator[Search]:
        """A search on the user's own examples and the probe that shows this difference."""
        examples = self._trial.examples
        last = max(i for i, example in enumerate(examples) if example.probe == difference.probe)
        kept = [e for e in examples[: last + 1] if e.probe == difference.probe or not e.derived]
        search = Search(replace(self._trial, examples=tuple(kept)), self._target, self._asker)
        search._failure = Answer([difference])
        try:
            yield search
        finally:  # the piece is wrong, even if time runs out before its op is found
            self.best = search.best

    def _news(self, search: Search, needed: Extent) -> Iterator[tuple[Culprit, Trial]]:
        culprit, proved = search.best, suffices(search.extent, needed)
        if culprit and proved and not any(map(culprit.is_like, self._known)):
            self._known.append(culprit)
            yield culprit, search._trial

    def _holds_known(self, node: Invocation) -> bool:
        types = {culprit.module_type for culprit in self._known}
        return any(type_name(inner.module) in types for inner in [node, *node.finished()])

    def _is_known(self, step: Step) -> bool:
        line, module = step.site and step.site.line, self._trial.module.get_submodule(step.module)
        return any(
            is_torchs(module) or culprit.line == line or step.op in (culprit.op, *culprit.span)
            for culprit in self._known
            if culprit.module_type == type_name(module)
        )
