"""From the names of entries to torch's classes and functions."""

import functools
import importlib
from typing import Any

from torch import nn

_PREFIXES = {"": "torch.nn", "F": "torch.nn.functional", "optim": "torch.optim"}
_PACKAGES = {
    "torch.nn": ("",),
    "torch.ao.nn": (
        "ao.intrinsic",
        "ao.intrinsic.qat",
        "ao.intrinsic.quantized",
        "ao.intrinsic.quantized.dynamic",
        "ao.qat",
        "ao.qat.dynamic",
        "ao.quantizable",
        "ao.quantized",
        "ao.quantized.dynamic",
        "ao.quantized.reference",
    ),
}


@functools.cache
def _members(prefix: str) -> dict[str, Any]:
    path = _PREFIXES.get(prefix) or "torch.ao.nn" + prefix.removeprefix("ao")
    try:
        return vars(importlib.import_module(path))
    except ModuleNotFoundError:
        return {}


def resolve(name: str) -> Any:
    """What `Conv2d`, `ao.qat.Linear`, `F.gelu` or `optim.SGD` names; None if torch lacks it."""
    prefix, _, member = name.rpartition(".")
    return _members(prefix).get(member)


def public_classes(package: str) -> list[type]:
    """The distinct public module classes of "torch.nn" or "torch.ao.nn".

    >>> nn.Linear in public_classes("torch.nn"), nn.Linear in public_classes("torch.ao.nn")
    (True, False)
    """
    if package not in _PACKAGES:
        raise ValueError(f"the catalogue covers {' and '.join(_PACKAGES)}, not {package!r}")
    found = (
        member
        for prefix in _PACKAGES[package]
        for name, member in sorted(_members(prefix).items())
        if not name.startswith("_") and isinstance(member, type) and issubclass(member, nn.Module)
    )
    # torch.ao.nn.quantized re-exports torch.nn.MaxPool2d.
    return [cls for cls in dict.fromkeys(found) if cls.__module__.startswith(package)]
