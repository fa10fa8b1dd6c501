"""The finished results of a sweep, kept on disk until it ends so that it can resume.

A journal is found again only while the options, the code and the installed packages are the same.
"""

import hashlib
import json
import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any

import filelock
import platformdirs

from torchparity.core.result import Result

_PACKAGES = ("site-packages", "dist-packages")


class Journal:
    def __init__(self, file: IO[bytes] | None, finished: list[Result]) -> None:
        self._file = file
        self.finished = finished

    def add(self, result: Result) -> None:
        if self._file:
            with suppress(OSError):  # a full disk must not cost the sweep itself
                # The break comes first, so a line that a kill cut short does not spoil the next.
                self._file.write(b"\n" + json.dumps(asdict(result)).encode())


@contextmanager
def journal(identity: Any, fresh: bool) -> Iterator[Journal]:
    """It is deleted when the block ends without an exception."""
    path = _place((identity, _code())).with_suffix(".jsonl")
    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(f"{path}.lock", blocking=False))
            file = stack.enter_context(path.open("wb" if fresh else "ab", buffering=0))
            opened = Journal(file, list(_read(path)))
        except OSError:  # a read-only cache, or the same sweep running twice
            opened = None
        yield opened or Journal(None, [])
        if opened:
            file.close()
            with suppress(OSError):
                path.unlink()


@contextmanager
def turn_at(table: Path) -> Iterator[None]:
    """Sweeps that update one table take turns, so that neither loses the other's cells."""
    with ExitStack() as stack:
        with suppress(OSError):  # a read-only cache
            stack.enter_context(filelock.FileLock(f"{_place(table.resolve())}.lock", timeout=60))
        yield


def _place(identity: Any) -> Path:
    digest = hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]
    return platformdirs.user_cache_path("torchparity") / "sweeps" / digest


def _read(path: Path) -> Iterator[Result]:
    for line in path.read_bytes().splitlines():
        with suppress(ValueError, TypeError, KeyError):  # a line that was cut short or spoilt
            yield Result.from_fields(json.loads(line))


def _code() -> list[tuple[str, int, int]]:
    """A stamp of each loose source file and its siblings, and of the installed packages."""
    files = (
        getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())
    )
    packages = [folder for folder in sys.path if folder.endswith(_PACKAGES)]
    # Not all of Python's prefix, which may be /usr or the project's own folder.
    installed = tuple(
        os.path.join(place, "") for place in [sysconfig.get_path("stdlib"), *packages]
    )
    loose = {
        Path(file) for file in files if isinstance(file, str) and not file.startswith(installed)
    }
    paths = loose | {
        sibling for folder in {p.parent for p in loose} for sibling in folder.glob("*.py")
    }
    paths |= set(map(Path, packages))
    stamps = []
    for path in sorted(paths):
        with suppress(OSError):
            status = os.stat(path)
            stamps.append((str(path), status.st_mtime_ns, status.st_size))
    return stamps
