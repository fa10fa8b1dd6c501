"""Eager on the target's side of each ReLU whose input is zero but for rounding.

A large network always has a few such inputs, and each that flips moves the gradients far more than
rounding does. What the target saved for its backward pass shows which way they went there.
"""

from collections.abc import Iterable
from typing import Any

import torch

from torchparity._torch.autograd import saved_by_relus
from torchparity._torch.dispatch import AtenMode, op_name, unobserved
from torchparity.core.copying import is_plain

Signs = dict[int, list[torch.Tensor]]
"""Flat masks of where something is positive, by their length."""

_NEAR_ZERO = 2**-14
"""As a share of the tensor's root mean square: half the widest limit of float32."""
_GLANCE = 512


def signs_behind(outputs: Iterable[torch.Tensor]) -> Signs:
    signs: Signs = {}
    with unobserved():
        for saved in filter(is_plain, saved_by_relus(outputs)):
            flat = saved.detach().cpu()
            if saved.dtype == torch.bool:
                masks = [flat, ~flat]
            else:
                masks = [flat > 0] if saved.dtype == torch.float32 and flat.min() == 0 else []
            signs.setdefault(flat.numel(), []).extend(mask.reshape(-1).clone() for mask in masks)
    return {length: masks for length, masks in signs.items() if masks}


class Steer(AtenMode):
    def __init__(self, signs: Signs) -> None:
        super().__init__()
        self._signs = signs

    def run(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if op_name(op) not in ("relu", "relu_") or not is_plain(args[0]):
            return op(*args, **kwargs)
        with unobserved():
            flips = self._flips(args[0].cpu().reshape(-1))
        result = op(*args, **kwargs)
        if flips is not None:
            with unobserved():
                at = torch.unravel_index(flips.to(result.device), result.shape)
                result.data[at] = (result[at] == 0).to(result.dtype) * torch.finfo().tiny
        return result

    def _flips(self, values: torch.Tensor) -> torch.Tensor | None:
        """Where the target decided otherwise, if it has a mask that differs only near zero."""
        ours, near = values > 0, values.square().mean().sqrt() * _NEAR_ZERO
        for theirs in self._signs.get(len(values), ()):
            if (theirs[:_GLANCE] != ours[:_GLANCE]).count_nonzero() <= 2:
                flips = (theirs != ours).nonzero()[:, 0]
                # An exact zero is no matter of rounding: its gradient is a convention to check.
                if ((values[flips].abs() <= near) & (values[flips] != 0)).all():
                    return flips if len(flips) else None
        return None
