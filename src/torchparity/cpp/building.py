"""The three things that are built: the runner, the precompiled header, and a port's library."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from torchparity.core.errors import Uncheckable
from torchparity.cpp import cache, headers, toolchain
from torchparity.cpp.errors import CompileError

_GENERATORS = ("building.py", "headers.py", "declarations.py", "tokens.py")
_LINKER_FLAGS = ("-l", "-L", "-Wl,")
_LINKED = (".a", ".so", ".o")
_hopeless: dict[str, str] = {}
"""Why a shared build failed, so that a sweep does not try it again for every case."""


def rendered(template: str, **values: Any) -> str:
    import jinja2  # which a warm cache of stock classes never needs

    source = (toolchain.NATIVE / template).read_text()
    return jinja2.Template(source, trim_blocks=True, undefined=jinja2.StrictUndefined).render(
        values
    )


def runner() -> Path:
    """The program that holds every stock class, and loads ports."""
    generators = [cache.digest_of(Path(__file__).with_name(name)) for name in _GENERATORS]
    return _shared("runner", generators, _build_runner) / "runner"


def prelude() -> Path:
    """The header that ports are compiled with, which has its precompiled form beside it."""
    return _shared("prelude", [], _build_prelude) / "prelude.h"


def _shared(kind: str, key: Sequence[object], build: cache.Build) -> Path:
    digest = cache.digest(toolchain.identity(), key)
    if digest not in _hopeless:
        try:
            return cache.built(kind, digest, build)
        except CompileError as error:
            _hopeless[digest] = str(error)
    compiler = " ".join(toolchain.compiler())
    raise Uncheckable(f"{compiler} cannot build C++20 against libtorch: {_hopeless[digest]}")


def _build_runner(folder: Path) -> list[Path]:
    classes = list(headers.stock().values())
    records = dict.fromkeys(each.options for each in classes if each.options)
    source = folder / "runner.cpp"
    source.write_text(rendered("runner.cpp.j2", classes=classes, records=records))
    libtorch = [
        "-L",
        str(toolchain.LIBRARIES),
        "-ltorch_cpu",
        "-lc10",
        *_rpath(toolchain.LIBRARIES),
    ]
    linking = [*libtorch, "-ldl", "-rdynamic", "-Wl,--allow-shlib-undefined"]
    unit = ["-I", str(toolchain.NATIVE), str(source), "-o", str(folder / "runner")]
    toolchain.run([*toolchain.flags(), *unit, *linking], folder)
    return []


def _rpath(folder: Path) -> list[str]:
    return ["-Xlinker", "-rpath", "-Xlinker", str(folder)]  # `-Wl` would split it at commas


def _build_prelude(folder: Path) -> list[Path]:
    # Clang remembers where the header was, so it is compiled from a place that does not move.
    source = toolchain.NATIVE / "prelude.h"
    for header in toolchain.NATIVE.glob("*.h"):  # for flags that the precompiled form cannot serve
        shutil.copy(header, folder)
    output = folder / "prelude.h.gch"
    toolchain.run([*toolchain.flags(), "-x", "c++-header", source, "-o", output], folder)
    return []


def library(glue: str, port: Path, others: Sequence[Path], flags: Sequence[str]) -> Path:
    """Each source is compiled by itself, so an edit costs only the files that it reaches."""
    compiling = [flag for flag in flags if not flag.startswith(_LINKER_FLAGS)]
    compiling = [flag for flag in compiling if flag.startswith("-") or not flag.endswith(_LINKED)]
    units = [(port, glue), *((source, None) for source in others)]
    return linked([compiled(source, text, compiling) for source, text in units], flags)


def linked(objects: list[Path], flags: Sequence[str]) -> Path:
    link = partial(_link, objects, flags)
    return cache.built("port", cache.digest(objects, flags, _context(flags)), link) / "port.so"


def _context(flags: Sequence[str]) -> tuple[str, Path | None]:
    """Flags may hold relative paths."""
    return toolchain.identity(), Path.cwd() if flags else None


def compiled(source: Path, glue: str | None, flags: Sequence[str]) -> Path:
    def build(folder: Path) -> Iterator[Path]:
        unit: list[str | Path] = [source]
        if glue is not None:
            (folder / "glue.cpp").write_text(glue)
            unit = ["-include", source, folder / "glue.cpp"]
        setting: list[str | Path] = ["-fPIC", "-x", "c"]
        fixed = [headers.TORCH, toolchain.NATIVE, folder]
        if source.suffix != ".c":
            header = prelude()
            setting = [*toolchain.flags(), "-include", header]
            fixed.append(header.parent)
        listing = folder / "unit.d"
        outputs: list[str | Path] = ["-MD", "-MT", "unit", "-MF", listing, "-o", folder / "unit.o"]
        toolchain.run([*setting, *flags, "-c", *unit, *outputs], folder, source.name)
        read = [
            file.absolute() for file in prerequisites(listing.read_text(errors="surrogateescape"))
        ]
        read = [source, *(file for file in read if not any(map(file.is_relative_to, fixed)))]
        yield from {*read, *_rivals(read, folders_in(flags)), *_named_in(flags)}

    key = cache.digest(source, glue, flags, _context(flags))
    return cache.built("unit", key, build) / "unit.o"


def _link(objects: list[Path], flags: Sequence[str], folder: Path) -> Iterator[Path]:
    # The runner has libtorch already. The port's own functions come before any of the same name.
    options = ["-shared", "-Wl,-Bsymbolic-functions", "-Wl,-z,lazy"]
    searched = folders_in(flags, ("-L",))
    paths = [word for path in searched for word in _rpath(path)]
    toolchain.run(
        [*objects, *options, *flags, *paths, "-L", toolchain.LIBRARIES, "-o", folder / "port.so"],
        folder,
    )
    yield from _libraries(flags)


def _libraries(flags: Sequence[str]) -> Iterator[Path]:
    """The files that the linker is given, and the user's places in which it may find the rest."""
    words = [w for flag in flags for w in (flag.split(",") if flag.startswith("-Wl,") else [flag])]
    yield from _named_in(words)
    listed = filter(None, os.environ.get("LIBRARY_PATH", "").split(os.pathsep))
    folders = [*folders_in(words, ("-L",)), *(Path(folder).absolute() for folder in listed)]
    for name in _values(words, ("-l",)):
        files = [name[1:]] if name.startswith(":") else [f"lib{name}.a", f"lib{name}.so"]
        yield from (folder / file for folder in folders for file in files)


def prerequisites(rule: str) -> list[Path]:
    r"""The files in the make rule that a compiler writes.

    >>> [str(path) for path in prerequisites("unit: a.cpp my\\ dir/b.h \\\n c$$.h\n")]
    ['a.cpp', 'my dir/b.h', 'c$.h']
    """
    words = re.findall(r"(?:\\[ \t#]|\S)+", rule.partition(":")[2].replace("\\\n", " "))
    return [Path(re.sub(r"\\([ \t#])", r"\1", word).replace("$$", "$")) for word in words]


def folders_in(
    flags: Sequence[str], options: tuple[str, ...] = ("-iquote", "-I", "-isystem")
) -> list[Path]:
    return [Path(value).absolute() for value in _values(flags, options)]


def _values(flags: Sequence[str], options: tuple[str, ...]) -> list[str]:
    """Of `-Ia` and of `-I a`."""
    pairs = zip(flags, [*flags[1:], ""], strict=False)
    return [f.removeprefix(o) or then for f, then in pairs for o in options if f.startswith(o)]


def _named_in(flags: Sequence[str]) -> list[Path]:
    """Archives, objects and response files."""
    named = (flag.removeprefix("@") for flag in flags if not flag.startswith("-"))
    return [path for name in named if (path := Path(name).absolute()).is_file()]


def _rivals(read: list[Path], folders: list[Path]) -> list[Path]:
    """Where a new header would hide one that was found in an include folder."""
    names = {f.relative_to(folder) for f in read for folder in folders if f.is_relative_to(folder)}
    return [folder / name for folder in (read[0].parent, *folders) for name in names]
