"""Which tensors follow from constants alone: positions, angles, masks."""

from typing import Any
from weakref import WeakSet

import torch
from torch import nn

from torchparity._torch.dispatch import op_name, writes_first_argument
from torchparity.core.copying import is_plain


class Tables:
    """Told of each op. Buffers, integers and what factories make are constants."""

    def __init__(self) -> None:
        self._storages = WeakSet[torch.UntypedStorage]()

    def __contains__(self, tensor: torch.Tensor) -> bool:
        return is_plain(tensor) and tensor.untyped_storage() in self._storages

    def begin(self, module: nn.Module) -> None:
        self._storages.update(t.untyped_storage() for t in filter(is_plain, module.buffers()))

    def note(self, op: Any, args: tuple[Any, ...], result: Any) -> None:
        if op.is_view:
            return
        name, writes = op_name(op), writes_first_argument(op)
        read = () if name.endswith("_like") or name.startswith("new_") else args
        constant = all(t in self for t in _floating(read))
        if constant or writes:
            for tensor in filter(is_plain, _floating(args[:1] if writes else [result])):
                mark = self._storages.add if constant else self._storages.discard
                mark(tensor.untyped_storage())


def _floating(values: Any) -> list[torch.Tensor]:
    flat = (part for v in values for part in (v if type(v) in (list, tuple) else (v,)))
    return [t for t in flat if isinstance(t, torch.Tensor) and t.dtype.is_floating_point]
