"""The classes of `torch::nn`, as the installed headers declare them."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch

from torchparity.cpp.declarations import Class, Declarations, Signature

TORCH = Path(torch.__file__).parent
API = TORCH / "include/torch/csrc/api/include"


@dataclass(frozen=True)
class Stock:
    """A class of libtorch's own that is not a container."""

    name: str
    options: Class | None
    forward: Signature


def files() -> list[Path]:
    return [f for part in ("options", "modules") for f in sorted(API.glob(f"torch/nn/{part}/*.h"))]


@cache
def declarations() -> Declarations:
    found = Declarations()
    for file in files():
        found.read(file.read_text(errors="replace"), str(file))
    return found


@cache
def stock() -> dict[str, Stock]:
    """By the name that they have in `torch::nn`.

    >>> stock()["Linear"].options.required
    ['in_features', 'out_features']
    """
    known, found = declarations(), {}
    for declared in known.classes:
        name, forwards = declared.name.removesuffix("Impl"), known.forwards(declared)
        is_module = name != declared.name and declared.namespaces == ("torch", "nn")
        if is_module and forwards and not declared.is_template:
            found[name] = Stock(name, known.find(f"torch::nn::{name}Options"), forwards[0])
    return found
