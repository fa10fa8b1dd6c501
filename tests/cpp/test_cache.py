import ctypes
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from torchparity.core.errors import OutOfTime, Uncheckable
from torchparity.core.world import Deadline
from torchparity.cpp import building, cache, toolchain


@pytest.fixture(autouse=True)
def own_cache(private_cache, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHPARITY_CPP_CACHE", str(tmp_path / "cache"))


def filling(calls, *inputs, during=lambda: None):
    def build(folder):
        calls.append(folder)
        (folder / "result").write_text("x" * 100)
        during()
        return inputs

    return build


def test_a_key_is_built_once_however_many_ask():
    calls = []
    build = filling(calls, during=lambda: time.sleep(0.2))
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: cache.built("unit", "a", build), range(4)))) == 1
    assert len(calls) == 1


def test_an_interrupted_or_damaged_build_is_made_again():
    def interrupt():
        raise KeyboardInterrupt

    calls = []
    with pytest.raises(KeyboardInterrupt):
        cache.built("unit", "a", filling(calls, during=interrupt))
    assert not cache.entries()
    (cache.built("unit", "a", filling(calls)) / "result").write_text("cut")
    assert len((cache.built("unit", "a", filling(calls)) / "result").read_text()) == 100


def test_a_file_saved_during_the_build_is_not_trusted(tmp_path):
    source, calls = tmp_path / "net.cpp", []

    def save():
        time.sleep(0.02)
        source.write_text("new")

    cache.built("unit", "a", filling(calls, source, during=save))
    cache.built("unit", "a", filling(calls, source))
    assert len(calls) == 2


def test_headers_flags_and_the_compiler_are_in_the_key(tmp_path, monkeypatch):
    """With C, which needs no libtorch."""
    first, second, source = tmp_path / "a b", tmp_path / "c", tmp_path / "unit.c"
    first.mkdir(), second.mkdir()
    source.write_text('#include "value.h"\nint value = VALUE;')
    (second / "value.h").write_text("#define VALUE 1")

    def built(*flags):
        return building.compiled(source, None, [f"-I{first}", f"-I{second}", *flags])

    seen = [built()]
    (second / "value.h").write_text("#define VALUE 2")
    seen += [built(), built("-O1")]
    (second / "value.h").write_text("#define VALUE 1")
    assert built() == seen[0]
    (first / "value.h").write_text("#define VALUE 3")
    seen.append(built())
    monkeypatch.setenv("CXX", f"{toolchain.compiler()[0]} -DOTHER")
    assert len({*seen, built()}) == 5


def test_a_header_inside_the_cache_folder_is_watched_too(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHPARITY_CPP_CACHE", str(tmp_path))
    (source := tmp_path / "unit.c").write_text('#include "value.h"')
    seen = set()
    for value in (1, 2):
        (tmp_path / "value.h").write_text(f"int value = {value};")
        seen.add(building.compiled(source, None, []))
    assert len(seen) == 2


@pytest.mark.parametrize(
    "flags",
    [
        "{}/libvalue.a",
        "-L{} -lvalue",
        "-L{} -l:libvalue.a",
        "-Wl,--whole-archive,{}/libvalue.a,--no-whole-archive",
        "-Wl,-L,{} -Wl,-lvalue",
        "-lvalue",
    ],
)
def test_a_rebuilt_archive_is_linked_again(tmp_path, monkeypatch, flags):
    if "{}" not in flags:
        monkeypatch.setenv("LIBRARY_PATH", str(tmp_path))
    (tmp_path / "unit.c").write_text("int value(void); int answer(void) { return value(); }")
    unit = building.compiled(tmp_path / "unit.c", None, [])
    for value in (1, 2):
        (tmp_path / "value.c").write_text(f"int value(void) {{ return {value}; }}")
        member = building.compiled(tmp_path / "value.c", None, [])
        subprocess.run(["ar", "rcs", tmp_path / "libvalue.a", member], check=True)
        library = building.linked([unit], [flag.format(tmp_path) for flag in flags.split()])
        assert ctypes.CDLL(library).answer() == value


def test_the_cache_is_bounded_and_can_be_cleared(monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 300)
    for age, key in enumerate("abcd"):
        os.utime(cache.built("unit", key, filling([])), (age, age))
    assert [entry.stem[-1] for entry, _, _ in cache.entries()] == ["d", "c"]
    (cache.root() / "notes.txt").write_text("not ours")
    command = [sys.executable, "-m", "torchparity", "cpp", "--clear-cache"]
    assert "Freed" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert not cache.entries() and (cache.root() / "notes.txt").exists()


def test_a_cache_that_cannot_be_written_says_what_to_do(tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(Uncheckable, match="set TORCHPARITY_CPP_CACHE"):
        cache.built("unit", "a", filling([]))


def test_a_timeout_ends_the_compiler_and_what_it_started(tmp_path, monkeypatch):
    script = tmp_path / "slow"
    script.write_text(f"#!/bin/sh\nsleep 600 &\necho $! > {tmp_path}/pid\nwait\n")
    script.chmod(0o755)
    monkeypatch.setenv("CXX", str(script))
    with pytest.raises(OutOfTime), Deadline(3).armed():
        building.runner()
    status = Path(f"/proc/{(tmp_path / 'pid').read_text().strip()}/cmdline")
    time.sleep(0.5)
    assert not cache.entries() and not (status.exists() and status.read_text())
