"""`torchparity cpp`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from torchparity.core.errors import UsageError


def cpp(
    include_dir: Annotated[
        bool, Option("--include-dir", help="Print the folder of torchparity/state_dict.h.")
    ] = False,
    clear_cache: Annotated[bool, Option("--clear-cache", help="Delete all C++ builds.")] = False,
    prepare: Annotated[
        bool, Option("--prepare", help="Build now what all checks of C++ share.")
    ] = False,
) -> None:
    """Show or clear the cache of C++ builds, or find the header that loads a state dict."""
    from torchparity.cpp import cache

    if include_dir:
        print(Path(cache.__file__).with_name("include"))
    if clear_cache:
        try:
            print(f"Freed {cache.clear() / 1e6:,.0f} MB in {cache.root()}.")
        except OSError as error:
            raise UsageError(f"cannot clear {cache.root()}: {error.strerror}") from error
    if prepare:
        _prepare()
    if not include_dir and not clear_cache:
        sizes = [size for _, _, size in cache.entries()]
        print(f"{cache.root()} holds {len(sizes)} builds, {sum(sizes) / 1e6:,.0f} MB.")


def _prepare() -> None:
    from torchparity.core.errors import Uncheckable
    from torchparity.cpp import building, toolchain

    if lack := toolchain.lack():
        raise UsageError(f"cpp {lack}")
    try:
        building.runner()
        building.prelude()
    except Uncheckable as reason:
        raise UsageError(str(reason)) from reason
