"""Child processes that cannot outlive this one, and whose own children go with them."""

import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

_WATCHER = ["/bin/sh", "-c", "read _; kill -9 0"]
"""Its pipe closes however this process ends, even by SIGKILL. Then it kills its group."""


def _watcher(group: int) -> "subprocess.Popen[bytes]":
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(_WATCHER, stdin=subprocess.PIPE, process_group=group, **quiet)


@cache  # which keeps the pipe open
def bind_own_group() -> "subprocess.Popen[bytes] | None":
    """If this process leads its group, the rest of the group ends when it does."""
    return _watcher(os.getpid()) if os.name == "posix" and os.getpgrp() == os.getpid() else None


@contextmanager
def running(command: Sequence[str], **options: Any) -> "Iterator[subprocess.Popen[bytes]]":
    with _watcher(0) as watcher:
        group = watcher.pid
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, process_group=group, **options
        ) as child:
            try:
                yield child
            finally:
                os.killpg(group, signal.SIGKILL)
