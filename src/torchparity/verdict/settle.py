"""What the probes that went wrong amount to: which of them fail, and through which culprits."""

from collections.abc import Callable, Sequence
from itertools import groupby

from torchparity.core.result import Result
from torchparity.targets.graphs import dynamic_dimensions
from torchparity.verdict import meaning
from torchparity.verdict.inquiry import Inquiry, Suspect

Progress = Callable[[str, Result | None], None]
"""Told of each stage, and of the verdict as soon as there is one."""


def settled(
    result: Result, suspects: Sequence[Suspect], inquiry: Inquiry, progress: Progress
) -> Result:
    """`result` is that of the user's examples, which lead `suspects` if they were wrong."""
    settling = _Settling(result, [s for s in suspects if s.calls[0].derived], inquiry, progress)
    settling.locate_first()
    settling.survey(suspects)
    return settling.so_far()


class _Settling:
    def __init__(
        self, result: Result, probes: list[Suspect], inquiry: Inquiry, progress: Progress
    ) -> None:
        self._result, self._probes, self._inquiry, self._tell = result, probes, inquiry, progress
        self._failed = {suspect.probe for suspect in probes if suspect.failed}
        self._troubles: dict[str, str | None] = {}

    def locate_first(self) -> None:
        """Each distinct error gets a search, and wrong values do until they have a culprit."""
        inquiry, errors = self._inquiry, set[str]()
        for suspect in self._probes:
            error, count = suspect.outcome.error, len(inquiry.found)
            new = repr(error) not in errors if error else not (inquiry.surveys and count)
            if new and (error or suspect.outcome.wrong):
                errors.add(repr(error))
                self._announce("locating")
                self._result = meaning.blaming(self._result, [], inquiry.locate(suspect))
                if len(inquiry.found) > count:
                    self._failed.add(suspect.probe)

    def survey(self, suspects: Sequence[Suspect]) -> None:
        """Look for the culprits that those known do not account for."""
        self._announce("checking each layer on the probes")
        rest = [
            suspect
            for suspect in suspects
            if not suspect.outcome.error
            and (self._inquiry.surveys or suspect.probe not in self._failed)
        ]
        for _, alike in groupby(sorted(rest, key=_company), _company):
            group = list(alike)
            shown, trouble = self._inquiry.survey(group)
            self._failed |= shown
            self._troubles |= dict.fromkeys((suspect.probe for suspect in group), trouble)

    def so_far(self) -> Result:
        result = self._result
        for suspect in self._probes:
            probe, outcome = suspect.probe, suspect.outcome
            if probe in self._failed:
                result = meaning.with_failed_probe(result, probe, outcome)
            elif probe in self._troubles:
                result = meaning.with_unclear_probe(result, probe, outcome, self._troubles[probe])
        order = {suspect.probe: place for place, suspect in enumerate(self._probes)}
        self._inquiry.culprits.sort(key=lambda pair: order.get(pair[0].probe or "", -1))
        return meaning.blaming(result, self._inquiry.found)

    def _announce(self, stage: str) -> None:
        known = self.so_far()
        self._tell(stage, known if known.status in ("fail", "error") else None)


def _company(suspect: Suspect) -> tuple[bool, bool, bool]:
    """Equal for those that can share a survey. Sizes change the capture, and a mode lasts."""
    resized = any(dynamic_dimensions(suspect.trial.examples).values())
    return resized, suspect.calls[0].train is not None, suspect.trial.neutral
