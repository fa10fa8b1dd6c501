"""Normalisation."""

from collections.abc import Callable, Iterator
from typing import Any

from torchparity.catalog.entry import FLAG, LAYOUT, ON, PHASE, SHAPES, Axes, Entry, Variant
from torchparity.catalog.families.convolutions import DIMS, image_shapes
from torchparity.catalog.tensors import CHANNELS, normal

_SPACE = {1: (5,), 2: (3, 5), 3: (2, 3, 5)}
EPS: Axes = {"eps": (1e-5, 0.1)}
_FEATURES: Axes = {"num_features": (CHANNELS,)}
_BATCH_NORM: Axes = {
    **EPS,
    "momentum": (0.1, 0.7, None),
    "affine": ON,
    "track_running_stats": ON,
    "bias": ON,
}
_INSTANCE_NORM: Axes = {
    **_BATCH_NORM,
    "momentum": (0.1, 0.7),
    "affine": FLAG,
    "track_running_stats": FLAG,
}
_LAZY: Axes = {**EPS, "affine": ON, "track_running_stats": ON}
_RESPONSE: Axes = {"size": (3, 2), "alpha": (0.5, 2.0), "beta": (0.75, 0.5), "k": (1.0, 2.0)}


def shifted(dims: int) -> Callable[[Variant], tuple[Any, ...]]:
    """Inputs that are not normalised already."""

    def inputs(v: Variant) -> tuple[Any, ...]:
        shape = (6, CHANNELS) if v.get("flat") else (*v.lead, CHANNELS, *_SPACE[dims])
        return (normal(*shape) * 2 + 0.5,)

    return inputs


def _bias_rule(affine: bool, bias: bool) -> bool:
    return affine or bias


def _entries(dims: int) -> Iterator[Entry]:
    inputs = shifted(dims)
    flat: Axes = {"flat": FLAG} if dims == 1 else {}
    yield Entry(
        f"BatchNorm{dims}d",
        {**_FEATURES, **_BATCH_NORM},
        inputs,
        {**PHASE, **flat, "layout": image_shapes(dims)["layout"]},
        [_bias_rule],
        recent=["bias"],
    )
    yield Entry(
        f"InstanceNorm{dims}d",
        {**_FEATURES, **_INSTANCE_NORM},
        inputs,
        {**PHASE, **SHAPES},
        [_bias_rule],
        recent=["bias"],
    )
    yield Entry(f"LazyBatchNorm{dims}d", _LAZY, inputs, PHASE)
    yield Entry(f"LazyInstanceNorm{dims}d", _LAZY, inputs, PHASE)


ENTRIES = [
    *(entry for dims in DIMS for entry in _entries(dims)),
    Entry("SyncBatchNorm", {**_FEATURES, **_LAZY}, shifted(2), {**PHASE, **LAYOUT}),
    Entry(
        "GroupNorm",
        {
            "num_groups": (2, 1, CHANNELS),
            "num_channels": (CHANNELS,),
            **EPS,
            "affine": ON,
            "bias": ON,
        },
        shifted(2),
        {"layout": image_shapes(2)["layout"]},
        [_bias_rule],
        recent=["bias"],
    ),
    Entry(
        "LayerNorm",
        {"normalized_shape": (5, (CHANNELS, 5)), **EPS, "elementwise_affine": ON, "bias": ON},
        shifted(1),
        SHAPES,
    ),
    Entry(
        "RMSNorm",
        {"normalized_shape": (5, (CHANNELS, 5)), "eps": (None, 0.1), "elementwise_affine": ON},
        shifted(1),
        SHAPES,
    ),
    Entry("LocalResponseNorm", _RESPONSE, shifted(2)),
    Entry("CrossMapLRN2d", _RESPONSE, shifted(2), also=[{"k": 1.5}]),
]
