"""Running a trial on a target and judging each call."""

import errno
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial

import torch

from torchparity.core.blocks import identical
from torchparity.core.errors import Uncheckable, UsageError, root_cause
from torchparity.core.judge import Comparison, Tolerance
from torchparity.core.noise.steer import Signs, signs_behind
from torchparity.core.observe import (
    BackwardFailed,
    Observation,
    Peek,
    Runner,
    facet_of,
    observe,
    on_cpu,
)
from torchparity.core.reference import Reference
from torchparity.core.result import Difference
from torchparity.core.state import Untouched
from torchparity.core.target import Target
from torchparity.core.weigh import Findings, weigh

Start = Callable[[], AbstractContextManager[Runner]]

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)
IGNORED = "ignored on request"
STALLED = "eager updates it, but rounding loses every update here, so the gap may keep growing"
UNREPEATABLE = "eager does not repeat itself: two runs with the same seed differ"


@dataclass(frozen=True)
class Rules:
    tolerance: Tolerance | None = None
    ignore: tuple[str, ...] = ()

    def ignoring(self, name: str) -> str | None:
        """The pattern that covers this name, or a part that contains it."""
        return next(
            (g for g in self.ignore if fnmatchcase(name, g) or name.startswith(g + ".")), None
        )


@dataclass
class Outcome:
    """What happened on the target. `findings` has one entry for each call that was judged."""

    findings: list[Findings] = field(default_factory=list)
    error: BaseException | None = None
    """What the target raised in the next call."""
    backward: bool = False
    """Whether it raised in the backward pass."""
    checked: set[str] = field(default_factory=set)
    unchecked: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    absent: dict[str, str] = field(default_factory=dict)
    peek: Peek | None = None
    identical: bool = True
    """Whether every value had eager's dtype and bits."""

    @property
    def wrong(self) -> list[Difference]:
        return [difference for findings in self.findings for difference in findings.wrong]

    @property
    def unclear(self) -> list[Difference]:
        return [difference for findings in self.findings for difference in findings.unclear]

    @property
    def troubled(self) -> list[int]:
        """The call that raised or was wrong, or else those that were unclear."""
        if self.error or self.wrong:
            return [len(self.findings) - (0 if self.error else 1)]
        return [index for index, findings in enumerate(self.findings) if findings.unclear]


def attempt(
    reference: Reference,
    target: Target,
    rules: Rules,
    thorough: bool = False,
    before_call: Callable[[int], None] = lambda index: None,
    start: Start | None = None,
) -> Outcome:
    """Stops after the first call that is wrong, unless `thorough`. Raises `Uncheckable`."""
    trial, outcome = reference.trial, Outcome()
    precision = target.precision.dtype if target.precision else None
    reference = reference.widened if precision else reference
    calls = [
        i
        for i, e in enumerate(trial.examples)
        if not (e.grad and "gradients" in target.way.missing)
    ]
    start = start or partial(target.start, reference.trial, reference.random)
    signs: Signs = {}

    def note_signs(outputs: list[torch.Tensor]) -> None:
        signs.update({} if precision else signs_behind(outputs))

    observations = _observations(reference, start, calls, outcome, before_call, note_signs)
    void: set[str] = set()  # agreement in other calls does not make up for these
    for index, seen in observations:
        expected = reference.expected[index]
        names = _judged(seen, expected, target, rules, outcome)
        findings = weigh(seen, names, reference, index, precision, rules.tolerance, signs)
        signs.clear()
        probe = trial.examples[index].probe
        while findings.exacter and target.way.same_calls:  # as when an autocast region is lost
            name = findings.exacter.pop(0)
            lost = Comparison(name, seen[name], expected[name]).difference()
            findings.wrong += [replace(lost, probe=probe)] if lost else []
        outcome.findings.append(findings)
        outcome.unchecked |= dict.fromkeys(findings.unrepeatable, UNREPEATABLE)
        blank = {name for name in names if name in expected and _all_nan(expected[name])}
        for name in filter(blank.__contains__, names):
            outcome.unchecked.setdefault(name, f"NaN throughout in eager, probe: {probe}")
        outcome.checked |= set(names) - blank
        void |= set(findings.unrepeatable) | (blank if index == 0 else set())
        outcome.identical = outcome.identical and all(
            name in seen and identical(seen[name], t)
            for name, t in expected.items()
            if name in names
        )
        if precision and index == calls[-1]:
            near = set(names) - {difference.name for difference in findings.wrong}
            stalled = [n for n in _stalled(seen, expected, trial.module) if n in near]
            outcome.unchecked |= dict.fromkeys(stalled, STALLED)
        if findings.wrong and not thorough:
            observations.close()
    outcome.checked -= void
    return outcome


def _observations(
    reference: Reference,
    start: Start,
    calls: list[int],
    outcome: Outcome,
    before_call: Callable[[int], None],
    before_backward: Callable[[list[torch.Tensor]], None],
) -> Generator[tuple[int, Observation], None, None]:
    """Only the target runs in here, so that an error of ours is never blamed on it."""
    try:
        with start() as runner:
            outcome.notes, outcome.peek, outcome.absent = runner.notes, runner.peek, runner.absent
            watched = Untouched(runner.module, reference.written)
            for index in calls:
                before_call(index)
                seen = observe(runner, reference.trial, index, reference.written, before_backward)
                yield index, seen | (watched.changed() if index == calls[-1] else {})
    except (Uncheckable, UsageError):
        raise
    except BackwardFailed as failure:
        outcome.error, outcome.backward = failure.__cause__, True
    except (Exception, SystemExit) as error:
        if isinstance(cause := root_cause(error), OSError) and cause.errno in _NO_ROOM:
            advice = "free some space, or set TMPDIR and TORCHINDUCTOR_CACHE_DIR"
            raise Uncheckable(f"it cannot write its files: {cause.strerror}; {advice}") from error
        outcome.error = error


def _judged(
    seen: Observation, expected: Observation, target: Target, rules: Rules, outcome: Outcome
) -> list[str]:
    """The names to judge. The others are entered as not checked."""
    names = []
    for name in [
        *expected,
        *(n for n in seen if n not in expected and n.startswith(("output", "param."))),
    ]:
        if facet_of(name) in target.way.missing:
            continue
        if name in outcome.absent:
            outcome.unchecked[name] = outcome.absent[name]
            continue
        if glob := rules.ignoring(name):
            outcome.unchecked[glob] = IGNORED
            continue
        names.append(name)
    return names


def _stalled(seen: Observation, expected: Observation, module: torch.nn.Module) -> Iterator[str]:
    """The buffers that eager moves and the target does not. A few calls cannot show the harm."""
    for path, buffer in module.named_buffers():
        if (name := f"buffer.{path}") in seen and name in expected and buffer.is_floating_point():
            first = on_cpu(buffer)
            unmoved = identical(seen[name], first.to(seen[name].dtype))
            if unmoved and not identical(expected[name], first.to(expected[name].dtype)):
                yield name


def _all_nan(value: torch.Tensor) -> bool:
    return bool(value.numel() and value.reshape(-1)[0].isnan() and value.isnan().all())
