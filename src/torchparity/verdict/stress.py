"""Running the probes. Each is a small trial of its own, on a capture that they share."""

from bisect import insort
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import nn

from torchparity.core.attempt import Outcome
from torchparity.core.errors import Refused, Uncheckable, one_line, root_cause
from torchparity.core.measure import Ruler, is_finite
from torchparity.core.observe import facet_of
from torchparity.core.reference import Reference
from torchparity.core.state import Attributes
from torchparity.core.target import Target
from torchparity.core.trial import HALVES, Example, Trial, coarsest, is_inexact
from torchparity.locate.search import Extent
from torchparity.verdict.inquiry import Suspect
from torchparity.verdict.plan import Plan
from torchparity.verdict.probes.layouts import layout_probes
from torchparity.verdict.probes.probe import Probe
from torchparity.verdict.probes.ranges import out_of_range
from torchparity.verdict.probes.scalars import scalar_probes
from torchparity.verdict.probes.sizes import size_probes
from torchparity.verdict.probes.values import value_probes
from torchparity.verdict.runs import Capture, Runs

GIVEN = "given"
"""The key of the capture on the user's own examples."""


@dataclass
class Screening:
    judged: list[str] = field(default_factory=list)
    unchecked: dict[str, str] = field(default_factory=dict)
    suspects: list[Suspect] = field(default_factory=list)
    """The most ordinary first."""


class Stress:
    def __init__(self, reference: Reference, target: Target, everything: bool) -> None:
        """Without `everything`, only marked dimensions are probed, and scalars on a fixed graph."""
        self._reference, self._target, self._everything = reference, target, everything
        self._trial = reference.trial
        self._given = self._trial.examples[0].without_gradients()
        lower = target.precision.dtype if target.precision else self._trial.dtype
        tf32 = target.precision is not None and target.precision.how == "tf32"
        self._precision = coarsest([torch.bfloat16 if tf32 else lower, self._trial.dtype])
        self._unfit: set[str] = set()
        self.found = Screening()

    def probes(self) -> list[Probe]:
        """The most ordinary first."""
        given, seed = self._given, self._trial.seed
        if self._precision == torch.float16:
            self._unfit = out_of_range(
                self._reference, replace(given, grad=self._needs_grad), torch.half
            )
        sizes = size_probes(given, self._accepts, seed) if self._everything or given.dynamic else ()
        wanted = self._everything or self._target.way.specialises
        scalars = scalar_probes(given, self._accepts) if wanted else ()
        if not self._everything:
            return [*sizes, *scalars]
        return [
            *sizes,
            *scalars,
            *self._mode(),
            *layout_probes(given, self._accepts),
            *value_probes(given, self._accepts, self._precision, seed),
        ]

    def screen(self, runs: Runs) -> Iterator[Suspect]:
        """Fills `found`, also if it is interrupted."""
        found, unreached = self.found, "time ran out"
        found.unchecked["probes"] = unreached
        probes = self.probes()
        names, shared = [probe.name for probe in probes], self._can_share()
        del found.unchecked["probes"]
        found.unchecked |= {f"probe {name}": unreached for name in names}
        sizes = tuple(probe.example for probe in probes if probe.family == "sizes")
        # Nothing puts the mode back, so that probe runs last.
        for probe in sorted(probes, key=lambda probe: probe.family == "mode"):
            capture = Capture(self._trial.examples, GIVEN)
            if probe.family == "sizes" and not self._given.dynamic:
                capture = Capture((self._trial.examples[0], *sizes), "sizes")
            try:
                suspect = self._try(probe, runs, capture if shared else replace(capture, key=None))
            except Uncheckable as reason:
                found.unchecked[f"probe {probe.name}"] = str(reason)
                continue
            del found.unchecked[f"probe {probe.name}"]
            found.judged.sort(key=names.index)
            if suspect:
                insort(found.suspects, suspect, key=lambda each: names.index(each.probe))
                yield suspect

    def _try(self, probe: Probe, runs: Runs, capture: Capture) -> Suspect | None:
        if (plan := self._plan(probe)) is None:
            return None
        reference, outcome = runs.attempt(plan, capture)
        if outcome.error and self._is_refusal(probe, outcome.error):
            raise Uncheckable(f"the target refuses it: {one_line(root_cause(outcome.error))}")
        if not (outcome.checked or outcome.wrong or outcome.error or probe.name == "NaN"):
            raise Uncheckable(next(iter(outcome.unchecked.values()), "it has no values to compare"))
        self.found.judged.append(probe.name)
        troubled = outcome.error or outcome.wrong or outcome.unclear
        return self._suspect(probe, reference, outcome) if troubled else None

    def calls(self, probe: Probe) -> tuple[Example, ...]:
        """The probe without gradients and with them, as far as the user's trial goes."""
        modes = dict.fromkeys(example.grad for example in self._trial.examples)
        wanted = probe.gradients and "gradients" not in self._target.way.missing
        typical = self._typical if probe.saturates else {}
        example = replace(probe.example, derived=True, typical=typical)
        return tuple(self._as(example, grad) for grad in modes if wanted or not grad)

    @cached_property
    def _typical(self) -> dict[str, float]:
        """An output that a probe drives to nothing, as a sigmoid's, is still read on this scale."""
        outputs = (pair for pair in self._reference.expected[0].items() if is_inexact(pair[1]))
        return {name: Ruler(t).typical for name, t in outputs if facet_of(name) == "outputs"}

    def _plan(self, probe: Probe) -> Plan | None:
        calls = self.calls(probe)
        for count in range(len(calls), 0, -1):
            try:
                return Plan(Reference(replace(self._trial, examples=calls[:count])))
            except (Exception, SystemExit):
                continue
        return None

    def _as(self, example: Example, grad: bool) -> Example:
        if not grad:
            return example
        model = next(other for other in self._trial.examples if other.grad)
        return example.with_gradients([n for n, t in model.tensors().items() if t.requires_grad])

    def _suspect(self, probe: Probe, reference: Reference, outcome: Outcome) -> Suspect:
        calls = reference.trial.examples
        indices = outcome.troubled
        grad = calls[indices[0]].grad
        lead = self._as(self._given, grad)  # a piece must be captured as the whole was
        trial: Trial = replace(reference.trial, examples=(lead, *(calls[i] for i in indices)))
        values = [*reference.expected[indices[0]].values()]
        undefined = probe.example.loose and not all(map(is_finite, filter(is_inexact, values)))
        # A model can magnify, without bound, what a correct kernel loses on extreme values.
        magnified = probe.extreme or (probe.family == "values" and self._precision in HALVES)
        needed: Extent = "op" if undefined else "layer" if magnified else "model"
        return Suspect(trial, outcome, calls[indices[0] :], needed)

    def _is_refusal(self, probe: Probe, error: BaseException) -> bool:
        if isinstance(root_cause(error), Refused) or isinstance(error, Refused):
            return True
        return probe.family == "sizes" and self._target.way.specialises

    def _mode(self) -> Iterator[Probe]:
        training = self._trial.module.training
        name = "switched to eval" if training else "switched to train"
        example = replace(self._given, probe=name, train=not training, loose=True)
        if not self._target.way.switches:
            self.found.unchecked[f"probe {name}"] = "the target has no such switch"
        elif self._accepts(example):
            yield Probe(example, "mode")

    @property
    def _needs_grad(self) -> bool:
        return self._trial.examples[0].grad

    def _accepts(self, example: Example) -> bool:
        example = replace(example, grad=self._needs_grad)
        try:
            if self._precision == torch.float16:
                return out_of_range(self._reference, example, torch.half) <= self._unfit
            self._reference.outputs_for(example)
        except (Exception, SystemExit):
            return False
        return True

    def _can_share(self) -> bool:
        """Whether each probe can start from the first state on a capture that others have used."""
        watched: list[Attributes] = []

        def watch(module: nn.Module) -> nullcontext[None]:
            watched.append(Attributes(module))
            return nullcontext()

        self._reference.outputs_for(self._trial.examples[0], watch)
        way = self._target.way
        hidden = way.twin or "state" in way.missing
        return not (watched[0].changed() or (hidden and self._reference.changes_state))
