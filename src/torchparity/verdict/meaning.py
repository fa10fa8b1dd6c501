"""What an outcome means: a status, and an honest list of what was and was not checked."""

import itertools
from dataclasses import replace

import torch

from torchparity.core.attempt import IGNORED, Outcome, Rules
from torchparity.core.copying import is_plain
from torchparity.core.errors import one_line, root_cause
from torchparity.core.observe import FACETS, facet_of, on_cpu
from torchparity.core.reference import Reference
from torchparity.core.result import Culprit, Difference, Result
from torchparity.core.target import Inspection, Target
from torchparity.core.trial import Trial, dtype_name
from torchparity.locate.fallbacks import Fallbacks
from torchparity.targets.eager import Eager

_JUMPS = "rounding alone moves eager as far, through a kink or poor conditioning"
_ALIASED = "every example passes one tensor for both, which a graph may assume"
_SWAMPED = (
    "far from eager, though no layer is wrong: the model magnifies the rounding of its own "
    "arguments and intermediate values that much"
)


def verdict(known: Result, outcome: Outcome, reference: Reference, target: Target) -> Result:
    """`known` holds what was known before the run: names, notes and omissions."""
    judged = {facet_of(name) for name in outcome.checked}
    present = {facet_of(name) for seen in reference.expected for name in seen}
    if outcome.findings and "state" not in {*present, *target.way.missing}:
        judged.add("state")  # there is none to get wrong
    unchecked = known.unchecked | dict(target.way.missing) | outcome.unchecked
    if reference.trial.neutral:
        unchecked["random ops"] = (
            "the target cannot make eager's draws, so both sides ran without them"
        )
    if not target.way.op_by_op:
        unchecked |= _never_apart(reference.trial)
    for facet in FACETS:
        if facet not in judged:
            unchecked.setdefault(facet, _why_not(facet in present, outcome))
    result = replace(
        known,
        checked=[facet for facet in FACETS if facet in judged],
        unchecked=unchecked,
        notes=[
            *known.notes,
            *outcome.notes,
            *_exacter(outcome),
            *_whose(reference.trial),
            *_miscounted(reference.trial, target),
        ],
    )
    if outcome.error:
        return raised(result, outcome.error, outcome.backward)
    if outcome.wrong:
        return failed(result, outcome.wrong)
    if vacuous := _vacuous(outcome, reference, target):
        return replace(result, status="skip", reason=vacuous, checked=[])
    return replace(result, status="pass", reason="the same as eager, within rounding noise")


def raised(result: Result, error: BaseException, backward: bool = False) -> Result:
    phase = " in the backward pass" if backward else ""
    return replace(result, status="error", reason=f"raised{phase} {one_line(root_cause(error))}")


def less_ignored(found: Inspection, rules: Rules) -> Inspection:
    globs = {d.name: rules.ignoring(d.name) for d in found.wrong if found.runnable}
    wrong = [difference for difference in found.wrong if not globs.get(difference.name)]
    ignored = dict.fromkeys(filter(None, globs.values()), IGNORED)
    return replace(found, wrong=wrong, unchecked=found.unchecked | ignored)


def with_other_mode(own: Result, other: Result, mode: str) -> Result:
    """`own` passed, and `other` is the verdict in the mode that the module was not in."""
    seconds = round(own.seconds + other.seconds, 3)
    if other.status in ("fail", "error"):
        return replace(other, reason=f"{other.reason}, in {mode}", seconds=seconds)
    if other.status == "skip":
        return replace(own, unchecked=own.unchecked | {mode: other.reason}, seconds=seconds)
    unchecked = own.unchecked | {
        f"{name} in {mode}": why
        for name, why in other.unchecked.items()
        if name not in own.unchecked
    }
    return replace(own, checked=[*own.checked, mode], unchecked=unchecked, seconds=seconds)


def with_inspection(result: Result, found: Inspection) -> Result:
    result = replace(
        result,
        checked=found.checked + result.checked,
        unchecked=result.unchecked | found.unchecked,
        notes=result.notes + found.notes,
    )
    if not found.wrong:
        return result
    if result.status in ("pass", "skip"):
        result = replace(result, status="fail", reason=str(found.wrong[0]))
    culprits = [c for c in (result.culprit, *result.other_culprits, found.culprit) if c]
    return replace(
        result,
        differences=result.differences + found.wrong,
        culprit=culprits[0] if culprits else None,
        other_culprits=culprits[1:],
    )


def failed(result: Result, differences: list[Difference]) -> Result:
    others = len({difference.name for difference in differences}) - 1
    more = f" and {others} more value{'s' * (others > 1)} differ" if others else " differs"
    reason = f"{differences[0].name}{more} from eager"
    return replace(result, status="fail", reason=reason, differences=differences)


def blaming(result: Result, found: list[Culprit], trouble: str | None = None) -> Result:
    notes = result.notes + [f"the search for the culprit {trouble}"] * bool(trouble)
    culprit = found[0] if found else None
    return replace(result, culprit=culprit, other_culprits=found[1:], notes=[*dict.fromkeys(notes)])


def with_probes(result: Result, judged: list[str], unchecked: dict[str, str]) -> Result:
    parted = "arguments apart" in judged
    left = {name: why for name, why in result.unchecked.items() if not (parted and why == _ALIASED)}
    return replace(result, probes=judged, unchecked=left | unchecked)


def with_failed_probe(result: Result, probe: str, outcome: Outcome) -> Result:
    """The most ordinary failure gives the status and the reason."""
    differences = outcome.wrong or ([] if outcome.error else outcome.unclear)
    if outcome.error:
        own = raised(result, outcome.error, outcome.backward)
    else:
        own = failed(result, differences)
    if result.status not in ("fail", "error"):
        return replace(own, reason=f"{own.reason} (probe: {probe})")
    notes = result.notes + [f"on the probe {probe} it {own.reason}"] * bool(outcome.error)
    return replace(result, differences=result.differences + differences, notes=notes)


def with_unclear_probe(result: Result, probe: str, outcome: Outcome, trouble: str | None) -> Result:
    """After a check layer by layer that found nothing new, or met with `trouble`."""
    if trouble:
        reason = f"it differs end to end, and the check layer by layer {trouble}"
    elif outcome.wrong:
        reason = "it differs end to end, but no further layer is wrong on eager's own inputs"
    elif any(findings.swamped for findings in outcome.findings):
        reason = _SWAMPED
    else:
        return result
    probes = [name for name in result.probes if name != probe]
    return replace(result, probes=probes, unchecked=result.unchecked | {f"probe {probe}": reason})


def cleared(result: Result, outcome: Outcome) -> Result:
    """The unclear values are accounted for, because every layer agrees alone."""
    count = len({difference.name for difference in outcome.unclear})
    note = (
        f"{count} of the values differ end to end, {outcome.unclear[0].name} first, but {_JUMPS}; "
        "each layer agrees on identical inputs"
    )
    result = replace(result, notes=[*result.notes, note])
    swamped = [name for findings in outcome.findings for name in findings.swamped]
    return _without(result, outcome, swamped, _SWAMPED)


def left_unclear(result: Result, outcome: Outcome, trouble: str) -> Result:
    """The unclear values could not be checked layer by layer either."""
    reason = f"{_JUMPS}, and the check layer by layer {trouble}"
    return _without(result, outcome, [difference.name for difference in outcome.unclear], reason)


def _without(result: Result, outcome: Outcome, dropped: list[str], reason: str) -> Result:
    names = dict.fromkeys(dropped, reason)
    lost = set(map(facet_of, names)) - set(map(facet_of, outcome.checked - names.keys()))
    checked = [facet for facet in result.checked if facet not in lost]
    result = replace(result, checked=checked, unchecked=result.unchecked | names)
    return (
        replace(result, status="skip", reason=reason, checked=[]) if "outputs" in lost else result
    )


def with_fallbacks(result: Result, fallbacks: Fallbacks) -> Result:
    unchecked = result.unchecked | dict.fromkeys(fallbacks.ops, "the device left it to the CPU")
    if fallbacks.ops and not fallbacks.computed and result.status == "pass":
        reason = "the device left every op to the CPU"
        return replace(result, status="skip", reason=reason, checked=[], unchecked=unchecked)
    return replace(result, unchecked=unchecked)


def _never_apart(trial: Trial) -> dict[str, str]:
    """A graph that was captured with one tensor for two arguments may ignore one of them."""
    first, *others = (example.tensors() for example in trial.examples)
    return {
        f"{a} apart from {b}": _ALIASED
        for a, b in itertools.combinations(first, 2)
        if first[a] is first[b] and all(other.get(a) is other.get(b) for other in others)
    }


def _exacter(outcome: Outcome) -> list[str]:
    names = [name for findings in outcome.findings for name in findings.exacter]
    return [f"{name} is far from eager, but agrees with the model in float64" for name in names[:1]]


def _miscounted(trial: Trial, target: Target) -> list[str]:
    """Ids and time steps that are passed as floats, which the cast turns into other ones."""
    if not (target.precision and target.precision.how == "cast"):
        return []
    dtype, notes = target.precision.dtype, []
    for name, tensor in trial.examples[0].tensors().items():
        if is_plain(tensor) and tensor.is_floating_point() and tensor.itemsize > 2:
            whole = tensor.detach()[(tensor == tensor.round()) & (tensor.abs() < 2**16)]
            lost = whole[whole.to(dtype) != whole]
            if len(lost) and 20 * len(whole) >= tensor.numel():
                change = f"{lost[0]:g} becomes {lost[0].to(dtype):g}"
                notes.append(
                    f"{name} holds whole numbers that {dtype_name(dtype)} changes: {change}"
                )
    return notes


def _whose(trial: Trial) -> list[str]:
    return [f"eager, the reference, ran on {trial.home}"] * (trial.home.type != "cpu")


def _why_not(present: bool, outcome: Outcome) -> str:
    if not present:
        return "the model has none"
    if outcome.error or outcome.wrong:
        return "not reached: an earlier call failed"
    return "every value was left out"


def _vacuous(outcome: Outcome, reference: Reference, target: Target) -> str | None:
    """Why agreement means nothing here, if it does not."""
    first, trial = reference.expected[0], reference.trial
    outputs = [name for name in first if facet_of(name) == "outputs"]
    reasons = [why for name, why in outcome.unchecked.items() if name in outputs and why != IGNORED]
    if reasons and outcome.checked.isdisjoint(outputs):
        return f"no output could be checked: {reasons[0]}"

    before = trial.examples[0].tensors()
    before |= {f"buffer.{n}": t for n, t in trial.module.named_buffers(remove_duplicate=False)}

    def produced(name: str, value: torch.Tensor) -> bool:
        if name in before:
            return not value.equal(on_cpu(before[name]))
        return bool(value.any() if facet_of(name) == "gradients" else value.numel())

    gradients = next(
        (s for s, e in zip(reference.expected, trial.examples, strict=True) if e.grad), {}
    )
    values = (gradients | first).items()
    if not any(produced(name, value) for name, value in values if name in outcome.checked):
        return "there are no values to compare"

    if not target.on_cpu and not before and next(trial.module.parameters(), None) is None:
        return "the model has no tensor to put on the device"

    at_home = target.device.type == trial.home.type != "cpu" and (target.device.index or 0) == (
        trial.home.index or 0
    )
    if at_home and isinstance(target.way, Eager) and not target.precision:
        return "the target is the reference itself"

    floats = any(first[name].is_floating_point() for name in outputs)
    bypassed = target.precision and (target.precision.how == "autocast" or not trial.dtypes)
    if bypassed and floats and outcome.identical:
        return "nothing ran in the lower precision: every value has eager's own bits"
    return None
