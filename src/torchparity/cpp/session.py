"""A conversation with the runner, which is started again after a crash or a hang."""

import contextlib
import os
import sys
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from torchparity.core import children
from torchparity.core.errors import Uncheckable
from torchparity.core.process import cause_of_exit
from torchparity.cpp import wire
from torchparity.cpp.errors import CppCrash, CppError, CppMisfit, with_symbols_explained

_ERRORS = {"raised": CppError, "misfit": CppMisfit, "unsupported": Uncheckable}
_TAIL = 1 << 16


class Session:
    """The process ends when this object does."""

    def __init__(self, runner: Path, libraries: Sequence[Path] = ()) -> None:
        self._runner, self._libraries = runner, [str(path) for path in libraries]
        self._process: _Process | None = None

    def ask(self, op: str, **request: Any) -> Any:
        if self._process is None or not self._process.stop.alive:
            self._process = _Process(self._runner)
            try:
                self.ask("open", libraries=self._libraries, threads=torch.get_num_threads())
            except BaseException:
                self._process.stop()
                raise
        kind, content = self._process.exchange(wire.encoded({"op": op, **request}))
        if kind in _ERRORS:
            raise _ERRORS[kind](with_symbols_explained(" ".join(content.split())))
        return content


class _Process:
    def __init__(self, runner: Path) -> None:
        with contextlib.ExitStack() as stack:
            (theirs_in, ours_out), (ours_in, theirs_out) = os.pipe(), os.pipe()
            self._in = stack.enter_context(open(ours_in, "rb"))
            self._out = stack.enter_context(open(ours_out, "wb", buffering=0))
            # What a module prints must not mix with its answers.
            self._log = stack.enter_context(tempfile.TemporaryFile("a+b", buffering=0))
            try:
                command = [str(runner), str(theirs_in), str(theirs_out)]
                # Its idle threads would otherwise keep the cores that eager needs next.
                environment = {"OMP_WAIT_POLICY": "PASSIVE", **os.environ}
                options = {"stdout": self._log, "stderr": self._log, "env": environment}
                self._child = stack.enter_context(
                    children.running(command, pass_fds=(theirs_in, theirs_out), **options)
                )
            finally:
                os.close(theirs_in)
                os.close(theirs_out)
            self.stop = weakref.finalize(self, _close, os.getpid(), stack.pop_all())

    def exchange(self, message: list[bytes | memoryview]) -> Any:
        try:
            unsent = memoryview(b"".join(message))
            while unsent:
                unsent = unsent[self._out.write(unsent) :]
            reply = wire.Reader(self._in).value()
        except (EOFError, BrokenPipeError):
            death = self._death()
            self.stop()
            raise death from None
        except BaseException:  # such as a timeout, which leaves the two ends out of step
            self.stop()
            raise
        sys.stderr.write(self._printed())
        return reply

    def _printed(self) -> str:
        if not (size := os.fstat(self._log.fileno()).st_size):
            return ""
        text = os.pread(self._log.fileno(), _TAIL, max(0, size - _TAIL))
        self._log.truncate(0)
        return text.decode(errors="replace")

    def _death(self) -> Exception:
        cause = cause_of_exit(self._child.wait())
        last = self._printed().strip().rpartition("\n")[2].strip()
        if "undefined symbol" in last:
            return CppError(with_symbols_explained(last))
        return CppCrash(f"C++ {cause}" + (f", after printing: {last}" if last else ""))


def _close(owner: int, resources: contextlib.ExitStack) -> None:
    if os.getpid() == owner:  # a forked child must leave its parent's runner alone
        resources.close()
