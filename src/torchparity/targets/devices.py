"""Which devices exist, and which can run here."""

import re
from importlib import import_module
from importlib.util import find_spec

import torch

from torchparity._torch import private_use
from torchparity.core.errors import one_line

_HOW_TO_GET = {
    "cuda": "needs an NVIDIA or AMD GPU and a build of torch for it",
    "mps": "needs Apple silicon and macOS",
    "xpu": "needs an Intel GPU and a build of torch for it",
    "npu": "needs an Ascend NPU and torch_npu",
    "vulkan": "needs a Vulkan driver and torchvulkan",
}
PACKAGES = {"npu": "torch_npu", "vulkan": "torchvulkan"}
"""Importing one of these registers its device."""


def known() -> list[str]:
    """Those that we know how to get, and any other that has been registered."""
    others = [
        private_use.occupant(),
        getattr(torch.accelerator.current_accelerator(), "type", None),
    ]
    return list(dict.fromkeys(["cpu", "sim", *_HOW_TO_GET, *filter(None, others)]))


def is_device(word: str) -> bool:
    match = re.fullmatch(r"(\w+)(:(0|[1-9][0-9]?))?", word)
    return match is not None and match[1] in known()


def lack(word: str, load: bool = True) -> str | None:
    """Why the device cannot be used here, if it cannot. `load` imports its backend."""
    kind, _, index = word.partition(":")
    occupant = private_use.occupant()
    if kind in ("sim", *PACKAGES) and occupant not in (None, kind) and load:
        return f"torch has one slot for a device like {kind}, and {occupant} has taken it"
    if kind in PACKAGES and occupant != kind and find_spec(PACKAGES[kind]):
        if not load:
            return None
        try:
            import_module(PACKAGES[kind])
        except Exception as error:
            return f"importing {PACKAGES[kind]} raised {one_line(error)}"
    backend = getattr(torch, kind, None)
    if kind != "sim" and not (backend and getattr(backend, "is_available", bool)()):
        return _HOW_TO_GET.get(kind, f"torch.{kind}.is_available() is false")
    count = backend.device_count() if backend and hasattr(backend, "device_count") else 1
    return f"there is no {word}: this machine has {count}" if int(index or 0) >= count else None
