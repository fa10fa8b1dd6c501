"""Containers, with a small caller for each that has no forward."""

from collections import OrderedDict
from typing import Any

import torch
from torch import nn

from torchparity.catalog.entry import Entry, Made, Variant, randn


class Chain(nn.Module):
    """Applies what a container holds, in order: modules are called, and parameters multiply."""

    def __init__(self, held: Any) -> None:
        super().__init__()
        self.held = held

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        keyed = isinstance(self.held, nn.ModuleDict | nn.ParameterDict)
        for item in self.held.values() if keyed else self.held:
            x = item(x) if isinstance(item, nn.Module) else x @ item
        return x


def _chain(held: nn.Module, _: Variant) -> nn.Module:
    return Chain(held)


def _modules() -> list[nn.Module]:
    return [nn.Linear(5, 4), nn.Tanh(), nn.Linear(4, 3)]


def _shared() -> list[nn.Module]:
    layer = nn.Linear(5, 5)
    return [layer, nn.Tanh(), layer]


def _parameters() -> list[nn.Parameter]:
    return [nn.Parameter(torch.randn(5, 4)), nn.Parameter(torch.randn(4, 3))]


def _named(items: list[Any]) -> OrderedDict[str, Any]:
    # Against the alphabet, so that a target that sorts the keys is caught.
    return OrderedDict(zip("zyx", items, strict=False))


_LISTS = (Made("listed", _modules), Made("shared", _shared))
_INPUT = randn(5)

ENTRIES = [
    Entry("Sequential", {"args": (*_LISTS, Made("named", lambda: [_named(_modules())]))}, _INPUT),
    Entry("ModuleList", {"modules": _LISTS}, _INPUT, finish=_chain),
    Entry(
        "ModuleDict",
        {"modules": (Made("named", lambda: _named(_modules())),)},
        _INPUT,
        finish=_chain,
    ),
    Entry("ParameterList", {"values": (Made("listed", _parameters),)}, _INPUT, finish=_chain),
    Entry(
        "ParameterDict",
        {"parameters": (Made("named", lambda: _named(_parameters())),)},
        _INPUT,
        finish=_chain,
    ),
    Entry(
        "DataParallel",
        {"module": (Made("linear", lambda: nn.Linear(5, 3)),)},
        uncallable="it moves its module to any accelerator present, so it has no run on the CPU",
    ),
    Entry("Module", uncallable="an abstract base with no forward"),
    Entry("Container", uncallable="a deprecated base with no forward"),
]
