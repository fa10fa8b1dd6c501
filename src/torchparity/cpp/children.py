"""Child processes that cannot outlive this one, and whose own children go with them."""

import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

_WATCHER = ["/bin/sh", "-c", "read _; kill -9 0"]
"""Its pipe closes however this process ends, even by SIGKILL. Then it kills its group."""


@contextmanager
def running(command: Sequence[str], **options: Any) -> "Iterator[subprocess.Popen[bytes]]":
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(_WATCHER, stdin=subprocess.PIPE, process_group=0, **quiet) as watcher:
        group = watcher.pid
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, process_group=group, **options
        ) as child:
            try:
                yield child
            finally:
                os.killpg(group, signal.SIGKILL)
