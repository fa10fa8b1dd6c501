"""Python objects named as `file.py:name` or `package.module:name`."""

import difflib
import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from torchparity.core.errors import UsageError, one_line
from torchparity.core.sites import whereabouts

_RELATIVE_IMPORT = re.compile(rb"^\s*from\s+\.[\w.]*\s+import\b", re.MULTILINE)
_roots: list[Path] = []
"""The folders that we put first on the path."""
_stamps: dict[Path, int] = {}
"""When each file that we loaded had been written."""


def named(spec: str) -> Any:
    place, _, name = spec.rpartition(":")
    if not place or not name or name.endswith(".py"):
        raise UsageError(f"{spec!r} does not name anything: write file.py:name or module:name")
    is_file = place.endswith(".py") or os.sep in place
    value = _from_file(Path(place).expanduser()) if is_file else _from_package(place)
    for part in name.split("."):
        if not hasattr(value, part):
            near = difflib.get_close_matches(part, dir(value), n=1)
            hint = f"; did you mean {near[0]!r}?" if near else ""
            raise UsageError(f"{place} has no {name!r}{hint}")
        value = getattr(value, part)
    return value


@contextmanager
def users_code(what: str) -> Iterator[None]:
    """Turn an error in the user's code into a short message with their line."""
    try:
        yield
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"{what} raised {one_line(error)}{whereabouts(error)}") from error


def _from_package(name: str) -> ModuleType:
    _add_to_path(Path.cwd())
    with users_code(f"importing {name}"):
        return importlib.import_module(name)


def _from_file(given: Path) -> ModuleType:
    path = given.resolve()
    if not os.path.isfile(path):
        raise UsageError(f"there is no file {given}")
    root, parts = path.parent, [path.stem.replace(".", "_")]
    # In a package its relative imports must work, and they make one of any folder.
    relative = _RELATIVE_IMPORT.search(path.read_bytes()) and root.name and "." not in root.name
    while (root / "__init__.py").is_file() or (relative and len(parts) == 1):
        root, parts = root.parent, [root.name, *parts]
    _take_precedence(root)
    for folder in (path.parent, Path.cwd()):
        _add_to_path(folder, last=True)
    name, stamp = ".".join(parts), path.stat().st_mtime_ns
    while name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) != str(path):
            name += "_"
        elif _stamps.get(path, stamp) == stamp:
            return sys.modules[name]
        else:
            break  # it was edited since we loaded it
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise UsageError(f"{given} is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        with users_code(f"importing {given}"):
            # Not through the cache of bytecode, which misses an edit within the same second.
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    _stamps[path] = stamp
    return module


def _take_precedence(root: Path) -> None:
    """Two models may each have a `layers.py` beside them, and each must get its own."""
    if str(root) not in sys.path:
        _roots.append(root)
    elif root in _roots:
        sys.path.remove(str(root))
    else:
        return  # the caller's own arrangement
    sys.path.insert(0, str(root))
    importlib.invalidate_caches()
    others = set(_roots) - {root}
    for name in {entry.name.removesuffix(".py") for entry in root.iterdir()} & set(sys.modules):
        known = getattr(sys.modules[name], "__dict__", {})
        place = next(iter(known.get("__path__", ())), known.get("__file__"))
        if place and Path(place).parent in others:
            for part in [n for n in sys.modules if n.partition(".")[0] == name]:
                del sys.modules[part]


def _add_to_path(folder: Path, last: bool = False) -> None:
    """Model files import their siblings, sometimes only once `forward` runs."""
    if str(folder) not in sys.path:
        sys.path.insert(len(sys.path) if last else 0, str(folder))
