"""Which runs to make for one target."""

import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from operator import attrgetter
from typing import Any

from torchparity.core.attempt import Outcome, Rules, attempt
from torchparity.core.errors import OutOfTime, Uncheckable, UsageError, one_line
from torchparity.core.observe import facet_of
from torchparity.core.result import Culprit, Result
from torchparity.core.sites import Site, is_users
from torchparity.core.target import Inspection, Target
from torchparity.core.world import Deadline
from torchparity.locate.asking import CLEAR, Answer, Asker
from torchparity.locate.fallbacks import cpu_fallbacks
from torchparity.locate.replay import Fault, replay
from torchparity.locate.search import Search
from torchparity.verdict import meaning
from torchparity.verdict.plan import Plan

Progress = Callable[[str, Result | None], None]
"""Told of each stage, and of the verdict as soon as there is one."""


@dataclass(frozen=True)
class Settings:
    subject: str = ""
    rules: Rules = field(default_factory=Rules)
    timeout: float | None = None
    search_time: float = 300


def decide(
    plan: Plan, target: Target, settings: Settings, progress: Progress = lambda *_: None
) -> Result:
    start = time.monotonic()
    result = _Decision(plan, target, settings, progress).result()
    return replace(result, seconds=round(time.monotonic() - start, 3))


class _Decision:
    def __init__(self, plan: Plan, target: Target, settings: Settings, progress: Progress) -> None:
        self._plan, self._target, self._settings, self._progress = plan, target, settings, progress
        self._deadline = self._budget = Deadline(settings.timeout)
        self._reference = plan.reference
        self._known = Result(
            settings.subject, target.name, "skip", unchecked=dict(plan.unchecked), notes=plan.notes
        )

    def result(self) -> Result:
        try:
            with self._deadline.armed():
                inspection = self._inspect()
                outcome = self._attempt() if inspection.runnable else None
        except Uncheckable as refusal:
            return replace(self._known, reason=str(refusal))
        except OutOfTime as interruption:
            reason = f"timed out after {self._deadline.seconds:g} s"
            culprit = _where(interruption) if self._target.way.op_by_op else None
            return replace(self._known, status="error", reason=reason, culprit=culprit)

        return meaning.with_inspection(outcome and self._judged(outcome), self._known, inspection)

    def _inspect(self) -> Inspection:
        try:
            return self._target.way.inspect(self._reference.trial.module, self._target.device)
        except (Uncheckable, UsageError):
            raise
        except Exception as error:
            self._known = meaning.raised(self._known, error)
            return Inspection(runnable=False)

    def _judged(self, outcome: Outcome) -> Result:
        result = meaning.verdict(self._known, outcome, self._reference, self._target)
        if result.status in ("fail", "error"):
            result = self._located(result, outcome)
        elif result.status == "pass" and outcome.unclear:
            result = self._confirmed(result, outcome)
        if not outcome.error:
            with suppress(OutOfTime), self._deadline.armed():
                fallbacks = cpu_fallbacks(self._reference.trial, self._target)
                result = meaning.with_fallbacks(result, fallbacks)
        return result

    def _attempt(self) -> Outcome:
        if not self._reference.random:
            return self._run()
        if self._target.same_draws:
            outcome = self._run()
            # A device may draw inside a fused kernel, or lay the same draws out in another order.
            differing = {facet_of(d.name) for d in outcome.wrong + outcome.unclear}
            if self._target.on_cpu or "outputs" not in differing:
                return outcome
        if self._plan.neutral is None:
            raise Uncheckable("the model's random draws can be neither shared nor replaced")
        self._reference = self._plan.neutral
        self._known.unchecked["random ops"] = (
            "the target cannot make eager's draws, so both sides ran without them"
        )
        return self._run()

    def _run(self) -> Outcome:
        examples = self._reference.trial.examples

        def announce(index: int) -> None:
            gradients = ", with gradients" if examples[index].grad else ""
            self._progress(f"running ({examples[index].probe}{gradients})", None)
            self._deadline.enforce()

        return attempt(self._reference, self._target, self._settings.rules, before_call=announce)

    def _located(self, result: Result, outcome: Outcome) -> Result:
        self._progress("locating", result)
        call, failure = len(outcome.findings) - (0 if outcome.error else 1), Answer.of(outcome)
        search, faults = self._search([call]), list[Fault]()

        def locate() -> None:
            faults.extend(self._replay(call))
            if failure.error:
                causes = (fault for fault in faults if fault.raised)
            else:
                causes = (fault for fault in faults if fault.ratio >= failure.clear_ratio)
            if cause := next(causes, None):
                search.best = cause.culprit
            else:
                search.locate(failure, outcome.peek)

        trouble = self._within_budget(locate)
        notes = result.notes + ([f"the search for the culprit {trouble}"] if trouble else [])
        return _blaming(replace(result, notes=notes), search.best, faults)

    def _replay(self, call: int) -> list[Fault]:
        """Every faulty op of a device, in this call and in its twin with gradients."""
        if self._target.on_cpu or not self._target.way.op_by_op:
            return []
        trial = self._reference.trial
        probe = trial.examples[call].probe
        calls = [i for i, e in enumerate(trial.examples) if i >= call and e.probe == probe]
        faults = replay(trial, self._target, calls, self._settings.rules.tolerance)
        return [fault for fault in faults if fault.ratio >= CLEAR]

    def _confirmed(self, result: Result, outcome: Outcome) -> Result:
        """Eager's own jumps hide these values end to end, so check the pieces one by one."""
        self._progress("checking each layer on identical inputs", None)
        calls = [index for index, found in enumerate(outcome.findings) if found.unclear]
        search, faults = self._search(calls), list[Fault]()
        trouble = self._within_budget(search.confirm)
        if search.best:
            result = meaning.failed(result, outcome.unclear)
            self._progress("locating", replace(result, culprit=search.best))
            self._within_budget(lambda: faults.extend(self._replay(calls[0])))
            return _blaming(result, search.best, faults)
        if trouble or not search.complete:
            return meaning.left_unclear(result, outcome, trouble or "could not run every layer")
        return meaning.cleared(result, outcome)

    def _search(self, calls: list[int]) -> Search:
        trial = self._reference.trial
        modes = {trial.examples[index].grad for index in calls}
        # Earlier calls matter for capture and state, but one grad mode is cheaper to compile.
        kept = [i for i in range(max(calls) + 1) if trial.examples[i].grad in modes]
        if len(kept) <= max(calls) and not self._reference.needs_only(kept):
            kept = list(range(max(calls) + 1))
        examples = tuple(trial.examples[index] for index in kept)
        self._budget = Deadline(min(self._settings.search_time, self._deadline.left()))
        rules = self._settings.rules
        return _search_for(self._target)(
            replace(trial, examples=examples), self._target, Asker(rules, self._budget)
        )

    def _within_budget(self, work: Callable[[], None]) -> str | None:
        """What cut the search short, if anything did. The verdict stands either way."""
        try:
            with self._budget.armed():
                work()
        except OutOfTime:
            return "ran out of time"
        except Exception as error:
            return f"stopped at {one_line(error)}"
        return None


def _search_for(target: Target) -> Any:
    if target.way.twin:
        return import_module("torchparity.locate.twin").TwinSearch
    return import_module("torchparity.locate.saved").SavedSearch if target.way.fixed else Search


def _blaming(result: Result, culprit: Culprit | None, faults: list[Fault]) -> Result:
    """A fault at the culprit's own place replaces it, since that one also names the kernel."""
    found = [fault.culprit for fault in faults]
    if culprit and culprit not in found:
        place = attrgetter("module", "op", "phase", "line")
        culprit = next((other for other in found if place(other) == place(culprit)), culprit)
    return replace(result, culprit=culprit, other_culprits=[c for c in found if c != culprit])


def _where(interruption: BaseException) -> Culprit | None:
    """The user's line that was running."""
    frames = traceback.extract_tb(interruption.__traceback__)
    if not (users := [frame for frame in frames if is_users(frame.filename)]):
        return None
    site = Site(users[-1].filename, users[-1].lineno or 0)
    return Culprit("", None, "forward", site.file, site.line, source=site.source)
