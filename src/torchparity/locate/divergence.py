"""Where the target's run leaves eager's, for faults that no replay of eager's calls shows.

Those come from Python: a branch that only a tracer takes, or a value baked in at capture.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import torch

from torchparity.core import nest
from torchparity.core.judge import Comparison, mismatch
from torchparity.core.observe import observe, on_cpu
from torchparity.core.recorder import Step, op_spelling
from torchparity.core.sites import Site, node_site
from torchparity.core.target import Target
from torchparity.core.trial import Trial
from torchparity.locate.modules import Invocation
from torchparity.locate.tape import Tape


@dataclass(frozen=True)
class Sighting:
    op: str
    site: Site | None
    values: list[torch.Tensor]
    module: str | None = None


def divergence(trial: Trial, target: Target, tape: Tape) -> tuple[Sighting, str] | None:
    """The op at which the runs part, and how. `tape` is the trial's, for this target."""
    lowered = target.precision is not None
    if target.way.op_by_op:
        theirs = [_sighting(step) for step in tape.steps]
        tape = Tape(trial, replace(target, device=torch.device("cpu"), precision=None))
    elif not (theirs := _watch(trial, target)):
        return None
    ours = [_sighting(step) for step in tape.steps if step.outputs]
    our_lines = {sighting.site for sighting in ours}
    by_line: dict[Site | None, list[Sighting]] = {}
    for sighting in theirs:
        by_line.setdefault(sighting.site, []).append(sighting)

    def reproduced(sighting: Sighting) -> bool:
        candidates = [value for other in by_line[sighting.site] for value in other.values]
        return any(_close(c, sighting.values[0], lowered) for c in candidates)

    changed = next((s for s in ours if s.site in by_line and not reproduced(s)), None)
    first = None
    if changed:  # a line may run several times, or make several calls
        earlier = sum(s.site == changed.site for s in takewhile(lambda s: s is not changed, ours))
        first = by_line[changed.site][: earlier + 1][-1]
    before = theirs[: next((i for i, s in enumerate(theirs) if s is first), len(theirs))]
    if foreign := [s for s in before if s.site and s.site not in our_lines]:
        return foreign[-1], "this line runs on the target and not in eager"
    if changed:
        return changed, "this is the first op whose result the target does not reproduce"
    if dropped := next((s for s in ours if s.site not in by_line), None):
        return dropped, "this line runs in eager and not on the target"
    return None


def drifting(
    root: Invocation, theirs: dict[str, list[torch.Tensor]], ratio: float
) -> Iterator[Invocation]:
    """The submodules whose output is `ratio` noises off, where the one before it was not.

    There can be several: fusion leaves some healthy modules without their output.
    """
    was_off = False
    for node in root.finished():
        for expected in filter(torch.Tensor.is_floating_point, node.outputs[:1]):
            alike = [t for t in theirs.get(node.path, []) if not mismatch("", t, expected, True)]
            differences = (Comparison("", t, on_cpu(expected)).difference() for t in alike[::-1])
            if alike:
                is_off = all(d and (d.ratio or ratio) >= ratio for d in differences)
                if is_off and not was_off:
                    yield node
                was_off = is_off


def _sighting(step: Step) -> Sighting:
    return Sighting(step.op, step.site, [v.data for v in step.outputs.values()], step.module)


def _watch(trial: Trial, target: Target) -> list[Sighting]:
    sightings: list[Sighting] = []

    def watcher(node: torch.fx.Node, value: Any) -> None:
        if values := [on_cpu(t).clone() for t in nest.tensors(value).values()]:
            name = str(getattr(node.target, "__name__", node.target))
            sightings.append(Sighting(op_spelling(name), node_site(node), values))

    if (way := target.way.watched(watcher)) is None:
        return []
    try:
        with replace(target, way=way).start(trial) as runner:
            for index in range(len(trial.examples)):
                sightings.clear()
                observe(runner, trial, index)
    except Exception:
        return []
    return sightings


def _close(actual: torch.Tensor, expected: torch.Tensor, lowered: bool) -> bool:
    actual, expected = on_cpu(actual), on_cpu(expected)
    if mismatch("", actual, expected, any_precision=lowered):
        return False
    return Comparison("", actual, expected).settled
