"""Padding, resizing and rearranging."""

import math
from typing import Any

from torchparity.catalog.entry import LAYOUT, SHAPES, Axes, Entry, Variant, randn
from torchparity.catalog.families.convolutions import DIMS
from torchparity.catalog.pairs import Rule
from torchparity.catalog.tensors import normal

_SPACE = {1: (5,), 2: (4, 5), 3: (3, 4, 5)}
_PADDING = {1: (3, 1), 2: (3, 1, 0, 2), 3: (3, 1, 0, 2, 1, 2)}
_PADS: dict[str, Axes] = {
    "CircularPad": {},
    "ConstantPad": {"value": (1.5,)},
    "ReflectionPad": {},
    "ReplicationPad": {},
    "ZeroPad": {},
}
_PATCHES: Axes = {
    "kernel_size": (2, (2, 3)),
    "dilation": (1, (2, 1)),
    "padding": (0, (1, 2)),
    "stride": (1, (1, 2)),
}
_MODE_DIMS = {"linear": 1, "trilinear": 3}
_RESIZE: Axes = {"size": (None, 7, 3), "scale_factor": (2.0, 1.7, None)}


def _one_size(size: int | None, scale_factor: float | None) -> bool:
    return (size is None) != (scale_factor is None)


_UPSAMPLE_RULES: list[Rule] = [
    _one_size,
    lambda mode, align_corners: not align_corners or mode.endswith(("linear", "cubic")),
    lambda size, recompute_scale_factor: not (size and recompute_scale_factor),
]


def resized(v: Variant) -> tuple[Any, ...]:
    return (normal(2, 2, *_SPACE[_MODE_DIMS.get(v.get("mode"), 2)]),)


def _columns(v: Variant) -> tuple[Any, ...]:
    kernel, dilation, padding, stride = (
        v[name] if isinstance(v[name], tuple) else (v[name],) * 2 for name in _PATCHES
    )
    sides = zip(v["output_size"], kernel, dilation, padding, stride, strict=True)
    count = math.prod((side + 2 * p - d * (k - 1) - 1) // s + 1 for side, k, d, p, s in sides)
    return (normal(*v.lead, 2 * math.prod(kernel), count),)


ENTRIES = [
    *(
        Entry(
            f"{name}{dims}d",
            {"padding": (2, _PADDING[dims]), **options},
            randn(2, *_SPACE[dims]),
            SHAPES,
        )
        for name, options in _PADS.items()
        for dims in DIMS
    ),
    Entry(
        "Upsample",
        {
            "mode": ("nearest", "nearest-exact", "area", "bilinear", "bicubic", *_MODE_DIMS),
            **_RESIZE,
            "align_corners": (None, True),
            "recompute_scale_factor": (None, True),
        },
        resized,
        LAYOUT,
        _UPSAMPLE_RULES,
        also=[{"scale_factor": 1.7}],
    ),
    Entry("UpsamplingNearest2d", _RESIZE, resized, LAYOUT, [_one_size]),
    Entry("UpsamplingBilinear2d", _RESIZE, resized, LAYOUT, [_one_size]),
    Entry("PixelShuffle", {"upscale_factor": (2,)}, randn(8, 2, 3), SHAPES),
    Entry("PixelUnshuffle", {"downscale_factor": (2,)}, randn(2, 4, 6), SHAPES),
    Entry("ChannelShuffle", {"groups": (2, 3)}, randn(6, 2, 3)),
    Entry("Flatten", {"start_dim": (1, 0), "end_dim": (-1, 2)}, randn(3, 4, 5)),
    Entry("Unflatten", {"dim": (1, -1), "unflattened_size": ((2, 3), (-1, 2))}, randn(6, 6)),
    Entry("Unfold", _PATCHES, randn(2, 4, 5), SHAPES),
    Entry("Fold", {"output_size": ((4, 5),), **_PATCHES}, _columns, SHAPES),
]
