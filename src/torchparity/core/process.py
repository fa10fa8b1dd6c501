"""Running work in another process, where a crash or a hang costs only that work.

The process is a fresh interpreter that does not import the caller's main script, and no helper
process outlives it.
"""

import contextlib
import gc
import multiprocessing
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, Self

from torchparity.core.pickling import dumps, loads

Send = Callable[[Any], None]

_START = f"""import pickle, sys
sys.path[:] = pickle.load(sys.stdin.buffer)
from {__name__} import _serve
_serve()"""
_serving = False


def in_worker() -> bool:
    """Whether this process is ours to change."""
    return _serving


class Died(Exception):
    """The process ended, or went silent for too long, before its work was done."""


class Worker:
    """Runs `work(send)`. Whatever it sends comes out of `receive`; what it raises is raised."""

    def __init__(self, work: Callable[[Send], None], quiet: bool = True) -> None:
        job = pickle.dumps(sys.path) + pickle.dumps(dumps(work))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if quiet else None,
            start_new_session=True,
        )
        self._messages: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        threading.Thread(target=self._talk, args=(job,), daemon=True).start()

    def _talk(self, job: bytes) -> None:
        ear, mouth = self._process.stdin, self._process.stdout
        assert ear and mouth
        with contextlib.suppress(EOFError, OSError, ValueError, pickle.UnpicklingError), ear, mouth:
            ear.write(job)
            ear.flush()
            while True:
                self._messages.put(pickle.load(mouth))
        self._messages.put(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _kill_group(self._process.pid)
        self._process.kill()
        self._process.wait()

    def receive(self, patience: float = float("inf")) -> Any:
        """The next message. Raises `EOFError` once the work has returned."""
        end = time.monotonic() + patience
        while True:
            with contextlib.suppress(queue.Empty):
                message = self._messages.get(timeout=0.2)
                break
            if self._process.poll() is not None:
                _kill_group(self._process.pid)  # whatever it forked is holding the pipe open
            if time.monotonic() > end:
                raise Died("timed out")
        if message is None:
            raise Died(cause_of_exit(self._process.wait()))
        kind, payload = loads(message)
        if kind == "sent":
            return payload
        raise payload if kind == "raised" else EOFError


def cause_of_exit(code: int) -> str:
    if code < 0:
        memory = ", perhaps for lack of memory" if -code == signal.SIGKILL else ""
        return f"crashed with {signal.Signals(-code).name}{memory}"
    return f"ended the process with exit code {code}"


def _kill_group(leader: int) -> None:
    """Compilers that the work started go with it."""
    with contextlib.suppress(ProcessLookupError, PermissionError, AttributeError):
        os.killpg(leader, signal.SIGKILL)


def become_worker(wait_for_parent: Callable[[], object], quiet: bool = False) -> None:
    """Claim this process. It ends, with all that it started, when `wait_for_parent` returns."""
    global _serving
    _serving = True
    gc.set_threshold(100_000)  # imports and tracers make many objects, and little garbage
    multiprocessing.set_start_method(None, force=True)  # the platform's, as models expect
    with contextlib.suppress(PermissionError, AttributeError):
        os.setsid()
    if quiet:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    os.dup2(2, 1)

    def follow_parent() -> None:
        wait_for_parent()
        _kill_group(os.getpid())
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


def _serve() -> None:
    job = pickle.load(sys.stdin.buffer)
    # The pipes move to new descriptors, since C++ backends write to the standard ones directly.
    ear, mouth = os.dup(0), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    become_worker(lambda: os.read(ear, 1))  # the parent has no more to say

    def send(kind: str, payload: Any) -> None:
        sys.stdout.flush()
        pickle.dump(dumps((kind, payload)), mouth)
        mouth.flush()

    try:
        loads(job)(lambda message: send("sent", message))
    except Exception as error:
        error.add_note("".join(traceback.format_tb(error.__traceback__)))
        send("raised", error)
    else:
        send("returned", None)
