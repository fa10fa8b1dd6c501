"""Which devices exist, and which can run here."""

import re

import torch

_HOW_TO_GET = {
    "cuda": "needs an NVIDIA or AMD GPU and a build of torch for it",
    "mps": "needs Apple silicon and macOS",
    "xpu": "needs an Intel GPU and a build of torch for it",
    "npu": "needs an Ascend NPU and torch_npu",
}


def known() -> list[str]:
    return ["cpu", *_HOW_TO_GET]


def is_device(word: str) -> bool:
    match = re.fullmatch(r"(\w+)(:\d+)?", word)
    return match is not None and match[1] in known()


def lack(word: str) -> str | None:
    """Why the device cannot be used here, if it cannot."""
    kind, _, index = word.partition(":")
    backend = getattr(torch, kind, None)
    if backend is None or not backend.is_available():
        return _HOW_TO_GET[kind]
    if index and int(index) >= backend.device_count():
        return f"there is no {word}: this machine has {backend.device_count()} of that kind"
    return None
