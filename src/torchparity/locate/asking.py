"""The one question of the search: does this smaller trial still fail on the target?

Many pieces are asked at once, as members of one bundle, because a capture has a large fixed cost.
Bundles double in size, so the number of captures grows with the logarithm of the model's size.
"""

import linecache
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from torch import nn

from torchparity.core import copying
from torchparity.core.attempt import Outcome, Rules, attempt
from torchparity.core.errors import Uncheckable
from torchparity.core.reference import Reference
from torchparity.core.result import Difference
from torchparity.core.target import Target
from torchparity.core.trial import Bundle, Example, Trial
from torchparity.core.world import Deadline

T = TypeVar("T")
CLEAR = 10
"""In units of noise: what one piece among hundreds must reach to count as a fault by itself."""
_FIRST_BUNDLE = 40
"""In torch calls, roughly. Smaller graphs take hardly less time to capture."""


def is_clear(difference: Difference) -> bool:
    """Also true of one that has no size, such as a wrong shape."""
    return (difference.ratio or math.inf) >= CLEAR


@dataclass(frozen=True)
class Answer:
    wrong: list[Difference] = field(default_factory=list)
    unclear: bool = False
    error: BaseException | None = None
    backward: bool = False
    untestable: bool = False
    """The piece does not run alone in eager, or the target cannot check it."""
    ratio: float | None = None
    """Its largest error in units of noise, right or wrong."""

    @property
    def phase_is_backward(self) -> bool:
        return self.backward or (
            bool(self.wrong) and all(d.name.startswith("grad.") for d in self.wrong)
        )

    @property
    def clear_ratio(self) -> float:
        """A piece whose error is below this many noises is probably not this failure's cause."""
        return min(10_000, *(d.ratio or math.inf for d in self.wrong), math.inf) / 100

    @staticmethod
    def of(outcome: Outcome) -> "Answer":
        return Answer(outcome.wrong, bool(outcome.unclear), outcome.error, outcome.backward)


class Asker:
    def __init__(self, rules: Rules, deadline: Deadline) -> None:
        # The model's outputs are not a piece's, but a pattern such as `grad.*` holds for both.
        ignore = tuple(glob for glob in rules.ignore if glob.startswith(("grad", "buffer")))
        self.rules, self.deadline = replace(rules, ignore=ignore), deadline

    def one(self, trial: Trial, target: Target) -> Answer:
        return next(self._together([trial], target))

    def each(
        self,
        items: Sequence[T],
        trial_of: Callable[[T], Trial],
        size_of: Callable[[T], int],
        target: Target,
    ) -> Iterator[tuple[T, Answer]]:
        """Answers in order, worked out only as far as the caller reads."""
        room, position = _FIRST_BUNDLE, 0
        while position < len(items):
            batch, size = [items[position]], size_of(items[position])
            for item in items[position + 1 :]:
                size += size_of(item)
                if size > room:
                    break
                batch.append(item)
            yield from zip(batch, self._together([trial_of(i) for i in batch], target), strict=True)
            position += len(batch)
            room *= 1 if target.way.op_by_op else 2  # with nothing to capture, memory counts more

    def _together(self, trials: list[Trial], target: Target) -> Iterator[Answer]:
        """Even one piece runs inside a bundle, as it is a submodule in the model too."""
        outcome = None
        if len({tuple((e.probe, e.grad) for e in trial.examples) for trial in trials}) == 1:
            outcome = self._attempt(_bundle(trials), target, thorough=len(trials) > 1)
        if len(trials) == 1 and (outcome is None or outcome.error):
            yield Answer.of(outcome) if outcome else Answer(untestable=True)
            return
        if outcome is None or outcome.error:  # an error does not say whose it is
            half = len(trials) // 2
            yield from self._together(trials[:half], target)
            yield from self._together(trials[half:], target)
            return
        unclear = {_member(d.name)[0] for d in outcome.unclear}
        wrong: dict[int, list[Difference]] = {}
        for difference in outcome.wrong:
            member, name = _member(difference.name)
            wrong.setdefault(member, []).append(replace(difference, name=name))
        ratios = [0.0] * len(trials)
        for name, ratio in (pair for found in outcome.findings for pair in found.ratios.items()):
            ratios[_member(name)[0]] = max(ratios[_member(name)[0]], ratio)
        for member, ratio in enumerate(ratios):
            yield Answer(wrong.get(member, []), member in unclear, ratio=ratio)

    def _attempt(self, trial: Trial, target: Target, thorough: bool) -> Outcome | None:
        self.deadline.enforce()
        try:
            reference = Reference(trial, wide=target.precision is not None)
        except Exception:
            return None
        try:
            return attempt(reference, target, self.rules, thorough)
        except Uncheckable:
            return None


def generated(
    source: str, names: dict[str, Any], label: str, base: type = nn.Module
) -> type[nn.Module]:
    """A module class with this `forward`. Compilers trace straight-line code best.

    The source is ours alone: whatever comes from the model enters through `names`.
    """
    file = f"<torchparity {label} {zlib.crc32(source.encode())}>"
    linecache.cache[file] = (
        len(source),
        None,
        f"{source}\n".splitlines(True),
        file,
    )  # to be scripted
    exec(compile(source, file, "exec"), names)
    return type(label, (base,), {"forward": names["forward"]})


def _bundle(trials: list[Trial]) -> Trial:
    calls = "".join(f"self.members[{i}](*m[{i}][0], **m[{i}][1]), " for i in range(len(trials)))
    bundle = generated(f"def forward(self, *m):\n    return ({calls})", {}, "Bundle", Bundle)()
    # Each member gets its own copies, so that one's writes and gradients cannot reach another.
    bundle.members = nn.ModuleList(copying.clone(trial.module) for trial in trials)
    examples = []
    for group in zip(*(trial.examples for trial in trials), strict=True):
        members = tuple((e.args, e.kwargs) for e in map(Example.copied, group))
        examples.append(group[0].called(members, {}))
    narrow = any(trial.narrow for trial in trials)
    return replace(trials[0], module=bundle, examples=tuple(examples), narrow=narrow, loan=None)


def _member(name: str) -> tuple[int, str]:
    """`(3, "grad.weight")` for `grad.members.3.weight`, and likewise for outputs and inputs."""
    parts = name.split(".")
    at = next(place for place, part in enumerate(parts) if part.isdigit())
    head = [part for part in parts[:at] if part != "members"]
    tail = parts[at + 2 :] if head[-1] == "input" else parts[at + 1 :]
    return int(parts[at]), ".".join(head + tail)
