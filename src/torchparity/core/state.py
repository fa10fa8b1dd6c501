"""What a call leaves behind in a module, and taking that back."""

from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch import nn

from torchparity._torch.autograd import version
from torchparity._torch.modules import REGISTRIES, unset_buffers
from torchparity.core import nest
from torchparity.core.observe import Observation, on_cpu


class Rewind:
    """Call it to put the buffers, and the parameters named in `written`, back as they are now."""

    def __init__(self, module: nn.Module, written: Collection[str] = ()) -> None:
        self._saved = [
            (owner, name, tensor, tensor.detach().clone())
            for prefix, owner in module.named_modules()
            for name, tensor in [
                *owner.named_buffers(recurse=False, remove_duplicate=False),
                *owner.named_parameters(recurse=False),
            ]
            if not isinstance(tensor, nn.Parameter) or f"{prefix}.{name}".lstrip(".") in written
        ]
        self._unset = [(m, name) for m in module.modules() for name in unset_buffers(m)]

    def __call__(self) -> None:
        for owner, name in self._unset:
            setattr(owner, name, None)
        for owner, name, tensor, data in self._saved:
            if getattr(owner, name) is not tensor:
                setattr(owner, name, tensor)
            if tensor.layout != torch.strided or tensor.shape != data.shape:
                tensor.data = data.clone()
            elif not tensor.equal(data):  # an expanded constant could not be written
                tensor.detach().copy_(data)


class Untouched:
    """Notices a write to the parameters outside `written`, without a copy of them."""

    def __init__(self, module: nn.Module, written: Collection[str]) -> None:
        self._module = module
        self._sums = {n: _checksum(p) for n, p in module.named_parameters() if n not in written}

    def changed(self) -> Observation:
        now = self._module.named_parameters()
        return {
            f"param.{name}": on_cpu(p).clone()
            for name, p in now
            if name in self._sums and _checksum(p) != self._sums[name]
        }


def _checksum(tensor: torch.Tensor) -> int:
    data = on_cpu(tensor).reshape(-1).contiguous().view(torch.uint8).numpy()
    whole = len(data) // 8 * 8
    return int(data[:whole].view(np.uint64).sum()) + int(data[whole:].sum())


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
            if name not in REGISTRIES
        ]
        leaves = (leaf for _, leaf in nest.leaves(list({id(v): v for v in held}.values())))
        return [(leaf, version(leaf) if isinstance(leaf, torch.Tensor) else 0) for leaf in leaves]
