"""Which tensors follow from constants alone: positions, angles, masks."""

from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

import torch
from torch import nn

from torchparity._torch.dispatch import op_name, unobserved, writes_first_argument
from torchparity.core.copying import is_plain
from torchparity.core.trial import is_torchs

_NEED_EVERY_DIGIT = {"sin", "cos", "polar", "lt", "le", "gt", "ge", "eq", "ne", "remainder"}


@dataclass
class Counting:
    """What the runs of one trial have learnt about its large tables."""

    assumed: bool = True
    """Whether they are taken for positions or angles."""
    met: bool = False
    seen: bool = False
    """Whether a table went into an op that needs every digit of those."""

    def retract(self) -> bool:
        """Give the assumption up, if a run relied on it and did not bear it out."""
        wrong = self.assumed and self.met and not self.seen
        self.assumed &= not wrong
        return wrong


class Tables:
    """Told of each op. Buffers, integers and what factories make are constants."""

    def __init__(self, counting: Counting) -> None:
        self._counting = counting
        self._storages = WeakSet[torch.UntypedStorage]()

    def __contains__(self, tensor: torch.Tensor) -> bool:
        return is_plain(tensor) and tensor.untyped_storage() in self._storages

    def spares(self, tensor: torch.Tensor, dtype: torch.dtype) -> bool:
        """Whether it counts so high that rounding would lose a good part of a unit."""
        if not (self._counting.assumed and tensor in self):
            return False
        with unobserved():
            large = bool(tensor.detach().abs().max() >= 0.25 / torch.finfo(dtype).eps)
        self._counting.met |= large
        return large

    def begin(self, module: nn.Module) -> None:
        constants = [*module.buffers(), *(t for m in module.modules() for t in _frozen_vectors(m))]
        self._storages.update(t.untyped_storage() for t in filter(is_plain, constants))

    def note(self, op: Any, args: tuple[Any, ...], result: Any) -> None:
        if op.is_view:
            return
        name, writes = op_name(op), writes_first_argument(op)
        read = () if name.endswith("_like") or name.startswith("new_") else args
        known = [tensor in self for tensor in _floating(read)]
        constant = all(known)
        self._counting.seen |= name.removesuffix("_") in _NEED_EVERY_DIGIT and any(known)
        if constant or writes:
            for tensor in filter(is_plain, _floating(args[:1] if writes else [result])):
                mark = self._storages.add if constant else self._storages.discard
                mark(tensor.untyped_storage())


def _frozen_vectors(module: nn.Module) -> list[nn.Parameter]:
    """Rotary frequencies are often the one parameter of their module, and frozen."""
    own = list(module.parameters(recurse=False))
    alone = len(own) == 1 and not is_torchs(module)
    return own if alone and own[0].dim() == 1 and not own[0].requires_grad else []


def _floating(values: Any) -> list[torch.Tensor]:
    flat = (part for v in values for part in (v if type(v) in (list, tuple) else (v,)))
    return [t for t in flat if isinstance(t, torch.Tensor) and t.dtype.is_floating_point]
