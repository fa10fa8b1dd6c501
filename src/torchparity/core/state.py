"""What a call leaves behind in a module, and taking that back."""

from collections.abc import Collection
from typing import Any

import torch
from torch import nn

from torchparity._torch.autograd import version
from torchparity.core import nest

_REGISTERED = ("_parameters", "_buffers", "_modules")


class Rewind:
    """Call it to put the buffers, and the parameters named in `written`, back as they are now."""

    def __init__(self, module: nn.Module, written: Collection[str] = ()) -> None:
        named = [(n, p) for n, p in module.named_parameters() if n in written]
        self._saved = [
            (owner, name, tensor, tensor.detach().clone())
            for prefix, owner in module.named_modules()
            for name, tensor in [
                *owner.named_buffers(recurse=False, remove_duplicate=False),
                *((n.rpartition(".")[2], p) for n, p in named if n.rpartition(".")[0] == prefix),
            ]
        ]

    def __call__(self) -> None:
        for owner, name, tensor, data in self._saved:
            if getattr(owner, name) is not tensor:
                setattr(owner, name, tensor)
            if tensor.layout != torch.strided or tensor.shape != data.shape:
                tensor.data = data.clone()
            elif not tensor.equal(data):  # an expanded constant could not be written
                tensor.detach().copy_(data)


class Attributes:
    """The state that a module keeps in plain attributes, which nobody can take back."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._before = self._listed()

    def changed(self) -> bool:
        now = self._listed()
        return len(now) != len(self._before) or not all(
            a is b and x == y for (a, x), (b, y) in zip(now, self._before, strict=True)
        )

    def _listed(self) -> list[tuple[Any, int]]:
        held = [
            value
            for module in self._module.modules()
            for name, value in vars(module).items()
            if name not in _REGISTERED
        ]
        leaves = (leaf for _, leaf in nest.leaves(list({id(v): v for v in held}.values())))
        return [(leaf, version(leaf) if isinstance(leaf, torch.Tensor) else 0) for leaf in leaves]
