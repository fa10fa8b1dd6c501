"""What can go wrong in C++, each in one line."""

import ctypes
import re
from pathlib import Path

from torchparity.core.result import Culprit
from torchparity.core.sites import Site

_PLACE = re.compile(r"^(?:In file included from|\s+from)?\s*(.+?):(\d+)[:,](?:\d+:)?\s*(.*)")
_ERROR = re.compile(r"(?:fatal )?error: (.*)")
_LINKING = re.compile(r"undefined reference|multiple definition|cannot find|error: ")


class CppError(Exception):
    """C++ threw an exception."""


class CppMisfit(Exception):
    """A value of Python's has no counterpart in the C++ type that is to take it."""


class CppCrash(Exception):
    """The C++ process ended."""


class CompileError(Exception):
    def __init__(self, message: str, site: Site | None = None) -> None:
        super().__init__(f"{Path(site.file).name}:{site.line}: {message}" if site else message)
        self.culprit = site and Culprit(
            "", None, "forward", site.file, site.line, source=site.source
        )


def first_error(output: str, foreign: tuple[Path, ...], subject: str) -> CompileError:
    """The first error, at the nearest line that is not in one of the `foreign` folders."""
    lines = output.splitlines()
    places = [_PLACE.match(line) for line in lines]
    errors = [(i, m) for i, place in enumerate(places) if place and (m := _ERROR.match(place[3]))]
    if not errors:
        line = next(filter(_LINKING.search, lines), None) or output.strip() or "the compiler failed"
        return CompileError(line.partition("\n")[0])
    index, error = errors[0]
    stop = errors[1][0] if errors[1:] else None
    # GCC lists the instantiations that led to an error before it, and Clang after it.
    for place in [places[index], *places[:index], *places[index:stop]]:
        if place and not any(map(Path(place[1]).is_relative_to, foreign)):
            on_the_way = place is places[index] or "from" in place[3] or "requested" in place[3]
            if on_the_way:
                return CompileError(error[1], Site(place[1], int(place[2])))
    return CompileError(f"{subject}: {error[1]}")  # as for an inherited constructor, with GCC


def with_symbols_explained(message: str) -> str:
    """The loader's complaint about a function that was declared and never compiled."""
    if not (found := re.search(r"undefined symbol: (\w+)", message)):
        return message
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    name = (demangle(found[1].encode(), None, None, None) or found[1].encode()).decode()
    return f"{name} is not defined: give its file with --cpp-source, or a library with --cpp-flag"
