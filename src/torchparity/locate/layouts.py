"""A target without data needs no search: each of its calls is compared with eager's."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from torchparity.core.attempt import IGNORED, Rules
from torchparity.core.errors import Uncheckable, one_line, root_cause
from torchparity.core.layouts import Layouts, Turn
from torchparity.core.observe import BackwardFailed
from torchparity.core.result import Culprit, Difference
from torchparity.core.sites import site_of
from torchparity.core.target import Target
from torchparity.core.trial import Trial
from torchparity.locate.asking import Answer, Asker
from torchparity.locate.follow import Place
from torchparity.targets.eager import Eager


@dataclass
class Matching:
    """How the layouts of a trial compare, up to its first wrong call."""

    wrong: list[Difference] = field(default_factory=list)
    error: BaseException | None = None
    backward: bool = False
    culprits: list[tuple[Culprit, Trial]] = field(default_factory=list)
    unchecked: dict[str, str] = field(default_factory=dict)
    compared: int = 0


def match_layouts(trial: Trial, target: Target, rules: Rules) -> Matching:
    found = Matching()

    def counts(difference: Difference) -> bool:
        if glob := rules.ignoring(difference.name):
            found.unchecked[glob] = IGNORED
        return not glob

    with ExitStack() as stack:
        try:
            eager = stack.enter_context(replace(target, way=Eager()).start(trial))
            runner = stack.enter_context(target.start(trial))
        except Exception as error:
            raise Uncheckable(f"it cannot hold the model's tensors: {one_line(error)}") from error
        for example in trial.examples:
            expected = Layouts.observed(eager, example, trial.seed)
            if expected.error:
                reason = one_line(root_cause(expected.error))
                raise Uncheckable(f"with data, on this device and precision, it raises {reason}")
            seen = Layouts.observed(runner, example, trial.seed)
            found.compared += sum(not rules.ignoring(name) for name in expected.ends)
            if seen.turns.keys() != expected.turns.keys() and not seen.error:
                found.unchecked["some intermediates"] = "the model makes other calls without data"
            faults = [(t, d) for t, d in seen.faults(expected, example.probe) if counts(d)]
            blames = [_culprit(trial, turn, f"its {_told(d)}") for turn, d in faults]
            if seen.error:
                found.backward = isinstance(seen.error, BackwardFailed)
                found.error = (seen.error.__cause__ if found.backward else None) or seen.error
                turn = seen.running or Turn(seen.module, "", site_of(found.error), 0)
                blames.insert(0, _culprit(trial, turn, f"it raises {one_line(found.error)}"))
            else:
                ends = filter(counts, seen.differences(expected, example.probe))
                found.wrong = [*ends, *(difference for _, difference in faults)]
            for culprit in blames:
                if not any(culprit.is_like(other) for other, _ in found.culprits):
                    alone = replace(trial, examples=(example,))
                    found.culprits.append((replace(culprit, probe=example.probe), alone))
            if found.wrong or found.error:
                break
    return found


def _told(difference: Difference) -> str:
    return f"{'gradient' if difference.name.startswith('grad') else 'result'}'s {difference.detail}"


def _culprit(trial: Trial, turn: Turn, detail: str) -> Culprit:
    place = Place(turn.module, turn.op or None, turn.site, turn.backward)
    return place.culprit(trial.module, detail)


class LayoutAsker(Asker):
    def _together(self, trials: list[Trial], target: Target) -> Iterator[Answer]:
        for trial in trials:
            self.deadline.enforce()
            try:
                found = match_layouts(trial, target, self.rules)
            except Uncheckable:
                yield Answer(untestable=True)
            else:
                yield Answer(found.wrong, error=found.error, backward=found.backward)
