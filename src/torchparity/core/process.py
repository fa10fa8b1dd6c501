"""Running work in another process, where a crash or a hang costs only that work.

The process is a fresh interpreter that does not import the caller's main script. Work travels by
cloudpickle, which carries lambdas and classes defined in a notebook.
"""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any, Self

import cloudpickle
from loky.backend import get_context

Send = Callable[[Any], None]


class Died(Exception):
    """The process ended, or went silent for too long, before its work was done."""


class Worker:
    """Runs `work(send)`. Whatever it sends comes out of `receive`; what it raises is raised."""

    def __init__(self, work: Callable[[Send], None], quiet: bool = True) -> None:
        context = get_context("loky")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(
            target=_serve, args=(cloudpickle.dumps(work), theirs, quiet)
        )
        self._process.start()
        theirs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _kill_group(self._process.pid)
        self._process.terminate()
        self._process.join()
        self._pipe.close()

    def receive(self, patience: float | None = None) -> Any:
        """The next message. Raises `EOFError` once the work has returned."""
        # Not only the pipe: processes that the work forked would keep it open after a crash.
        waited = 0.0
        while not self._pipe.poll(0.2) and self._process.is_alive():
            waited += 0.2
            if patience is not None and waited > patience:
                raise Died("timed out")
        try:
            if not self._pipe.poll():
                raise EOFError
            kind, payload = cloudpickle.loads(self._pipe.recv_bytes())
        except (EOFError, ConnectionError):
            self._process.join(5)
            raise Died(_cause(self._process.exitcode)) from None
        if kind == "sent":
            return payload
        raise payload if kind == "raised" else EOFError


def _cause(code: int | None) -> str:
    if code is not None and code < 0:
        memory = ", perhaps for lack of memory" if -code == signal.SIGKILL else ""
        return f"crashed with {signal.Signals(-code).name}{memory}"
    return f"ended the process with exit code {code}"


def _kill_group(leader: int) -> None:
    """Compilers that the work started go with it."""
    with contextlib.suppress(ProcessLookupError, PermissionError, AttributeError):
        os.killpg(leader, signal.SIGKILL)


def _serve(work: bytes, pipe: Any, quiet: bool) -> None:
    with contextlib.suppress(AttributeError):
        os.setsid()
    multiprocessing.set_start_method(None, force=True)  # the platform's, as the work expects
    if quiet:  # at the level of descriptors, since C++ backends write to those directly
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 1)
            os.dup2(nowhere.fileno(), 2)

    def follow_parent() -> None:
        pipe.poll(None)  # the parent never writes, so this returns only when it is gone
        _kill_group(os.getpid())

    def send(kind: str, payload: Any) -> None:
        sys.stdout.flush()
        pipe.send_bytes(cloudpickle.dumps((kind, payload)))

    threading.Thread(target=follow_parent, daemon=True).start()
    try:
        cloudpickle.loads(work)(lambda message: send("sent", message))
    except Exception as error:
        error.add_note("".join(traceback.format_tb(error.__traceback__)))
        send("raised", error)
    else:
        send("returned", None)
