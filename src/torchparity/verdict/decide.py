"""What the runs of one target mean."""

import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace

from torchparity.core.attempt import Outcome, Rules, attempt
from torchparity.core.errors import OutOfTime, Uncheckable, one_line, root_cause
from torchparity.core.observe import FACETS, facet_of
from torchparity.core.reference import Reference
from torchparity.core.result import Culprit, Difference, Result
from torchparity.core.sites import Site, is_users
from torchparity.core.target import Target
from torchparity.core.trial import Trial
from torchparity.core.world import Deadline
from torchparity.locate.asking import Answer
from torchparity.locate.search import Search
from torchparity.verdict.plan import Plan

Progress = Callable[[str, Result | None], None]
"""Told of each stage, and of the verdict as soon as there is one."""


@dataclass(frozen=True)
class Settings:
    subject: str
    rules: Rules
    grad: bool
    timeout: float | None
    search_time: float


def decide(plan: Plan, target: Target, settings: Settings, progress: Progress) -> Result:
    start = time.monotonic()
    result = _Decision(plan, target, settings, progress).result()
    return replace(result, seconds=round(time.monotonic() - start, 3))


class _Decision:
    def __init__(self, plan: Plan, target: Target, settings: Settings, progress: Progress) -> None:
        self._plan, self._target, self._settings, self._progress = plan, target, settings, progress
        self._deadline = Deadline(settings.timeout)
        self._reference = plan.reference
        self._unchecked = dict(plan.unchecked)
        self._blank = Result(settings.subject, target.name, "skip", notes=plan.notes)

    def result(self) -> Result:
        try:
            with self._deadline.armed():
                outcome = self._attempt()
        except Uncheckable as reason:
            return replace(self._blank, reason=str(reason))
        except OutOfTime as interruption:
            reason = f"timed out after {self._deadline.seconds:g} s"
            return replace(self._blank, status="error", reason=reason, culprit=_where(interruption))

        result = self._verdict(outcome)
        if result.status in ("fail", "error"):
            return self._located(result, outcome)
        return self._confirmed(result, outcome) if outcome.unclear else result

    def _attempt(self) -> Outcome:
        if self._reference.random and not self._target.same_draws:
            self._reference = self._neutral()
            self._unchecked["random ops"] = (
                "the target cannot make eager's draws, so both sides ran without them"
            )
        examples = self._reference.trial.examples

        def announce(index: int) -> None:
            gradients = ", with gradients" if examples[index].grad else ""
            self._progress(f"running ({examples[index].probe}{gradients})", None)
            self._deadline.enforce()

        return attempt(self._reference, self._target, self._settings.rules, before_call=announce)

    def _neutral(self) -> Reference:
        if self._plan.neutral is None:
            raise Uncheckable(
                "the model makes random draws that can be neither shared nor replaced"
            )
        return self._plan.neutral

    def _verdict(self, outcome: Outcome) -> Result:
        judged = {facet_of(name) for name in outcome.checked}
        expected = {facet_of(name) for seen in self._reference.expected for name in seen}
        if outcome.findings and "state" not in expected | set(self._target.way.missing):
            judged.add("state")  # there is none
        unchecked = dict(self._target.way.missing) | self._unchecked | outcome.unchecked
        for facet in FACETS:
            if facet not in judged and not any(
                facet in (n, facet_of(n)) for n in unchecked if "." in n or n == facet
            ):
                unchecked[facet] = self._why_not(facet, facet in expected, outcome)
        result = replace(
            self._blank,
            checked=[facet for facet in FACETS if facet in judged],
            unchecked=unchecked,
            differences=outcome.wrong,
            notes=self._plan.notes + outcome.notes,
        )
        if outcome.error:
            phase = " in the backward pass" if outcome.backward else ""
            reason = f"raised{phase} {one_line(root_cause(outcome.error))}"
            return replace(result, status="error", reason=reason)
        if outcome.wrong:
            return replace(result, status="fail", reason=_summary(outcome.wrong))
        if reason := self._vacuous(outcome, judged):
            return replace(result, reason=reason, checked=[])
        return replace(result, status="pass", reason="the same as eager, within rounding noise")

    def _why_not(self, facet: str, exists: bool, outcome: Outcome) -> str:
        if facet == "gradients" and not self._settings.grad:
            return "turned off on request"
        if not exists:
            return "the model returns no tensor" if facet == "outputs" else "the model has none"
        if outcome.error or outcome.wrong:
            return "not reached: an earlier call already failed"
        return "every value was left out"

    def _vacuous(self, outcome: Outcome, judged: set[str]) -> str | None:
        """Why agreement means nothing here, if it does not."""
        expected = self._reference.expected
        outputs = [n for seen in expected for n in seen if facet_of(n) == "outputs"]
        if outputs and "outputs" not in judged:
            reasons = [outcome.unchecked[name] for name in outputs if name in outcome.unchecked]
            if reasons or "gradients" not in judged:
                return f"no output could be checked: {reasons[0] if reasons else 'all are ignored'}"
        if not any(t.numel() for seen in expected for n, t in seen.items() if n in outcome.checked):
            return "the model produces no values to compare"
        if (precision := self._target.precision) and outcome.identical:
            floats = any(t.is_floating_point() for t in expected[0].values())
            if floats and (precision.autocast or not self._reference.trial.dtypes):
                return "nothing ran in the lower precision: every value has eager's own bits"
        return None

    def _located(self, result: Result, outcome: Outcome) -> Result:
        self._progress("locating", result)
        failed = len(outcome.findings) - (0 if outcome.error else 1)
        search = self._search([failed])
        trouble = self._within_budget(search, lambda: search.locate(Answer.of(outcome)))
        notes = result.notes + ([f"the search for the culprit {trouble}"] if trouble else [])
        return replace(result, culprit=search.best, notes=notes)

    def _confirmed(self, result: Result, outcome: Outcome) -> Result:
        """Eager's own jumps hide these values end to end, so check the pieces one by one."""
        self._progress("checking each layer on identical inputs", None)
        search = self._search([i for i, found in enumerate(outcome.findings) if found.unclear])
        trouble = self._within_budget(search, search.confirm)
        if search.best:
            reason = _summary(outcome.unclear)
            differences = outcome.unclear
            return replace(
                result, status="fail", reason=reason, differences=differences, culprit=search.best
            )
        names = list(dict.fromkeys(d.name for d in outcome.unclear))
        cause = "rounding alone moves eager this much, as when a ReLU or a top-k flips"
        if trouble or not search.complete:
            trouble = trouble or "could not run every layer alone"
            reason = f"{cause}, and the check layer by layer {trouble}"
            left = {facet_of(name) for name in outcome.checked - set(names)}
            checked = [f for f in result.checked if f in left or f not in map(facet_of, names)]
            result = replace(
                result, checked=checked, unchecked=result.unchecked | dict.fromkeys(names, reason)
            )
            return (
                result
                if "outputs" in checked
                else replace(result, status="skip", reason=reason, checked=[])
            )
        first = outcome.unclear[0]
        note = (
            f"{len(names)} values differ beyond plain rounding, such as {first}. "
            f"That is no fault: {cause}, and each layer agrees on identical inputs"
        )
        return replace(result, notes=[*result.notes, note])

    def _search(self, calls: list[int]) -> Search:
        trial: Trial = self._reference.trial
        modes = {trial.examples[index].grad for index in calls}
        # Earlier calls matter for capture and state, but only one grad mode need be compiled.
        examples = tuple(e for e in trial.examples[: max(calls) + 1] if e.grad in modes)
        self._deadline = Deadline(min(self._settings.search_time, self._deadline.left()))
        rules = self._settings.rules
        return Search(replace(trial, examples=examples), self._target, rules, self._deadline)

    def _within_budget(self, search: Search, work: Callable[[], object]) -> str | None:
        """What cut the search short, if anything did. The verdict stands either way."""
        try:
            with self._deadline.armed():
                work()
        except OutOfTime:
            return "ran out of time"
        except Exception as error:
            return f"stopped at {one_line(error)}"
        return None


def _summary(differences: list[Difference]) -> str:
    first = differences[0]
    others = len({d.name for d in differences}) - 1
    more = f" and {others} more value{'s' * (others > 1)} differ" if others else " differs"
    return f"{first.name}{more} from eager"


def _where(interruption: BaseException) -> Culprit | None:
    """The user's line that was running."""
    frames = [f for f in traceback.extract_tb(interruption.__traceback__) if is_users(f.filename)]
    if not frames:
        return None
    site = Site(frames[-1].filename, frames[-1].lineno or 0)
    return Culprit("", None, "forward", site.file, site.line, source=site.source)
