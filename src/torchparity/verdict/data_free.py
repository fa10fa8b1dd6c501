"""The verdict on a target that shows layouts and no values."""

from contextlib import suppress
from dataclasses import replace

from torchparity.core.attempt import Rules
from torchparity.core.errors import Uncheckable
from torchparity.core.reference import Reference
from torchparity.core.result import Culprit, Result
from torchparity.core.target import Target
from torchparity.core.trial import Trial
from torchparity.locate.layouts import match_layouts
from torchparity.verdict import meaning
from torchparity.verdict.stress import Stress


def layouts_verdict(
    known: Result, reference: Reference, target: Target, rules: Rules, stress: bool
) -> tuple[Result, list[tuple[Culprit, Trial]]]:
    """Also gives each culprit with the call that shows it. Raises `Uncheckable`."""
    trial = reference.trial
    matchings = {"": match_layouts(trial, target, rules)}
    if not matchings[""].compared:
        raise Uncheckable("there are no tensors to compare")
    probing = Stress(reference, target, stress)
    for probe in probing.probes() if stress or trial.examples[0].dynamic else ():
        if probe.family != "values":
            with suppress(Uncheckable):
                calls = replace(trial, examples=probing.calls(probe))
                matchings[probe.name] = match_layouts(calls, target, rules)

    reason = "the same shapes, dtypes and strides as eager"
    unchecked = known.unchecked | {"values": "the target has no data"}
    result = replace(known, status="pass", reason=reason, checked=["layouts"])
    culprits: list[tuple[Culprit, Trial]] = []
    for found in matchings.values():
        unchecked |= found.unchecked
        if result.status != "pass":
            result = replace(result, differences=result.differences + found.wrong)
        elif found.error:
            result = meaning.raised(result, found.error, found.backward)
        elif found.wrong:
            result = meaning.failed(result, found.wrong)
        culprits += [p for p in found.culprits if not any(p[0].is_like(c) for c, _ in culprits)]
    result = replace(result, unchecked=unchecked, probes=list(matchings)[1:])
    return meaning.blaming(result, [culprit for culprit, _ in culprits]), culprits
