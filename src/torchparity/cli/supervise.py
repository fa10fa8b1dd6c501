"""Runs a check in another process, so that a target which crashes or hangs costs only itself."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from torchparity.core.errors import UsageError
from torchparity.core.process import Died, Send, Worker
from torchparity.core.result import Report, Result

_GRACE = 5
"""Seconds past a deadline in which the worker may still stop by itself, and say more."""


def supervised_check(
    model: str, targets: list[str], options: dict[str, Any], show: Callable[[str], None]
) -> Report:
    results: list[Result] = []
    while remaining := targets[len(results) :]:
        with Worker(partial(_work, model, remaining, options), not options["verbose"]) as worker:
            _follow(worker, model, options, show, results)
    return Report(results)


def _work(model: str, targets: list[str], options: dict[str, Any], send: Send) -> None:
    from torchparity.verdict.check import check

    check(model, on=targets, progress=lambda *event: send(event), **options)


def _follow(
    worker: Worker,
    model: str,
    options: dict[str, Any],
    show: Callable[[str], None],
    results: list[Result],
) -> None:
    target, stage, verdict = "", "starting", None
    start, end = time.monotonic(), float("inf")
    try:
        while True:
            target, stage, verdict = worker.receive(end - time.monotonic() + _GRACE)
            show(f"{target}: {stage}" if target else stage)
            if stage == "starting":
                start = time.monotonic()
                end = start + (options["timeout"] or float("inf"))
            elif stage == "done":
                results.append(verdict)
                end = float("inf")
            elif verdict:
                end = min(end, time.monotonic() + options["search_time"])
    except EOFError:
        return
    except Died as death:
        if not target:
            raise UsageError(f"the model does not run in eager: {stage} {death}") from None
        if stage == "done":
            return
        seconds = round(time.monotonic() - start, 3)
        if verdict:
            notes = [*verdict.notes, f"the search for the culprit {death}"]
            results.append(replace(verdict, notes=notes, seconds=seconds))
        else:
            results.append(
                Result(model, target, "error", f"{death} while {stage}", seconds=seconds)
            )
