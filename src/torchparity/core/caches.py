"""A folder for torch's cache. Without one it cannot even import its tracers, for any target."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from torchparity.core.errors import UsageError

_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"


@contextmanager
def usable() -> Iterator[None]:
    """Within the block, a full or read-only cache is exchanged for one of ours."""
    given, temporary = os.environ.get(_VARIABLE), []
    with suppress(FileNotFoundError):  # none can be written
        temporary = [Path(tempfile.gettempdir())]
    if temporary and (not given or _is_writable(Path(given))):
        yield
        return
    spare = [platformdirs.user_cache_path("torchparity") / "inductor"]
    spare += [folder / f"torchparity-inductor-{os.getuid()}" for folder in temporary]
    # On a full disk a folder that exists is enough for the targets that write nothing.
    folder = next(filter(_is_writable, spare), None) or next(filter(os.path.isdir, spare), None)
    if folder is None:
        raise UsageError("torch needs a folder for its cache: set TMPDIR to a writable one")
    before = tempfile.tempdir
    os.environ[_VARIABLE], tempfile.tempdir = str(folder), before or str(folder)
    try:
        yield
    finally:
        tempfile.tempdir = before
        os.environ.pop(_VARIABLE, None)
        os.environ.update({_VARIABLE: given} if given else {})


def _is_writable(folder: Path) -> bool:
    """Makes the folder if need be. Only writing tells whether a disk is full."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            return bool(file.write(b"?"))
    except OSError:
        return False
