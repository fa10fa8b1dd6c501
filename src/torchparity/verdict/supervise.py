"""Runs a check in another process, so that a target which crashes or hangs costs only itself."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from torchparity.core.errors import UsageError
from torchparity.core.process import Died, Send, Worker
from torchparity.core.result import Culprit, Result
from torchparity.verdict.request import Progress, Request

GRACE = 5
"""Seconds past a deadline in which the worker may still stop by itself, and say more."""
_SLOWEST_OP = 20

Setup = Callable[[], object] | None


@dataclass(frozen=True)
class Supervisor:
    request: Request
    progress: Progress
    setup: Setup = None
    """Called first in each worker."""

    def run(self, targets: list[str]) -> list[Result]:
        results: list[Result] = []
        while remaining := targets[len(results) :]:
            with _worker("run", self.request, remaining, self.setup) as worker:
                self._follow(worker, results)
        return [with_culprit(self.request, result, self.setup) for result in results]

    def _follow(self, worker: Worker, results: list[Result]) -> None:
        target, stage, verdict = "", "starting", None
        start, end = time.monotonic(), float("inf")
        try:
            while True:
                target, stage, verdict = worker.receive(end - time.monotonic() + GRACE)
                self.progress(target, stage, verdict)
                if stage == "starting":
                    start = time.monotonic()
                    end = start + (self.request.timeout or float("inf"))
                elif stage == "done":
                    results.append(verdict)
                    end = float("inf")
                elif verdict:
                    end = min(end, time.monotonic() + self.request.search_time)
        except EOFError:
            return
        except Died as death:
            if not target:
                raise UsageError(f"the process {death} while {stage}") from None
            if stage == "done":
                return
            if verdict:
                notes = [*verdict.notes, f"the search for the culprit {death}"]
                verdict = replace(verdict, notes=notes)
            else:
                verdict = Result(self.request.subject, target, "error", f"{death} while {stage}")
            results.append(replace(verdict, seconds=round(time.monotonic() - start, 3)))


def with_culprit(request: Request, result: Result, setup: Setup = None) -> Result:
    """Run a target that died once more, this time announcing each op before it runs."""
    if result.status != "error" or not result.reason.startswith(("crashed", "timed", "ended")):
        return result
    running: Culprit | None = None
    patience = float("inf")
    with (
        contextlib.suppress(EOFError, UsageError),
        _worker("trail", request, [result.target], setup) as worker,
    ):
        try:
            while True:
                running = worker.receive(patience)
                patience = min(request.timeout or float("inf"), _SLOWEST_OP)
        except Died:
            if running and (running.op or not result.culprit):
                return replace(result, culprit=running)
            if running and result.culprit:
                place = {"module": running.module, "module_type": running.module_type}
                return replace(result, culprit=replace(result.culprit, **place))  # type: ignore[arg-type]
    return result


def _worker(job: str, request: Request, targets: list[str], setup: Setup) -> Worker:
    return Worker(partial(_work, job, request, targets, setup), quiet=not request.verbose)


def _work(job: str, request: Request, targets: list[str], setup: Setup, send: Send) -> None:
    from torchparity.verdict import run

    if setup:
        setup()
    if job == "trail":
        run.trail(request, targets[0], send)
    else:
        run.run(request, targets, lambda *event: send(event))
