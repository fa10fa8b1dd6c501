"""`check` and `assert_parity`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from torchparity.core.result import Report
from torchparity.targets import words
from torchparity.verdict.request import Paths, Progress, Request
from torchparity.verdict.run import run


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
    ignore: str | Sequence[str] = (),
    seed: int = 0,
    timeout: float | None = None,
    search_time: float = 300,
    verbose: bool = False,
    reference: str = "cpu",
    stress: bool = False,
    dynamic: str | Sequence[str] | Mapping[str | int, int | Sequence[int]] = (),
    repro: str | os.PathLike[str] | None = None,
    layers: bool = False,
    provider: str | None = None,
    cpp_args: Any = None,
    cpp_sources: Paths = (),
    cpp_includes: Paths = (),
    cpp_flags: str | Sequence[str] = (),
    rename: Mapping[str, str] | None = None,
    strict_init: bool = False,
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
    request = Request.among(locals())
    return Report(run(request, words.split(on), progress or (lambda *_: None)))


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
