"""A probe: an awkward example, and how to take what it shows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import torch

from torchparity.core.trial import Example

_UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)

Accepts = Callable[[Example], bool]
"""Whether eager runs on an example."""


@dataclass(frozen=True)
class Probe:
    example: Example
    family: Literal["values", "layout", "sizes", "mode"]
    gradients: bool = True
    extreme: bool = False
    """Whether its values are far from the sizes of the user's."""

    @property
    def saturates(self) -> bool:
        return self.extreme and self.name not in ("tiny", "all zeros")

    @property
    def name(self) -> str:
        return self.example.probe


def is_dense(tensor: torch.Tensor) -> bool:
    """An ordinary tensor, each of whose elements can have a value of its own."""
    plain = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
    # These have hardly any kernels.
    odd = tensor.dtype in _UNSIGNED or (tensor.is_floating_point() and tensor.itemsize == 1)
    return plain and not odd and tensor.numel() > 0 and 0 not in tensor.stride()


def holding(like: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """`values` with the strides and the dtype of `like`."""
    twin = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype)
    return twin.copy_(values.view(like.shape) if not like.dim() else values)


def derived(
    example: Example,
    probe: str,
    change: Callable[[torch.Tensor], torch.Tensor],
    tensors: Iterable[torch.Tensor],
) -> Example:
    """With `change` made to these tensors. One that is passed twice is still one tensor."""
    changed = {key: change(tensor) for key, tensor in {id(t): t for t in tensors}.items()}
    swapped = example.swapped(lambda _, tensor: changed.get(id(tensor), tensor))
    return Example(probe, swapped.args, swapped.kwargs)
