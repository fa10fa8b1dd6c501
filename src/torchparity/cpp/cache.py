"""The user's cache of builds. An entry is a folder, which appears whole or not at all."""

import contextlib
import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import filelock
import platformdirs

from torchparity.core.errors import Uncheckable

Build = Callable[[Path], Iterable[Path]]
"""Fills a folder, and returns the files that the result depends on, present or absent."""

MOST_BYTES = 3 << 30
"""Beyond this, the entries that were used longest ago are dropped."""
_IN_USE = 600
"""Seconds for which an entry is safe from that, since another process may be about to run it."""
_INPUTS, _DRAFT = "inputs.json", ".draft"


def root() -> Path:
    chosen = os.environ.get("TORCHPARITY_CPP_CACHE")
    return (
        Path(chosen).absolute() if chosen else platformdirs.user_cache_path("torchparity") / "cpp"
    )


def unusable(why: str) -> str:
    return (
        f"cannot build in {root()}: {why}; "
        "run `torchparity cpp --clear-cache`, or set TORCHPARITY_CPP_CACHE to another folder"
    )


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:24]


def digest_of(file: Path) -> str | None:
    try:
        return hashlib.sha256(file.read_bytes()).hexdigest()
    except OSError:
        return None


def built(kind: str, key: str, build: Build) -> Path:
    """The folder that `build` filled for this key, from inputs that have not changed since."""
    stem = root() / f"tp-{kind}-{key}"
    try:
        if found := _current(stem):
            return found
        root().mkdir(parents=True, exist_ok=True, mode=0o700)
        with _lock(stem):
            entry = _current(stem) or _make(stem, build)
        _trim()
    except OSError as error:
        raise Uncheckable(unusable(error.strerror or str(error))) from error
    return entry


def _current(stem: Path) -> Path | None:
    """One key has an entry for each state of its inputs, so undoing an edit compiles nothing."""
    digests: dict[str, str | None] = {}
    for record in stem.parent.glob(f"{stem.name}.*/{_INPUTS}"):
        with contextlib.suppress(OSError, ValueError):  # it is being dropped, or was damaged
            inputs, sizes = json.loads(record.read_text())
            digests |= {name: digest_of(Path(name)) for name in inputs.keys() - digests.keys()}
            whole = all(record.with_name(n).stat().st_size == size for n, size in sizes.items())
            if whole and record.parent.suffix != _DRAFT and inputs.items() <= digests.items():
                with contextlib.suppress(OSError):  # a read-only cache still serves
                    os.utime(record.parent)
                return record.parent
    return None


def _make(stem: Path, build: Build) -> Path:
    draft = stem.with_suffix(_DRAFT)
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        start = draft.stat().st_ctime_ns
        files = list(build(draft))
        inputs = {str(file): digest_of(file) for file in files}
        # What was saved while the compiler ran may not be what it read, so it must never match.
        inputs |= {str(f): "changed" for f in files if f.is_file() and f.stat().st_ctime_ns > start}
        sizes = {file.name: file.stat().st_size for file in draft.iterdir()}
        (draft / _INPUTS).write_text(json.dumps([inputs, sizes]))
        entry = stem.with_suffix(f".{digest(inputs, start)[:12]}")
        return draft.rename(entry)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextlib.contextmanager
def _lock(entry: Path, timeout: float = -1) -> Iterator[None]:
    # Keys share a fixed set of locks: a lock file cannot be deleted safely, so they would pile up.
    _, kind, key = entry.stem.split("-")
    with filelock.FileLock(entry.with_name(f"{kind}-{key[0]}.lock"), timeout=timeout):
        yield


def entries() -> list[tuple[Path, float, int]]:
    """Each entry, when it was last used and its size, the most recent first."""
    found = []
    for entry in root().glob("tp-*-*.*"):
        with contextlib.suppress(OSError):
            size = sum(file.stat().st_size for file in entry.iterdir())
            found.append((entry, entry.stat().st_mtime, size))
    return sorted(found, key=lambda row: -row[1])


def _trim() -> None:
    total = 0
    for entry, used, size in entries():
        total += size
        if entry.suffix == _DRAFT or (total > MOST_BYTES and used < time.time() - _IN_USE):
            _drop(entry)


def _drop(entry: Path) -> bool:
    """Unless it is being built."""
    with contextlib.suppress(filelock.Timeout, FileNotFoundError), _lock(entry, timeout=0):
        (entry / _INPUTS).unlink(missing_ok=True)
        shutil.rmtree(entry)
        return True
    return False


def clear() -> int:
    """Returns the number of bytes freed."""
    return sum(size for entry, _, size in entries() if _drop(entry))
