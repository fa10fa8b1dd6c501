"""Writing a file whole or not at all."""

import os
import shutil
from pathlib import Path

from torchparity.core.errors import UsageError


def require_writable(path: Path) -> None:
    """Refuse now, before the work whose report would be lost."""
    if path.is_dir():
        raise UsageError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise UsageError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise UsageError(f"cannot write {path}: permission denied")


def write(path: Path, text: str) -> None:
    draft = path.resolve().with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
            path.write_text(text, encoding="utf-8")
            return
        try:
            draft.write_bytes(text.encode(errors="backslashreplace"))
            if path.exists():
                shutil.copymode(path, draft)
            draft.replace(path.resolve())
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error
