"""Convolutions, plain, transposed and lazy."""

from collections.abc import Callable, Iterator
from typing import Any

from torchparity.catalog.entry import BATCH, ON, SHAPES, Axes, Entry, Variant, randn
from torchparity.catalog.pairs import Rule
from torchparity.catalog.tensors import CHANNELS, SPACE

DIMS = (1, 2, 3)
UNEVEN: dict[int, Any] = {1: 2, 2: (2, 1), 3: (1, 2, 1)}
"""A stride, padding or dilation that differs between axes."""
OBLONG: dict[int, Any] = {1: 5, 2: (3, 5), 3: (1, 3, 5)}
_EVEN = {1: 2, 2: (2, 3), 3: (2, 3, 2)}


def image(dims: int) -> Callable[[Variant], tuple[Any, ...]]:
    return randn(CHANNELS, *SPACE[dims])


def image_shapes(dims: int) -> Axes:
    if dims == 1:
        return SHAPES
    return {**BATCH, "layout": ("contiguous", "noncontiguous", "channels_last")}


def image_rule(batch: str, layout: str) -> bool:
    return batch == "batched" or layout != "channels_last"


def small_convolution(dims: int) -> Axes:
    """Fewer options, for the classes that only put something around a convolution."""
    return {
        "in_channels": (CHANNELS,),
        "out_channels": (4,),
        "kernel_size": (OBLONG[dims],),
        "stride": (1, UNEVEN[dims]),
        "padding": (0, 1),
        "bias": ON,
    }


def _convolution(dims: int) -> Axes:
    return {
        "in_channels": (CHANNELS,),
        "out_channels": (8,),
        "padding": (0, UNEVEN[dims], "same", "valid"),
        "padding_mode": ("zeros", "reflect", "replicate", "circular"),
        "kernel_size": (3, OBLONG[dims], _EVEN[dims], 1),
        "stride": (1, UNEVEN[dims]),
        "dilation": (1, UNEVEN[dims]),
        "groups": (1, 2, CHANNELS),
        "bias": ON,
    }


def _transposed(dims: int) -> Axes:
    return {
        "in_channels": (CHANNELS,),
        "out_channels": (4,),
        "kernel_size": (3, OBLONG[dims], _EVEN[dims]),
        "stride": (1, 2, *[UNEVEN[dims]] * (dims > 1)),
        "padding": (0, UNEVEN[dims]),
        "output_padding": (0, 1),
        "dilation": (1, UNEVEN[dims]),
        "groups": (1, 2, CHANNELS),
        "bias": ON,
    }


_RULES: list[Rule] = [
    image_rule,
    lambda padding, stride: padding != "same" or stride == 1,
]
_TRANSPOSED_RULES: list[Rule] = [
    image_rule,
    lambda output_padding, stride: not output_padding or stride == 2,
]


def _entries(dims: int) -> Iterator[Entry]:
    inputs, shapes = image(dims), image_shapes(dims)
    # Padding the wrong axes shows only when three options meet, which pairs do not promise.
    triples = [
        {"padding": "same", "padding_mode": mode, "kernel_size": OBLONG[dims]}
        for mode in ("reflect", "replicate", "circular")
    ]
    yield Entry(f"Conv{dims}d", _convolution(dims), inputs, shapes, _RULES, also=triples)
    yield Entry(f"ConvTranspose{dims}d", _transposed(dims), inputs, shapes, _TRANSPOSED_RULES)
    lazy = {**small_convolution(dims), "groups": (1, 2)}
    del lazy["in_channels"]
    yield Entry(f"LazyConv{dims}d", lazy, inputs, BATCH)
    yield Entry(f"LazyConvTranspose{dims}d", lazy, inputs, BATCH)


ENTRIES = [entry for dims in DIMS for entry in _entries(dims)]
