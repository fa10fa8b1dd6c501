"""Child processes that cannot outlive this one, and whose own children go with them."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Sequence
from typing import Any

# The watcher waits on a pipe that closes however this process ends, and then kills the group.
_WATCHED = 'exec 3<&0 </dev/null; (read _ <&3; kill -9 0) >/dev/null 2>&1 & exec "$@" 3<&-'


def start(command: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    """The command's words reach it as they are: the shell never reads them."""
    watched = ["/bin/sh", "-c", _WATCHED, "sh", *command]
    return subprocess.Popen(watched, stdin=subprocess.PIPE, start_new_session=True, **options)


def stop(child: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()
    for stream in filter(None, (child.stdin, child.stdout)):
        stream.close()
