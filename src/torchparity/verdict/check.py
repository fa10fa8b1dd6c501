"""`check` and `assert_parity`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from torchparity.core import world
from torchparity.core.attempt import Rules
from torchparity.core.errors import Uncheckable, UsageError
from torchparity.core.judge import Tolerance
from torchparity.core.result import Report, Result
from torchparity.core.target import Target
from torchparity.load.subject import Subject
from torchparity.targets import names, words
from torchparity.verdict.decide import Settings, decide
from torchparity.verdict.plan import plan

Progress = Callable[[str, str, Result | None], None]
"""Told the target, its stage, and its result so far. The last stage is `done`."""


def check(
    model: Callable[..., Any] | str,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    on: str | Iterable[str],
    inputs: Sequence[Any] = (),
    shape: str | Sequence[str] = (),
    init: Mapping[str, Any] | Sequence[Any] | None = None,
    weights: str | os.PathLike[str] | None = None,
    train: bool | None = None,
    eval: bool = False,
    no_grad: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    ignore: str | Iterable[str] = (),
    seed: int = 0,
    timeout: float | None = None,
    search_time: float = 300,
    verbose: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Compare a model on each target with eager on the CPU, and name the first wrong op.

    `model` is a module, a function of tensors, or a name as on the command line. It is copied, and
    never changed. docs/reference.md describes each option. Raises `UsageError` for a wrong call or
    a model that does not run in eager.

    >>> import torch
    >>> report = check(lambda x: (x * x).mean(), (torch.full((4,), 300.0),), on="bf16,fp16")
    >>> [result.status for result in report.results]
    ['pass', 'fail']
    >>> report.results[1].culprit.op
    'mul'
    """
    if train and eval:
        raise UsageError("choose train or eval, not both")
    if not 0 <= seed < 2**32:
        raise UsageError(f"the seed must be from 0 to {2**32 - 1}, not {seed}")
    for name, seconds in (("timeout", timeout), ("search time", search_time)):
        if seconds is not None and not 0 < seconds < 1e8:
            raise UsageError(f"the {name} must be a positive number of seconds, not {seconds}")
    rules = Rules(Tolerance.given(rtol, atol), (ignore,) if isinstance(ignore, str) else (*ignore,))
    tell = progress or (lambda *_: None)

    with world.preserved(), nullcontext() if verbose else world.silenced():
        targets = {name: _target(name) for name in words.split(on)}
        tell("", "loading the model", None)
        subject = Subject.load(model, args, kwargs, inputs, shape, init, weights, seed)
        tell("", "running eager", None)
        shared = plan(subject.model, subject.examples, False if eval else train, not no_grad, seed)
        settings = Settings(subject.name, rules, timeout, search_time)
        results = []
        for name, target in targets.items():
            tell(name, "starting", None)
            if isinstance(target, Target):
                results.append(decide(shared, target, settings, partial(tell, name)))
            else:
                results.append(Result(subject.name, name, "skip", target))
            tell(name, "done", results[-1])
    return Report(results)


def assert_parity(
    model: Callable[..., Any] | str,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> Report:
    """Like `check`, but raises `AssertionError` unless every target was checked and passed.

    >>> import torch
    >>> assert_parity(torch.nn.Linear(4, 2), (torch.randn(3, 4),), on="bf16").ok
    True
    """
    __tracebackhide__ = True
    report = check(model, args, kwargs, **options)
    if not report.ok:
        raise AssertionError(f"\n{report}")
    return report


def _target(name: str) -> Target | str:
    """The target, or why it cannot run here."""
    try:
        return names.parse(name)
    except Uncheckable as reason:
        return str(reason)
