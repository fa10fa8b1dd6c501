"""Writing a file whole or not at all."""

import os
import shutil
import uuid
from pathlib import Path

from torchparity.core.errors import UsageError


def require_writable(path: Path) -> None:
    """Refuse now, before the work whose report would be lost."""
    if os.path.isdir(path):
        raise UsageError(f"cannot write {path}: it is a folder")
    if not os.path.isdir(path.parent):
        raise UsageError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path if os.path.exists(path) else path.parent, os.W_OK):
        raise UsageError(f"cannot write {path}: permission denied")


def require_folder(name: str | os.PathLike[str]) -> Path:
    """A folder that exists or can be made."""
    folder = Path(name).expanduser().absolute()
    nearest = next(path for path in [folder, *folder.parents] if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        trouble = "is not writable" if nearest.is_dir() else "is not a folder"
        raise UsageError(f"cannot write into {name}: {nearest} {trouble}")
    return folder


def create(path: Path, content: bytes) -> bool:
    """Write a new file. False if the name is taken by anything but this very content."""
    try:
        with path.open("xb") as file:
            try:
                file.write(content)
                file.flush()
            except BaseException:
                path.unlink()
                raise
    except FileExistsError:
        return path.is_file() and path.read_bytes() == content
    return True


def write(path: Path, text: str, encoding: str = "utf-8") -> None:
    content = text.encode(encoding, "backslashreplace")
    draft = path.resolve().with_name(f".torchparity-{uuid.uuid4().hex}.tmp")
    try:
        if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
            path.write_bytes(content)
            return
        try:
            draft.write_bytes(content)
            if path.exists():
                shutil.copymode(path, draft)
            draft.replace(path.resolve())
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error
