"""Python objects named as `file.py:name` or `package.module:name`."""

import difflib
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from torchparity.core.errors import UsageError, one_line
from torchparity.core.sites import whereabouts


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
    if not path.is_file():
        raise UsageError(f"there is no file {given}")
    root, parts = path.parent, [path.stem]
    while (root / "__init__.py").is_file():  # in a package, its relative imports must work
        root, parts = root.parent, [root.name, *parts]
    _add_to_path(root)
    _add_to_path(path.parent, last=root != path.parent)
    name = ".".join(parts)
    while name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise UsageError(f"{given} is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        with users_code(f"importing {given}"):
            spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _add_to_path(folder: Path, last: bool = False) -> None:
    """Model files import their siblings, sometimes only once `forward` runs."""
    if str(folder) not in sys.path:
        sys.path.insert(len(sys.path) if last else 0, str(folder))
