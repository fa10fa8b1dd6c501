"""From classes, modules and their names to the classes to audit."""

import os
import pkgutil
import sys
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

from torch import nn

from torchparity import catalog
from torchparity.core.errors import UsageError
from torchparity.load import objects

Subjects = dict[type[nn.Module] | str, str]
"""Each class with its public name; and each module that cannot be imported, with the reason."""

_NOT_PRODUCT = ("tests", "test", "conftest", "setup")


def gather(subjects: Iterable[Any]) -> Subjects:
    found: Subjects = {}
    for subject in subjects:
        subject = os.fspath(subject) if isinstance(subject, os.PathLike) else subject
        value = _resolve(subject) if isinstance(subject, str) else subject
        if _is_module_class(value):
            found[value] = public_name(value)
        elif not isinstance(value, ModuleType):
            what = subject if isinstance(subject, str) else f"a {type(subject).__name__}"
            raise UsageError(f"{what} is not a subclass of nn.Module, a file or a package")
        elif inside := dict(_within(value, value.__name__)):
            found |= inside
        else:
            raise UsageError(f"{value.__name__} defines no public subclass of nn.Module")
    if not found:
        raise UsageError("name a class, a file or a package to audit")
    return found


def public_name(cls: type) -> str:
    """By the outermost package that exports it: `torch.nn.Linear`."""
    parts = cls.__module__.split(".")
    for package in (".".join(parts[:end]) for end in range(1, len(parts))):
        if getattr(sys.modules.get(package), "__dict__", {}).get(cls.__name__) is cls:
            return f"{package}.{cls.__name__}"
    return f"{cls.__module__}.{cls.__qualname__}"


def _resolve(spec: str) -> Any:
    if ":" in os.path.basename(spec):
        return objects.named(spec)
    if os.sep in spec and os.path.isdir(spec):
        raise UsageError(f"{spec} is a folder: give the package's name, or the files in it")
    try:
        return _imported(spec)
    except UsageError as error:
        place, _, name = spec.rpartition(".")
        cause = error.__cause__
        if place and isinstance(cause, ModuleNotFoundError) and cause.name == spec:
            return objects.named(f"{place}:{name}")
        raise


def _imported(place: str) -> ModuleType:
    return sys.modules[objects.named(f"{place}:__name__")]


def _within(module: ModuleType, package: str) -> Iterator[tuple[type[nn.Module] | str, str]]:
    if module.__name__ in ("torch.nn", "torch.ao.nn"):
        yield from ((cls, public_name(cls)) for cls in catalog.public_classes(module.__name__))
        return
    for name, value in list(vars(module).items()):
        ours = _is_module_class(value) and f"{value.__module__}.".startswith(f"{package}.")
        if ours and not name.startswith("_"):
            yield value, public_name(value)
    for child in pkgutil.iter_modules(vars(module).get("__path__", [])):
        if child.name.startswith(("_", "test_")) or child.name in _NOT_PRODUCT:
            continue
        name = f"{module.__name__}.{child.name}"
        try:
            yield from _within(_imported(name), package)
        except UsageError as error:
            yield name, str(error).partition("\n")[0]


def _is_module_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, nn.Module)
