"""Pooling and unpooling."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn import functional as F

from torchparity.catalog.entry import FLAG, ON, SHAPES, Axes, Entry, Made, Variant
from torchparity.catalog.families.convolutions import DIMS, UNEVEN, image, image_rule, image_shapes
from torchparity.catalog.tensors import CHANNELS, SPACE, normal, positive

_KERNELS: dict[int, Any] = {1: (2, 3), 2: (2, (3, 2)), 3: (2, (2, 3, 2))}
# Sizes that divide the input's and sizes that do not take different kernels.
_OUTPUTS: dict[int, Any] = {1: (3, 1, 4), 2: (3, 1, (None, 4)), 3: (3, 1, (None, 2, 4))}


def _window(dims: int) -> Axes:
    return {"kernel_size": _KERNELS[dims], "stride": (None, 1 if dims == 1 else UNEVEN[dims])}


def _unpool(dims: int) -> Entry:
    def inputs(v: Variant) -> tuple[Any, ...]:
        # Unless it is told the size, the module infers one that the windows tile.
        space = SPACE[dims] if v["sized"] else (6,) * dims
        channels = 1 if v.lead and dims == 1 else 2
        pool = getattr(F, f"max_pool{dims}d")
        pooled = pool(normal(*v.lead, channels, *space), **v.options)
        # The winner among repeated indices is unspecified, so none repeats, even if shuffled.
        indices = torch.randperm(math.prod(space))[: pooled.numel()].view_as(pooled)
        size = (*v.lead, channels, *space) if v["sized"] == "whole_size" else space
        return pooled, indices, {"output_size": size} if v["sized"] else {}

    return Entry(
        f"MaxUnpool{dims}d",
        {"kernel_size": _KERNELS[dims], "stride": (None, 3), "padding": (0, 1)},
        inputs,
        {"sized": ON, **SHAPES},
        [lambda sized, stride: sized or not stride, lambda stride, padding: stride or not padding],
        also=[{"sized": "whole_size", "stride": 3, "padding": 1}],
    )


def _fractional(dims: int) -> Entry:
    samples = Made("fixed_samples", lambda: torch.rand(2, CHANNELS, dims))
    return Entry(
        f"FractionalMaxPool{dims}d",
        {
            "kernel_size": _KERNELS[dims],
            "output_size": (3, None),
            "output_ratio": (None, 0.5),
            "return_indices": FLAG,
            "_random_samples": (None, samples),
        },
        image(dims),
        SHAPES,
        [
            lambda output_size, output_ratio: (output_size is None) != (output_ratio is None),
            lambda batch, _random_samples: batch == "batched" or not _random_samples,
        ],
    )


def _entries(dims: int) -> Iterator[Entry]:
    window: Axes = {**_window(dims), "ceil_mode": FLAG}
    divisor: Axes = {"divisor_override": (None, 3)} if dims > 1 else {}
    tables: dict[str, Axes] = {
        "MaxPool": {
            **window,
            "padding": (0, 1),
            "dilation": (1, UNEVEN[dims]),
            "return_indices": FLAG,
        },
        "AvgPool": {**window, "padding": (0, 1), "count_include_pad": ON, **divisor},
        "AdaptiveMaxPool": {"output_size": _OUTPUTS[dims], "return_indices": FLAG},
        "AdaptiveAvgPool": {"output_size": _OUTPUTS[dims]},
    }
    for name, options in tables.items():
        yield Entry(f"{name}{dims}d", options, image(dims), image_shapes(dims), [image_rule])
    yield Entry(
        f"LPPool{dims}d",
        {"norm_type": (2.0, 1.5), **window},
        lambda v: (positive(*v.lead, 2, *SPACE[dims]),),
        SHAPES,
    )
    yield _unpool(dims)
    if dims > 1:
        yield _fractional(dims)


ENTRIES = [entry for dims in DIMS for entry in _entries(dims)]
