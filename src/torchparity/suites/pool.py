"""Warm worker processes, in which a crash or a hang costs one case."""

import os
import pickle
import threading
import time
import zlib
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import pebble
from loky import cpu_count
from loky.backend import get_context

from torchparity.core import children, process
from torchparity.core.case import Case
from torchparity.core.errors import Uncheckable, UsageError, one_line
from torchparity.core.pickling import dumps, loads
from torchparity.core.result import Result
from torchparity.verdict.request import Request
from torchparity.verdict.supervise import BROKEN, GRACE, with_culprit

ABSENT = "the target cannot run here: "
"""Begins the reason of a skip that says nothing about the case."""
_CASES_PER_WORKER = 2500
"""Then it is replaced, with whatever torch's tracers have cached in it."""
_RETIRED = 113
"""The exit code of a worker that leaves its case to the next, because its device is lost."""
_device_is_lost = False


@dataclass(frozen=True)
class Job:
    """One case on some targets, which share its reference."""

    request: Request
    targets: tuple[str, ...]

    @staticmethod
    def of(case: Case, targets: list[str], options: Request) -> "Job":
        # Its own seed, so that a case does not depend on which others there are.
        seed = (options.seed + zlib.crc32(case.id.encode())) % 2**32
        try:  # now, so that only the worker imports the user's code
            sealed = Case(case.id, partial(_unseal, dumps(case.build)))
        except pickle.PicklingError as error:
            raise UsageError(
                f"{case.id} cannot be sent to a worker ({error}); "
                "make the case a function that builds its model"
            ) from error
        return Job(replace(options, model=sealed, seed=seed), tuple(targets))


def _unseal(build: bytes) -> Any:
    return loads(build)()


class Pool:
    """`run` blocks, and several threads may call it at once."""

    def __init__(self, workers: int, verbose: bool = False) -> None:
        threads = max(1, cores() // workers)
        # Loky's processes do not import the caller's main script, as spawned ones would.
        self._pool = pebble.ProcessPool(
            workers,
            _CASES_PER_WORKER,
            _start_worker,
            (os.getpid(), threads, verbose),
            context=get_context("loky"),
        )
        self._pending: set[Future[list[Result]]] = set()
        self._lock, self._workers = threading.Lock(), workers

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._pool.stop()
            for future in list(self._pending):
                future.cancel()
        self._pool.join()

    def run(self, job: Job, refusals: int = 0) -> list[Result]:
        request, start = job.request, time.monotonic()
        patience = request.timeout and request.timeout * len(job.targets) + GRACE
        with self._lock:
            if not self._pool.active:
                raise CancelledError
            future = self._pool.schedule(_run, [job], timeout=patience)
            self._pending.add(future)
        try:
            results = future.result()
        except (pebble.ProcessExpired, TimeoutError) as death:
            if getattr(death, "exitcode", None) == _RETIRED and refusals < self._workers:
                return self.run(job, refusals + 1)
            if len(job.targets) > 1:  # one at a time, to learn which it was
                return [r for t in job.targets for r in self.run(replace(job, targets=(t,)))]
            expired = isinstance(death, pebble.ProcessExpired)
            reason = process.cause_of_exit(death.exitcode) if expired else "timed out"  # type: ignore[union-attr]
            seconds = round(time.monotonic() - start, 3)
            results = [Result(request.subject, job.targets[0], "error", reason, seconds=seconds)]
        finally:
            self._pending.discard(future)
        return [with_culprit(request, result) for result in results]


def cores() -> int:
    return int(cpu_count())


def _start_worker(parent: int, threads: int, verbose: bool) -> None:
    def wait_for_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)

    process.become_worker(wait_for_parent, quiet=not verbose)
    children.bind_own_group()  # Pebble ends only the worker itself
    import torch

    import torchparity.verdict.run  # noqa: F401 (before the first case's clock starts)

    torch.set_num_threads(min(threads, torch.get_num_threads()))  # which OMP_NUM_THREADS sets


def _run(job: Job) -> list[Result]:
    from torchparity.verdict.run import run

    global _device_is_lost
    if _device_is_lost:
        os._exit(_RETIRED)
    try:
        results = run(job.request, list(job.targets), lambda *_: None)
        errors = (result.target for result in results if result.status == "error")
        _device_is_lost = any(_is_lost(target, job.request) for target in errors)
        return [_marked_if_absent(result, job.request) for result in results]
    except UsageError as error:
        status, reason = "skip", BROKEN + str(error).partition("\n")[0]
    except Exception as error:
        status, reason = "error", f"the check itself raised {one_line(error)}"
    return [Result(job.request.subject, name, status, reason) for name in job.targets]  # type: ignore[arg-type]


def _is_lost(target: str, request: Request) -> bool:
    """After a failed assertion in a CUDA kernel, every later call in the process raises."""
    import torch

    from torchparity.targets import names

    try:
        torch.ones(1).to(names.parse(target, request.options).device).neg().item()
    except RuntimeError:
        return True
    return False


def _marked_if_absent(result: Result, request: Request) -> Result:
    """Only the worker can tell: it may be on another machine, or its compiler may not work."""
    from torchparity.targets import names

    if result.status == "skip":
        try:
            names.parse(result.target, request.options).way.prepare()
        except Uncheckable as lack:
            return replace(result, reason=f"{ABSENT}{lack}")
    return result
