"""The system's C++ compiler, set up for the installed torch."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

from torchparity.core import children
from torchparity.core.errors import Uncheckable
from torchparity.cpp import cache, headers
from torchparity.cpp.errors import first_error

NATIVE = Path(__file__).with_name("native")
INCLUDE = Path(__file__).with_name("include")
"""Holds the header that users may include."""
LIBRARIES = headers.TORCH / "lib"

_COMPILERS = ("g++", "clang++", "c++")
_ENVIRONMENT = ("CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH", "LIBRARY_PATH", "COMPILER_PATH")
_SYSTEM = (Path("/usr/include"), Path("/usr/lib"))
_INSTALL = "install g++ 11 or later (`apt install g++`, `dnf install gcc-c++`) or set CXX"


def lack() -> str | None:
    """What to install, if C++ cannot be built here."""
    if sys.platform != "linux":
        return "builds C++ on Linux only"
    if not compiler():
        chosen = os.environ.get("CXX")
        absent = f"CXX is {chosen!r}, which is not a program" if chosen else "none is on the PATH"
        return f"needs a C++ compiler, and {absent}: {_INSTALL}"
    if not headers.API.is_dir():
        return (
            f"needs libtorch's headers, and there is no {headers.API}: install torch from a wheel"
        )
    return None


def compiler() -> list[str]:
    """Its command, which is empty if there is none."""
    try:
        chosen = shlex.split(os.environ.get("CXX", ""))
    except ValueError:
        return []
    for name, *rest in [chosen] if chosen else [[name] for name in _COMPILERS]:
        if path := shutil.which(name):
            return [os.path.abspath(path), *rest]
    return []


def flags() -> list[str]:
    """Members are read whatever their access, so that a class needs no change to be checked."""
    return [
        *("-std=c++20", "-O0", "-fPIC", "-pipe", "-w", "-fno-access-control"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *("-isystem", str(headers.TORCH / "include"), "-isystem", str(headers.API)),
        *("-isystem", str(INCLUDE), "-fdiagnostics-color=never"),
    ]


def is_usable(flag: str) -> bool:
    """A project's flags often ask for an older C++ than the runner's headers need."""
    return not re.fullmatch(r"-std=(c|gnu)\+\+1.", flag)


def identity() -> str:
    """A digest of all that every build depends on. It runs nothing."""
    programs = [Path(path) for word in compiler() if (path := shutil.which(word))]
    installed = [*programs, LIBRARIES / "libtorch_cpu.so", *headers.files()]
    stamps = [(str(f.resolve()), (s := f.stat()).st_size, s.st_mtime_ns) for f in installed]
    ours = [cache.digest_of(file) for file in sorted(NATIVE.iterdir())]
    environment = [os.environ.get(name) for name in _ENVIRONMENT]
    return cache.digest(torch.__version__, compiler(), flags(), stamps, ours, environment)


def run(
    arguments: Sequence[str | Path], scratch: Path, subject: str = "libtorch's headers"
) -> None:
    """Raises `CompileError`, or `Uncheckable` if the disk is full."""
    environment = os.environ | {"LC_ALL": "C", "TMPDIR": str(scratch)}
    command = [*compiler(), *map(str, arguments)]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with children.running(command, env=environment, **streams) as child:
        output, failed = child.communicate()[0].decode(errors="replace"), child.returncode
    if failed and any(words in output for words in ("No space left", "Disk quota exceeded")):
        raise Uncheckable(cache.unusable("the disk is full"))
    if failed:
        raise first_error(output, (headers.TORCH, NATIVE, cache.root(), *_SYSTEM), subject)
