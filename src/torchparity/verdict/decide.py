"""Which runs to make for one target."""

import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from torchparity.core.attempt import Outcome, Rules
from torchparity.core.errors import OutOfTime, Uncheckable, UsageError
from torchparity.core.result import Culprit, Result
from torchparity.core.sites import site_of
from torchparity.core.target import Inspection, Target
from torchparity.core.trial import Example
from torchparity.core.world import Deadline
from torchparity.locate.fallbacks import cpu_fallbacks
from torchparity.verdict import meaning
from torchparity.verdict.data_free import layouts_verdict
from torchparity.verdict.inquiry import Inquiry, Suspect
from torchparity.verdict.plan import Plan
from torchparity.verdict.probes.scalars import scalars
from torchparity.verdict.runs import Capture, Runs
from torchparity.verdict.settle import Progress, settled
from torchparity.verdict.stress import GIVEN, Screening, Stress


@dataclass(frozen=True)
class Settings:
    subject: str = ""
    rules: Rules = field(default_factory=Rules)
    timeout: float | None = None
    search_time: float = 300
    stress: bool = False
    layers: bool = False
    repro: Path | None = None


def decide(
    plan: Plan, target: Target, settings: Settings, progress: Progress = lambda *_: None
) -> Result:
    start = time.monotonic()
    result = _Decision(plan, target, settings, progress).result()
    return replace(result, seconds=round(time.monotonic() - start, 3))


class _Decision:
    def __init__(self, plan: Plan, target: Target, settings: Settings, progress: Progress) -> None:
        self._plan, self._target, self._settings, self._progress = plan, target, settings, progress
        self._deadline = Deadline(settings.timeout)
        self._reference = plan.reference
        self._inquiry = Inquiry(target, settings.rules, settings.search_time, self._deadline)
        self._screening = Screening()
        self._failure: Result | None = None
        """What is already known while the probes run."""
        self._known = Result(
            settings.subject,
            target.name,
            "skip",
            unchecked=plan.unchecked | dict(target.way.missing),
            notes=plan.notes,
        )

    def result(self) -> Result:
        try:
            with self._deadline.armed():
                if self._target.way.data_free:
                    return self._data_free()
                inspection = self._inspect()
                outcome = self._run() if inspection.runnable else None
        except Uncheckable as refusal:
            return replace(self._known, reason=str(refusal))
        except OutOfTime as interruption:
            reason = f"timed out after {self._deadline.seconds:g} s"
            culprit = None
            if self._target.way.op_by_op and (site := site_of(interruption)):
                culprit = Culprit("", None, "forward", site.file, site.line, source=site.source)
            return replace(self._known, status="error", reason=reason, culprit=culprit)
        return meaning.with_inspection(
            self._judged(outcome) if outcome else self._known, inspection
        )

    def _data_free(self) -> Result:
        self._progress("running", None)
        rules, stress = self._settings.rules, self._settings.stress
        result, culprits = layouts_verdict(
            self._known, self._reference, self._target, rules, stress
        )
        self._inquiry.culprits = culprits
        return self._with_reproductions(result)

    def _inspect(self) -> Inspection:
        try:
            found = self._target.way.inspect(self._reference.trial.module, self._target.device)
        except (Uncheckable, UsageError):
            raise
        except Exception as error:
            self._known = meaning.raised(self._known, error)
            self._known = replace(self._known, culprit=getattr(error, "culprit", None))
            return Inspection(runnable=False)
        return meaning.less_ignored(found, self._settings.rules)

    def _run(self) -> Outcome:
        examples = self._reference.trial.examples
        asked = self._settings.stress or bool(examples[0].dynamic)
        bakes = self._target.way.specialises and bool(scalars(examples[0]))
        with Runs(self._target, self._settings.rules, self._announce) as runs:
            capture = Capture(examples, GIVEN if asked or bakes else None)
            self._reference, outcome = runs.attempt(self._plan, capture)
            if (asked and outcome.findings) or (bakes and not (outcome.wrong or outcome.error)):
                self._probe(runs, outcome)
            elif asked:
                self._known.unchecked["probes"] = "not reached: the first call failed"
        return outcome

    def _announce(self, example: Example) -> None:
        stage = f"running ({example.probe}{', with gradients' * example.grad})"
        self._progress(stage, self._failure)
        self._deadline.enforce()

    def _probe(self, runs: Runs, given: Outcome) -> None:
        """A probe that hangs or crashes does not take back a failure that was already seen."""
        stress = Stress(self._plan.reference, self._target, self._settings.stress)
        self._screening = stress.found
        own = meaning.verdict(self._known, given, self._reference, self._target)
        self._failure = own if own.status in ("fail", "error") else None
        # The search for that failure's culprit keeps half of the time.
        halved = self._failure and self._deadline.seconds
        try:
            with Deadline(self._deadline.left() / 2 if halved else None).armed():
                for suspect in stress.screen(runs):
                    if suspect.failed and not self._failure:
                        self._failure = meaning.with_failed_probe(
                            own, suspect.probe, suspect.outcome
                        )
        except OutOfTime:
            if not self._failure:
                raise

    def _judged(self, outcome: Outcome) -> Result:
        result = meaning.verdict(self._known, outcome, self._reference, self._target)
        result = meaning.with_probes(result, self._screening.judged, self._screening.unchecked)
        suspects = list(self._screening.suspects)
        self._inquiry.renew()
        if result.status in ("fail", "error"):
            suspect = Suspect.of(self._reference, outcome)
            result = self._located(result, suspect)
            suspects[:0] = [suspect] * (self._settings.stress and not outcome.error)
        elif result.status == "pass" and outcome.unclear:
            result = self._confirmed(result, Suspect.of(self._reference, outcome))
        if suspects:
            self._inquiry.renew()
            result = settled(result, suspects, self._inquiry, self._progress)
        if not outcome.error:
            with suppress(OutOfTime), self._deadline.armed():
                fallbacks = cpu_fallbacks(self._reference.trial, self._target)
                result = meaning.with_fallbacks(result, fallbacks)
        return self._with_layers(self._with_reproductions(result))

    def _located(self, result: Result, suspect: Suspect) -> Result:
        self._progress("locating", result)
        return meaning.blaming(
            result, trouble=self._inquiry.locate(suspect), found=self._inquiry.found
        )

    def _confirmed(self, result: Result, suspect: Suspect) -> Result:
        self._progress("checking each layer on identical inputs", None)
        wrong, trouble = self._inquiry.confirm(suspect)
        if wrong:
            result = meaning.failed(result, suspect.outcome.unclear)
            return meaning.blaming(result, self._inquiry.found)
        if trouble:
            return meaning.left_unclear(result, suspect.outcome, trouble)
        return meaning.cleared(result, suspect.outcome)

    def _with_layers(self, result: Result) -> Result:
        if not (self._settings.layers and result.checked) or (self._target.way.twin):
            return result
        self._progress("measuring each layer", result)
        self._inquiry.renew()
        return replace(result, layers=self._inquiry.layers(self._reference.trial))

    def _with_reproductions(self, result: Result) -> Result:
        if not (self._settings.repro and self._inquiry.culprits):
            return result
        from torchparity.locate.repro.write import reproduced

        self._progress("writing reproductions", result)
        self._inquiry.renew()
        found, notes = reproduced(
            self._inquiry.culprits, self._target, self._inquiry.asker, self._settings.repro
        )
        return meaning.blaming(replace(result, notes=result.notes + notes), found)
