"""Carrying out a request: load the model, run eager once, and decide each target."""

import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial

import torch

from torchparity import sim
from torchparity.core import files, process, world
from torchparity.core.attempt import Rules
from torchparity.core.case import Case
from torchparity.core.errors import OutOfTime, Uncheckable, UsageError
from torchparity.core.judge import Tolerance
from torchparity.core.process import Send
from torchparity.core.result import Result
from torchparity.core.target import Target
from torchparity.core.trial import as_module
from torchparity.load.dynamic import marked
from torchparity.load.subject import Subject
from torchparity.locate import follow
from torchparity.locate.crash import crash_culprit
from torchparity.targets import devices, names, words
from torchparity.verdict import meaning
from torchparity.verdict.decide import Settings, decide
from torchparity.verdict.memory import require_room
from torchparity.verdict.plan import Plan, plan
from torchparity.verdict.request import Progress, Request
from torchparity.verdict.supervise import Supervisor


def run(request: Request, on: list[str], tell: Progress) -> list[Result]:
    """The results, in the order of `on`."""
    ignore = [request.ignore] if isinstance(request.ignore, str) else request.ignore
    rules = Rules(Tolerance.given(request.rtol, request.atol), tuple(ignore))
    folder = None if request.repro is None else files.require_folder(request.repro)
    limits = request.timeout, request.search_time
    settings = Settings(request.subject, rules, *limits, request.stress, request.layers, folder)
    # Installing a device cannot be undone, so the caller's own process is spared it.
    if all(map(_needs_sim, on)) and not process.in_worker():
        return _elsewhere(request, on, tell)

    results = []
    with _guarded(request), ExitStack() as stack:
        tell("", "loading the model", None)
        subject, targets = _load(request, on)
        stack.callback(subject.stores.take_back)
        here = [target for target in targets.values() if isinstance(target, Target)]
        backward = not here or any("gradients" not in target.way.missing for target in here)
        planned = request if backward else replace(request, no_grad=True)
        require_room(as_module(subject.model), subject.examples, here, not planned.no_grad)
        tell("", "running eager", None)
        with world.within(request.timeout, "running eager"):
            shared = _plan(planned, subject)
        for name in on:
            tell(name, "starting", None)
            if name not in targets:
                results += _elsewhere(request, [name], lambda *_: None)
            elif isinstance(target := targets[name], Target):
                decided = partial(
                    decide, target=target, settings=settings, progress=partial(tell, name)
                )
                results.append(decided(shared))
                open_mode = request.train is None and not request.eval
                if target.way.both_modes and open_mode and results[-1].status == "pass":
                    training = not shared.reference.trial.module.training
                    results[-1] = _in_mode(training, results[-1], request, subject, decided)
            else:
                results.append(Result(request.subject, name, "skip", target))
            tell(name, "done", results[-1])
    return results


def _in_mode(
    training: bool,
    own: Result,
    request: Request,
    subject: Subject,
    decided: Callable[[Plan], Result],
) -> Result:
    try:
        other = decided(_plan(replace(request, train=training), subject))
    except UsageError as error:
        other = replace(own, status="skip", reason=str(error).partition("\n")[0], seconds=0)
    return meaning.with_other_mode(own, other, "train mode" if training else "eval mode")


def autopsy(request: Request, name: str, crashed: bool, tell: Send) -> None:
    """Find the op at which a target died. Tells `(culprit so far, whether it is final)`."""
    with _guarded(request):
        subject, targets = _load(request, [name])
        if not isinstance(target := targets[name], Target):
            return
        if target.way.op_by_op:
            trial = _plan(request, subject).reference.trial
            follow.trail(trial, target, lambda culprit: tell((culprit, False)))
        elif crashed and hasattr(os, "fork"):
            torch.set_num_threads(1)
            trial = _plan(replace(request, no_grad=True), subject).reference.trial
            tell((None, True))
            with suppress(OutOfTime):
                tell((crash_culprit(trial, target, request.search_time), True))


@contextmanager
def _guarded(request: Request) -> Iterator[None]:
    with world.preserved(), nullcontext() if request.verbose else world.silenced():
        yield


def _load(request: Request, on: list[str]) -> tuple[Subject, dict[str, Target | str]]:
    """The targets that can be had in this process, or else why they cannot run at all."""
    here = [name for name in on if not _needs_sim(name)]
    # A model's file may register the device or backend. For any other, refuse a typo at once.
    if not isinstance(request.model, str | Case) or request.subject.startswith("hf:"):
        for name in here:
            _target(name, request)
    given = request.inputs, request.shape, request.init, request.weights, request.seed
    with world.within(request.timeout, "loading the model", request.subject.startswith("hf:")):
        subject = Subject.load(request.model, request.args, request.kwargs, *given)
    targets = {name: _target(name, request) for name in here}
    if process.in_worker() and here != on:
        with suppress(UsageError):  # another backend has torch's one slot
            sim.install()
    if sim.is_installed() or not here:
        targets |= {name: _target(name, request) for name in on if name not in here}
    return subject, targets


def _plan(request: Request, subject: Subject) -> Plan:
    train = False if request.eval else request.train
    examples = marked(subject.examples, request.dynamic, subject.model)
    grad = not request.no_grad
    return plan(subject.model, examples, train, grad, request.seed, _home(request), subject.stores)


def _home(request: Request) -> torch.device:
    word = request.reference.strip().lower()
    if not devices.is_device(word):
        raise UsageError(f"the reference must be a device, such as cuda, not {request.reference!r}")
    if word == "sim" and process.in_worker():
        sim.install()
    if lack := devices.lack(word):
        raise UsageError(f"the reference cannot run on {word}: it {lack}")
    return torch.device(word)


def _needs_sim(name: str) -> bool:
    return words.mentions(name, "sim") and not sim.is_installed()


def _elsewhere(request: Request, on: list[str], tell: Progress) -> list[Result]:
    setup = partial(torch.set_default_dtype, torch.get_default_dtype())
    try:
        return Supervisor(request, tell, setup).run(on)
    except pickle.PicklingError as error:
        reason = (
            f"sim runs in a process of its own, and the model cannot be sent there ({error}); "
            "call torchparity.sim.install() to run it in this one"
        )
        return [Result(request.subject, name, "skip", reason) for name in on]


def _target(name: str, request: Request) -> Target | str:
    try:
        target = names.parse(name, request.options)
        target.way.prepare()
        return target
    except Uncheckable as reason:
        return str(reason)
