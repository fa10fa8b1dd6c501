"""Lists of target names. Imports no torch, so the command line can use it before a worker does."""

import re
from collections.abc import Iterable

from torchparity.core.errors import UsageError

_END = r"(?=$|[\s,;|+])"
# A path may hold spaces and plus signs, so it runs on to its ending or to the name after its colon.
_WORD = re.compile(
    rf"""(?P<joined>\+\s*)?
    (?: (?P<key>onnx)\s*=\s*(?P<option>[^,;|=]*?\.(?:onnx|ort)){_END}
      | (?P<key2>cpp|module)\s*=\s*(?P<option2>[^,;|=]*?:[^\s,;|+]+){_END}
      | (?P<key3>[^\s,;|+=]+)(?:\s*=\s*(?P<option3>[^\s,;|+]*))?
    )""",
    re.VERBOSE | re.IGNORECASE,
)


def _words(text: str) -> Iterable[tuple[bool, str, str]]:
    """Whether each word is joined to the one before, its key, and its option."""
    for match in _WORD.finditer(text):
        key = match["key"] or match["key2"] or match["key3"]
        yield (
            bool(match["joined"]),
            key,
            match["option"] or match["option2"] or match["option3"] or "",
        )


def split(on: str | Iterable[str]) -> list[str]:
    """The distinct target names in `"a,b"` or `["a", "b"]`."""
    text = on if isinstance(on, str) else ",".join(map(str, on or ()))
    names: list[str] = []
    for joined, key, option in _words(text):
        word = f"{key}={option}" if option else key
        names.append(f"{names.pop()}+{word}" if joined and names else word)
    if not names:
        raise UsageError("name at least one target, such as export, compile, onnx or bf16")
    return list(dict.fromkeys(names))


def parts(name: str) -> list[tuple[str, str]]:
    """Each word of one target, in lower case, with what follows its `=`."""
    return [(re.sub("^amp_", "amp-", key.lower()), option) for _, key, option in _words(name)]


def mentions(name: str, device: str) -> bool:
    return any(key.partition(":")[0] == device for key, _ in parts(name))


def canonical(name: str) -> str:
    """The same for every spelling of one target."""
    words = {f"{key}={option}" if option else key for key, option in parts(name)}
    return "+".join(sorted(words - {"cpu", "eager"})) or "cpu"
