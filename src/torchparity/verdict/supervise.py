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

_GRACE = 5
"""Seconds past a deadline in which the worker may still stop by itself, and say more."""
_SLOWEST_OP = 20


@dataclass(frozen=True)
class Supervisor:
    request: Request
    progress: Progress
    setup: Callable[[], object] | None = None
    """Called first in each worker."""

    def run(self, targets: list[str]) -> list[Result]:
        results: list[Result] = []
        while remaining := targets[len(results) :]:
            with self._worker("run", remaining) as worker:
                self._follow(worker, results)
        return [self._with_culprit(result) for result in results]

    def _worker(self, job: str, targets: list[str]) -> Worker:
        work = partial(_work, job, self.request, targets, self.setup)
        return Worker(work, quiet=not self.request.verbose)

    def _follow(self, worker: Worker, results: list[Result]) -> None:
        target, stage, verdict = "", "starting", None
        start, end = time.monotonic(), float("inf")
        try:
            while True:
                target, stage, verdict = worker.receive(end - time.monotonic() + _GRACE)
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

    def _with_culprit(self, result: Result) -> Result:
        """Run a target that died once more, this time announcing each op before it runs."""
        if result.status != "error" or not result.reason.startswith(("crashed", "timed", "ended")):
            return result
        self.progress(result.target, "finding the op that was running", result)
        running: Culprit | None = None
        patience = float("inf")
        with contextlib.suppress(EOFError), self._worker("trail", [result.target]) as worker:
            try:
                while True:
                    running = worker.receive(patience)
                    patience = min(self.request.timeout or float("inf"), _SLOWEST_OP)
            except Died:
                if running and (running.op or not result.culprit):
                    return replace(result, culprit=running)
                if running and result.culprit:
                    place = {"module": running.module, "module_type": running.module_type}
                    return replace(result, culprit=replace(result.culprit, **place))  # type: ignore[arg-type]
        return result


def _work(
    job: str, request: Request, targets: list[str], setup: Callable[[], object] | None, send: Send
) -> None:
    from torchparity.verdict import run

    if setup:
        setup()
    if job == "trail":
        run.trail(request, targets[0], send)
    else:
        run.run(request, targets, lambda *event: send(event))
