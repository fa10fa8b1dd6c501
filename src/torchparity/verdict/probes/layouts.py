"""Probes with the user's values, laid out otherwise in memory."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch

from torchparity.core.trial import Example
from torchparity.verdict.probes.probe import Accepts, Probe, derived, is_dense

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def _channels_last(x: torch.Tensor) -> torch.Tensor:
    return x.contiguous(memory_format=_CHANNELS_LAST[x.dim()]) if x.dim() in _CHANNELS_LAST else x


def _transposed(x: torch.Tensor) -> torch.Tensor:
    return x.mT.contiguous().mT if x.dim() > 1 else x


def _sliced(x: torch.Tensor) -> torch.Tensor:
    """Every other element of a wider tensor, from its second on."""
    return torch.stack([torch.zeros_like(x), x], -1).contiguous()[..., 1]


_LAYOUTS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "contiguous": torch.Tensor.contiguous,
    "channels-last": _channels_last,
    "transposed": _transposed,
    "sliced": _sliced,
}


def layout_probes(example: Example, accepts: Accepts) -> Iterator[Probe]:
    dense = [tensor for tensor in example.tensors().values() if is_dense(tensor)]
    seen = [_strides(example)]
    for name, layout in _LAYOUTS.items():
        for some in (dense, dense[:1]):
            candidate = derived(example, name, layout, some)
            if _strides(candidate) not in seen and accepts(candidate):
                seen.append(_strides(candidate))
                yield Probe(replace(candidate, loose=True), "layout")
                break


def _strides(example: Example) -> list[list[int]]:
    return [
        [stride for size, stride in zip(t.shape, t.stride(), strict=True) if size > 1]
        for t in example.tensors().values()
        if is_dense(t)
    ]
