"""Running every contract on every class."""

import pickle
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from torchparity import sim
from torchparity.contracts import arguments, keywords, lazy, placement, reset
from torchparity.contracts.building import Recipe
from torchparity.contracts.findings import Finding, Outcome, Scope
from torchparity.contracts.subjects import Subjects, gather
from torchparity.contracts.summary import Audit
from torchparity.contracts.waivers import Waiver
from torchparity.contracts.waivers import parse as parse_waivers
from torchparity.core import process, world
from torchparity.core.errors import Uncheckable, UsageError
from torchparity.core.result import Report, Result
from torchparity.load.examples import from_shapes
from torchparity.targets.devices import is_device, known, lack

CONTRACTS: dict[str, Callable[[Recipe, Scope], Outcome]] = {
    "device": placement.device,
    "dtype": placement.dtype,
    "lazy": lazy.lazy,
    "unknown-kwarg": keywords.unknown_kwarg,
    "reset": reset.reset,
}


def audit(
    *subjects: Any,
    init: Mapping[str, Any] | Sequence[Any] | None = None,
    entries: Mapping[Any, Any] | str | None = None,
    devices: Iterable[str | torch.device] | str | torch.device = (),
    waivers: Mapping[str, str] | None = None,
    shape: Sequence[str] | str = (),
) -> Report:
    """Check the constructors of classes, files and packages. A result per class and contract.

    `init` and `entries` give constructor arguments, for all classes and by class. `devices` are
    tried besides the CPU and meta. `waivers` maps `CLASS[:CONTRACT[:TENSOR]]` to a reason.
    `shape` describes the arguments of a lazy module's first call.

    >>> class Scale(nn.Module):
    ...     def __init__(self, width, device=None, dtype=None):
    ...         super().__init__()
    ...         self.gain = nn.Parameter(torch.ones(width, device=device))
    ...     def reset_parameters(self):
    ...         nn.init.ones_(self.gain)
    >>> [(r.target, r.reason) for r in audit(Scale).results if r.status == "fail"]
    [('dtype', 'gain: is float32, not float64')]
    >>> audit(Scale, waivers={"Scale:dtype:gain": "kept in float32 for stability"}).ok
    True
    """
    if len(subjects) == 1 and isinstance(subjects[0], list | tuple | set):
        subjects = tuple(subjects[0])
    named = [devices] if isinstance(devices, str | torch.device) else devices
    places = list(dict.fromkeys(["cpu", "meta", *map(str, named)]))
    for place in places[2:]:
        if not is_device(place):
            raise UsageError(f"unknown device {place!r}: try one of {', '.join(known())}")
    shapes = [shape] if isinstance(shape, str) else shape
    with world.preserved(), world.silenced():
        classes = gather(subjects)
        job = _Job(
            classes,
            arguments.given(classes, init, entries),
            places,
            parse_waivers(waivers, CONTRACTS),
            Scope((), from_shapes(shapes, 0) if shapes else None),
        )
        elsewhere = job.needs_sim and not sim.is_installed() and not process.in_worker()
        return Audit(_in_worker(job) if elsewhere else job.run())


@dataclass(frozen=True)
class _Job:
    subjects: Subjects
    given: arguments.Given
    places: list[str]
    waivers: list[Waiver]
    scope: Scope

    @property
    def needs_sim(self) -> bool:
        return any(place.partition(":")[0] == "sim" for place in self.places)

    def run(self) -> list[Result]:
        for place in self.places[2:]:
            if reason := lack(place):
                raise UsageError(f"cannot audit on {place}: {reason}")
        if self.needs_sim:
            sim.install()
        scope = replace(self.scope, devices=tuple(map(torch.device, self.places)))
        results: list[Result] = []
        with ExitStack() as stack:
            stack.enter_context(world.preserved())
            stack.enter_context(world.silenced())
            for device in scope.devices[2:]:
                stack.enter_context(world.on_device(device, tf32=False))
            for cls, text in self.subjects.items():
                torch.set_default_dtype(torch.float32)
                results += _skip(cls, text) if isinstance(cls, str) else self._one(cls, text, scope)
        return results

    def _one(self, cls: type[nn.Module], subject: str, scope: Scope) -> list[Result]:
        try:
            recipes = arguments.recipes(cls, self.given.get(cls))
        except Uncheckable as reason:
            return _skip(subject, f"cannot be built: {reason}")
        results = []
        for name, contract in CONTRACTS.items():
            start = time.monotonic()
            outcomes = [contract(recipe, scope) for recipe in recipes]
            result = _verdict(subject, name, outcomes, self.waivers)
            results.append(replace(result, seconds=round(time.monotonic() - start, 3)))
        return results


def _in_worker(job: _Job) -> list[Result]:
    """Installing `sim` cannot be undone, so it happens in a process of our own."""
    try:
        with process.Worker(lambda send: send(job.run())) as worker:
            return worker.receive()
    except pickle.PicklingError as error:
        raise UsageError(
            f"sim runs in another process, and these classes cannot be sent there ({error}): "
            "call torchparity.sim.install() to run it in this one"
        ) from error
    except process.Died as death:
        raise UsageError(f"the process that audits on sim {death}") from None


def _skip(subject: str, reason: str) -> list[Result]:
    return [Result(subject, contract, "skip", reason) for contract in CONTRACTS]


def _verdict(subject: str, contract: str, outcomes: list[Outcome], waivers: list[Waiver]) -> Result:
    checked = list(dict.fromkeys(probe for outcome in outcomes for probe in outcome.checked))
    unchecked = {name: why for outcome in outcomes for name, why in outcome.unchecked.items()}
    broken: dict[str, Finding] = {}
    waived: dict[str, str] = {}
    for finding in (finding for outcome in outcomes for finding in outcome.findings):
        if waiver := next((w for w in waivers if w.covers(subject, contract, finding)), None):
            waived[finding.difference.name] = waiver.reason
        else:
            broken.setdefault(finding.difference.name, finding)

    result = Result(subject, contract, "pass", "", checked, unchecked | waived)
    if broken:
        first, *rest = broken.values()
        return replace(
            result,
            status="fail",
            reason=f"{first.difference}{f' (and {len(rest)} more)' if rest else ''}",
            differences=[finding.difference for finding in broken.values()],
            culprit=first.culprit,
            other_culprits=[finding.culprit for finding in rest],
        )
    if waived:
        return replace(result, reason=f"waived: {'; '.join(dict.fromkeys(waived.values()))}")
    if all(outcome.exempt for outcome in outcomes):
        return replace(result, reason=f"exempt: {outcomes[-1].exempt}")
    if not checked:
        return replace(result, status="skip", reason=next(iter(unchecked.values()), "not checked"))
    return result
