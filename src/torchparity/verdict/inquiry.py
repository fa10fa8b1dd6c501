"""From runs that went wrong to their culprits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

from torchparity.core.attempt import Outcome, Rules
from torchparity.core.errors import OutOfTime, one_line
from torchparity.core.reference import Reference
from torchparity.core.result import Culprit, Difference, Layer
from torchparity.core.target import Target
from torchparity.core.trial import Example, Trial
from torchparity.core.world import Deadline
from torchparity.locate.asking import CLEAR, Answer, Asker
from torchparity.locate.layers import layers
from torchparity.locate.layouts import LayoutAsker
from torchparity.locate.replay import Fault, replay
from torchparity.locate.search import Extent, suffices
from torchparity.locate.survey import Survey
from torchparity.locate.twin import TwinSearch

_place = attrgetter("module", "op", "phase", "line")


@dataclass(frozen=True)
class Suspect:
    """A run that was wrong or unclear."""

    trial: Trial
    """The calls that show it, after those that they need."""
    outcome: Outcome
    calls: tuple[Example, ...]
    """The first call that shows it, and its twin with gradients."""
    needed: Extent = "model"
    """How little must be wrong on eager's own inputs, for a wrong result to count."""

    @property
    def probe(self) -> str:
        return self.calls[0].probe

    @property
    def failed(self) -> bool:
        return bool(self.outcome.error or (self.outcome.wrong and self.needed == "model"))

    @staticmethod
    def of(reference: Reference, outcome: Outcome) -> "Suspect":
        examples, calls = reference.trial.examples, outcome.troubled
        modes = {examples[index].grad for index in calls}
        # Earlier calls matter for capture and state, but one grad mode is cheaper to compile.
        kept = [i for i in range(max(calls) + 1) if examples[i].grad in modes]
        if len(kept) <= max(calls) and not reference.needs_only(kept):
            kept = list(range(max(calls) + 1))
        trial = replace(reference.trial, examples=tuple(examples[index] for index in kept))
        same = tuple(e for e in examples[calls[0] :] if e.probe == examples[calls[0]].probe)
        return Suspect(trial, outcome, same)


class Inquiry:
    """Gathers the distinct culprits of one target. A search returns what cut it short."""

    def __init__(self, target: Target, rules: Rules, seconds: float, deadline: Deadline) -> None:
        self._target, self._rules, self._seconds, self._deadline = target, rules, seconds, deadline
        self.culprits: list[tuple[Culprit, Trial]] = []
        """Each with the calls that show it."""
        self.renew()

    def renew(self) -> None:
        """Start the time that is allowed to one search."""
        kind = LayoutAsker if self._target.way.data_free else Asker
        self.asker = kind(self._rules, Deadline(min(self._seconds, self._deadline.left())))

    @property
    def found(self) -> list[Culprit]:
        return [culprit for culprit, _ in self.culprits]

    @property
    def can_slice(self) -> bool:
        """Whether any piece of the model can be run on the target."""
        return not (self._target.way.twin or self._target.way.fixed)

    @property
    def surveys(self) -> bool:
        """Whether a survey is the way to further culprits. A device's replay finds all at once."""
        return self.can_slice and (self._target.on_cpu or not self._target.way.op_by_op)

    def locate(self, suspect: Suspect) -> str | None:
        failure, search, faults = Answer.of(suspect.outcome), self._search(suspect), list[Fault]()

        def work() -> None:
            faults.extend(self._replay(suspect))
            if failure.error:
                causes = (fault for fault in faults if fault.raised)
            else:
                causes = (fault for fault in faults if fault.ratio >= failure.clear_ratio)
            if cause := next(causes, None):
                search.best = cause.culprit
            else:
                search.locate(failure, suspect.outcome.peek)

        trouble = self.within_budget(work)
        # With no slice to confirm it, a further culprit may be only where the first one shows.
        vague = self.culprits and not (self.can_slice or failure.error) and search.extent == "model"
        if not vague and (suspect.failed or faults or suffices(search.extent, suspect.needed)):
            self._blame(search.best, faults, suspect)
        return trouble

    def confirm(self, suspect: Suspect) -> tuple[bool, str | None]:
        """Check the pieces one by one, since eager's jumps hide the whole. True if one is wrong."""
        search, faults = self._search(suspect), list[Fault]()
        trouble = self.within_budget(search.confirm)
        if search.best and suffices(search.extent, suspect.needed):
            self.within_budget(lambda: faults.extend(self._replay(suspect)))
            self._blame(search.best, faults, suspect)
            return True, None
        return False, trouble or (None if search.complete else "could not run every layer")

    def survey(self, suspects: list[Suspect]) -> tuple[set[str], str | None]:
        """Look for further culprits in all these runs at once. Gives the probes that show one."""
        if not self.can_slice:
            answers = {s.probe: self.confirm(s) for s in suspects}
            troubles = (trouble for _, trouble in answers.values() if trouble)
            return {probe for probe, (wrong, _) in answers.items() if wrong}, next(troubles, None)
        calls = {(e.grad, e.probe): e for s in suspects for e in s.trial.examples}
        trial = replace(
            suspects[0].trial, examples=tuple(sorted(calls.values(), key=attrgetter("grad")))
        )
        seen: list[Difference] = [d for s in suspects for d in s.outcome.wrong + s.outcome.unclear]
        needed = {suspect.probe: suspect.needed for suspect in suspects}
        survey, shown = Survey(trial, self._target, self.asker), set[str]()

        def work() -> None:
            for culprit, narrowed in survey.faults(seen, self.found, needed):
                shown.add(narrowed.examples[-1].probe)
                self._add(culprit, narrowed, narrowed.examples[-1].probe)

        trouble = self.within_budget(work)
        return shown, trouble or (None if survey.complete else "could not run every layer")

    def layers(self, whole: Trial) -> list[Layer]:
        """On the calls that show the first culprit, or else on the first example."""
        trial = (
            self.culprits[0][1] if self.culprits else replace(whole, examples=whole.examples[:1])
        )
        measure = layers
        if self._target.way.fixed:
            from torchparity.locate.saved import layers as measure
        found: list[Layer] = []
        blamed = [culprit.module for culprit in self.found]
        self.within_budget(lambda: found.extend(measure(trial, self._target, self.asker, blamed)))
        return found

    def within_budget(self, work: Callable[[], object]) -> str | None:
        try:
            with self.asker.deadline.armed():
                work()
        except OutOfTime:
            return "ran out of time"
        except (Exception, SystemExit) as error:
            return f"stopped at {one_line(error)}"
        return None

    def _search(self, suspect: Suspect) -> Any:
        if self._target.way.fixed:
            from torchparity.locate.saved import SavedSearch  # which needs onnx

            return SavedSearch(suspect.trial, self._target, self.asker)
        kind = TwinSearch if self._target.way.twin else Survey
        return kind(suspect.trial, self._target, self.asker)

    def _replay(self, suspect: Suspect) -> list[Fault]:
        """Every faulty op of a device."""
        if self._target.on_cpu or not self._target.way.op_by_op or not self.can_slice:
            return []
        trial, calls = replace(suspect.trial, examples=suspect.calls), range(len(suspect.calls))
        faults = replay(trial, self._target, list(calls), self._rules.tolerance)
        return [fault for fault in faults if fault.ratio >= CLEAR]

    def _blame(self, culprit: Culprit | None, faults: list[Fault], suspect: Suspect) -> None:
        """A fault at the culprit's own place replaces it, since that one also names the kernel."""
        found = [fault.culprit for fault in faults]
        if culprit and culprit not in found:
            culprit = next((other for other in found if _place(other) == _place(culprit)), culprit)
        known = [_place(other) for other in self.found]
        for each in [*filter(None, [culprit]), *(other for other in found if other != culprit)]:
            if _place(each) not in known:
                self._add(each, suspect.trial, suspect.probe)

    def _add(self, culprit: Culprit, trial: Trial, probe: str) -> None:
        self.culprits.append((replace(culprit, probe=probe), trial))
