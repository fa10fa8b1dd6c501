"""Runs a check in another process, so that a target which crashes or hangs costs only itself."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from torchparity.core.errors import UsageError
from torchparity.core.limits import WARM_UP
from torchparity.core.process import Died, Send, Worker
from torchparity.core.result import Culprit, Result
from torchparity.verdict.request import Progress, Request

GRACE = 5
"""Seconds past a deadline in which the worker may still stop by itself, and say more."""
_SLOWEST_OP, _START_UP = 20, 30
BROKEN = "the model is broken: "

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
            with _worker(
                partial(_check, self.request, remaining), self.request, self.setup
            ) as worker:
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
                elif stage == "running eager":
                    end = time.monotonic() + (self.request.timeout or float("inf")) + WARM_UP
                elif stage == "done":
                    results.append(verdict)
                    end = float("inf")
                elif verdict and not stage.startswith("running"):
                    end = min(end, time.monotonic() + self.request.search_time)
        except EOFError:
            return
        except Died as death:
            if not target:
                raise UsageError(f"the process {death} while {stage}") from None
            if stage == "done":
                return
            if verdict:
                probing = stage.startswith("running")
                note = (
                    f"it {death} while {stage}"
                    if probing
                    else f"the search for the culprit {death}"
                )
                verdict = replace(verdict, notes=[*verdict.notes, note])
            else:
                verdict = Result(self.request.subject, target, "error", f"{death} while {stage}")
            results.append(replace(verdict, seconds=round(time.monotonic() - start, 3)))


def with_culprit(request: Request, result: Result, setup: Setup = None) -> Result:
    """Run a target that died once more, to learn at which op."""
    if result.status != "error" or not result.reason.startswith(("crashed", "timed", "ended")):
        return result
    work = partial(_autopsy, request, result.target, not result.reason.startswith("timed"))
    found: Culprit | None = None
    final, begun, patience = False, False, _START_UP + (request.timeout or float("inf"))
    try:
        with _worker(work, request, setup) as worker:
            while True:
                (found, final), begun = worker.receive(patience), True
                per_op = min(request.timeout or _SLOWEST_OP, _SLOWEST_OP)
                patience = request.search_time if final else per_op
    except Died as death:
        if not begun:
            return replace(result, status="skip", reason=f"{BROKEN}in eager it {death}")
    except (EOFError, UsageError):
        found = found if final else None  # it got through this time
    if found and result.culprit and not found.op:  # stuck between ops, on a line that is known
        found = replace(result.culprit, module=found.module, module_type=found.module_type)
    return replace(result, culprit=found or result.culprit)


def _worker(work: Callable[[Send], None], request: Request, setup: Setup) -> Worker:
    return Worker(partial(_set_up, setup, work), quiet=not request.verbose)


def _set_up(setup: Setup, work: Callable[[Send], None], send: Send) -> None:
    if setup:
        setup()
    work(send)


def _check(request: Request, targets: list[str], send: Send) -> None:
    from torchparity.verdict.run import run

    run(request, targets, lambda *event: send(event))


def _autopsy(request: Request, target: str, crashed: bool, send: Send) -> None:
    from torchparity.verdict.run import autopsy

    autopsy(request, target, crashed, send)
