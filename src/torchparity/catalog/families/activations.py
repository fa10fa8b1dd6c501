"""Activations and dropout."""

from typing import Any

from torchparity.catalog.entry import FLAG, LAYOUT, PHASE, SHAPES, Axes, Entry, Variant, randn
from torchparity.catalog.tensors import CHANNELS, normal

# Wide enough to reach every piece of ReLU6 and Hardswish.
wide = randn(CHANNELS, 6, scale=4)

_INPLACE: Axes = {"inplace": FLAG}
_ACTIVATIONS: dict[str, Axes] = {
    "CELU": {"alpha": (1.0, 0.5), **_INPLACE},
    "ELU": {"alpha": (1.0, 0.5), **_INPLACE},
    "GELU": {"approximate": ("none", "tanh")},
    "GLU": {"dim": (-1, 1)},
    "Hardshrink": {"lambd": (0.5, 2.0)},
    "Hardsigmoid": _INPLACE,
    "Hardswish": _INPLACE,
    "Hardtanh": {"min_val": (-1.0, -2.5), "max_val": (1.0, 0.5), **_INPLACE},
    "LeakyReLU": {"negative_slope": (0.01, 0.3), **_INPLACE},
    "LogSigmoid": {},
    "LogSoftmax": {"dim": (-1, 0, 1)},
    "Mish": _INPLACE,
    "PReLU": {"num_parameters": (1, CHANNELS), "init": (0.25, -0.5)},
    "ReLU": _INPLACE,
    "ReLU6": _INPLACE,
    "SELU": _INPLACE,
    "SiLU": _INPLACE,
    "Sigmoid": {},
    "Softmax": {"dim": (-1, 0, 1)},
    "Softmin": {"dim": (-1, 0, 1)},
    "Softplus": {"beta": (1.0, 2.0), "threshold": (20.0, 1.0)},
    "Softshrink": {"lambd": (0.5, 2.0)},
    "Softsign": {},
    "Tanh": {},
    "Tanhshrink": {},
    "Threshold": {"threshold": (0.5, -1.0), "value": (2.0,), **_INPLACE},
}
_DROPOUT: Axes = {"p": (0.5, 0.2), **_INPLACE}
_DROPOUT_SHAPES = {
    "Dropout": (CHANNELS, 6),
    "Dropout1d": (CHANNELS, 6),
    "Dropout2d": (CHANNELS, 2, 3),
    "Dropout3d": (CHANNELS, 2, 3, 2),
    "AlphaDropout": (CHANNELS, 6),
    "FeatureAlphaDropout": (CHANNELS, 2, 3),
}

# A prime length fills whole vector registers and leaves a remainder, which has code of its own.
_SIZES = {"small": (2, CHANNELS, 6), "long": (131,)}


def _sized(v: Variant) -> tuple[Any, ...]:
    return (normal(*_SIZES[v["length"]]) * 4,)


def _activation(name: str, options: Axes) -> Entry:
    if "dim" in options or "num_parameters" in options:
        implicit = [{"dim": None}] if "Softm" in name else []  # deprecated, and still the default
        return Entry(name, options, wide, also=implicit)
    return Entry(name, options, _sized, {"length": tuple(_SIZES), **LAYOUT})


ENTRIES = [
    *(_activation(name, options) for name, options in _ACTIVATIONS.items()),
    Entry("Softmax2d", {}, randn(CHANNELS, 2, 3), SHAPES),
    Entry(
        "RReLU",
        {"lower": (0.125, 0.25), "upper": (1 / 3, 0.75), **_INPLACE},
        wide,
        {**PHASE, **LAYOUT},
    ),
    *(
        Entry(name, _DROPOUT, randn(*shape), {**PHASE, **LAYOUT})
        for name, shape in _DROPOUT_SHAPES.items()
    ),
]
