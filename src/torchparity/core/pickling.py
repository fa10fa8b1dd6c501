"""Carrying models to another process, with lambdas and classes defined in a notebook or a test."""

import importlib.util
import io
import marshal
import pickle
import sys
import types
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

import cloudpickle


def dumps(work: Any) -> bytes:
    """Raises `pickle.PicklingError`, whatever the obstacle."""
    buffer = io.BytesIO()
    pickler = _Pickler(buffer)
    try:
        pickler.dump(work)
    except Exception as error:
        raise pickle.PicklingError(str(error)) from error
    files = {name: sys.modules[name].__file__ for name in pickler.modules if not _importable(name)}
    return pickle.dumps((files, buffer.getvalue()))


def loads(data: bytes) -> Any:
    files, work = pickle.loads(data)
    if files := {name: file for name, file in files.items() if name not in sys.modules}:
        sys.meta_path.insert(0, _Finder(files))
    return pickle.loads(work)


class _Pickler(cloudpickle.Pickler):
    def __init__(self, buffer: io.BytesIO) -> None:
        super().__init__(buffer)
        self.modules: set[str] = set()

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, types.CodeType):  # cloudpickle would drop the file name
            return marshal.loads, (marshal.dumps(obj),)
        if isinstance(obj, type | types.FunctionType) and obj.__module__ != "__main__":
            self.modules.add(obj.__module__)
        return super().reducer_override(obj)


class _Finder:
    """Finds the modules that the other process loaded by path, as pytest does with test files."""

    def __init__(self, files: dict[str, str]) -> None:
        self._files = files

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name in self._files:
            return importlib.util.spec_from_file_location(name, self._files[name])
        if any(other.startswith(f"{name}.") for other in self._files):
            return PathFinder.find_spec(name, path) or ModuleSpec(name, None, is_package=True)
        return None


def _importable(name: str) -> bool:
    file = getattr(sys.modules.get(name), "__file__", None)
    if file is None or "site-packages" in file:
        return True
    top, *rest = name.split(".")
    spec = next(filter(None, (finder.find_spec(top, None) for finder in sys.meta_path)), None)
    for part in rest:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or []))
    return spec is not None and spec.origin in (file, "frozen")
