"""Lists of target names. Imports no torch, so the command line can use it before a worker does."""

import re
from collections.abc import Iterable

from torchparity.core.errors import UsageError


def split(on: str | Iterable[str]) -> list[str]:
    """The distinct target names in `"a,b"` or `["a", "b"]`."""
    text = on if isinstance(on, str) else ",".join(map(str, on or ()))
    text = re.sub(r"\s*([+=])\s*", r"\1", text)
    names = list(dict.fromkeys(filter(None, re.split(r"[,;\s]+", text))))
    if not names:
        raise UsageError("name at least one target, such as export, compile, onnx or bf16")
    return names


def mentions(name: str, device: str) -> bool:
    return any(word.lower().partition(":")[0] == device for word in name.split("+"))


def canonical(name: str) -> str:
    """The same for every spelling of one target."""
    parts = (word.strip().partition("=") for word in name.split("+"))
    words = {key.strip().lower() + sign + option.strip() for key, sign, option in parts}
    return "+".join(sorted(words - {"cpu", "eager"})) or "cpu"
