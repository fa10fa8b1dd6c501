"""The main functions of torch.nn.functional. Their weights are arguments of the call."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from torchparity.catalog.entry import FLAG, LAYOUT, ON, SHAPES, Axes, Entry, Variant, randn
from torchparity.catalog.families import activations, linear, losses, norms, pooling, reshaping
from torchparity.catalog.families.convolutions import DIMS, OBLONG, UNEVEN, image
from torchparity.catalog.tensors import CHANNELS, ids, normal, positive

_MODULES = {
    entry.name: entry
    for family in (activations, linear, losses, pooling, reshaping)
    for entry in family.ENTRIES
}
# Functions whose keywords are the options of a module. Tensor options are left out, since a
# function would hold them where `.to()` cannot reach.
_TWINS = {
    "relu": "ReLU",
    "relu6": "ReLU6",
    "leaky_relu": "LeakyReLU",
    "elu": "ELU",
    "gelu": "GELU",
    "silu": "SiLU",
    "mish": "Mish",
    "glu": "GLU",
    "hardswish": "Hardswish",
    "hardtanh": "Hardtanh",
    "softplus": "Softplus",
    "logsigmoid": "LogSigmoid",
    "softmax": "Softmax",
    "log_softmax": "LogSoftmax",
    "max_pool1d": "MaxPool1d",
    "max_pool2d": "MaxPool2d",
    "avg_pool1d": "AvgPool1d",
    "avg_pool2d": "AvgPool2d",
    "adaptive_avg_pool2d": "AdaptiveAvgPool2d",
    "pixel_shuffle": "PixelShuffle",
    "unfold": "Unfold",
    "fold": "Fold",
    "cosine_similarity": "CosineSimilarity",
    "l1_loss": "L1Loss",
    "mse_loss": "MSELoss",
    "smooth_l1_loss": "SmoothL1Loss",
    "kl_div": "KLDivLoss",
    "nll_loss": "NLLLoss",
    "cross_entropy": "CrossEntropyLoss",
    "binary_cross_entropy": "BCELoss",
    "binary_cross_entropy_with_logits": "BCEWithLogitsLoss",
}
_BIASED: Axes = {"bias": ON, **SHAPES}
_AFFINE: Axes = {"affine": ON, **LAYOUT}
_SPACE = {2: (4, 5), 3: (3, 4, 5)}


def _twin(name: str, module: Entry) -> Entry:
    options = {key: values for key, values in module.options.items() if not key.endswith("weight")}
    return replace(module, name=f"F.{name}", options=options)


def _bias(v: Variant, size: int) -> torch.Tensor | None:
    return normal(size) if v["bias"] else None


def _affine(v: Variant, size: int) -> dict[str, Any]:
    return {"weight": positive(size), "bias": normal(size)} if v["affine"] else {}


def _convolutions(dims: int) -> Iterator[Entry]:
    kernel = OBLONG[dims] if dims > 1 else (OBLONG[dims],)
    options: Axes = {
        "stride": (1, UNEVEN[dims]),
        "padding": (0, UNEVEN[dims]),
        "dilation": (1, UNEVEN[dims]),
        "groups": (1, 2),
    }

    def inputs(v: Variant) -> tuple[Any, ...]:
        return *image(dims)(v), normal(4, CHANNELS // v["groups"], *kernel), _bias(v, 4)

    yield Entry(
        f"F.conv{dims}d",
        {**options, "padding": (*options["padding"], "same")},
        inputs,
        _BIASED,
        [lambda padding, stride: padding != "same" or stride == 1],
    )
    yield Entry(f"F.conv_transpose{dims}d", options, inputs, _BIASED)


def _attention(v: Variant) -> tuple[Any, ...]:
    heads, keys = 2 if v["enable_gqa"] else 4, 3 if v["square"] else 5
    key, value = normal(*v.lead, heads, keys, 8), normal(*v.lead, heads, keys, v["value_width"])
    scores = normal(3, keys)
    seen = (scores > 0).index_fill(1, torch.tensor(0), True)
    mask = {"unmasked": None, "bool_mask": seen, "float_mask": scores}[v["mask"]]
    return normal(*v.lead, 4, 3, 8), key, value, mask


def _batch_norm(v: Variant) -> tuple[Any, ...]:
    # Running statistics take no gradient, so they cannot be arguments; the modules cover them.
    return *norms.shifted(2)(v), None, None, _affine(v, CHANNELS)


def _grid(v: Variant) -> tuple[Any, ...]:
    dims = v["dims"]
    # Some points fall outside the image, where the padding mode decides.
    return normal(2, 2, *_SPACE[dims]), torch.empty(2, *[3] * dims, dims).uniform_(-1.4, 1.4)


ENTRIES = [
    *(_twin(name, _MODULES[module]) for name, module in _TWINS.items()),
    *(entry for dims in DIMS for entry in _convolutions(dims)),
    Entry(
        "F.linear",
        {},
        lambda v: (*linear.features(v), normal(3, 5), _bias(v, 3)),
        {"bias": ON, **linear.RANKS},
    ),
    Entry(
        "F.embedding",
        {"padding_idx": (None, 1), "scale_grad_by_freq": FLAG},
        lambda v: (*linear.tokens(v), normal(5, 4)),
        SHAPES,
    ),
    Entry("F.one_hot", {"num_classes": (5, -1)}, lambda v: (ids(5, *v.lead, 6),), SHAPES),
    Entry("F.dropout", {"p": (0.5, 0.2), "training": ON}, activations.wide),
    Entry(
        "F.gumbel_softmax", {"tau": (1.0, 0.5), "hard": FLAG, "dim": (-1, 1)}, randn(CHANNELS, 6)
    ),
    Entry("F.normalize", {"p": (2.0, 1.0), "dim": (1, -1), "eps": (1e-12, 2.0)}, randn(3, 4)),
    Entry("F.pdist", {"p": (2.0, 1.0, 3.0)}, lambda v: (normal(4, 3),)),
    Entry("F.batch_norm", {"training": (True,), **norms.EPS}, _batch_norm, _AFFINE),
    Entry("F.instance_norm", norms.EPS, _batch_norm, _AFFINE),
    Entry(
        "F.group_norm",
        {"num_groups": (2, 1), **norms.EPS},
        lambda v: (*norms.shifted(2)(v), _affine(v, CHANNELS)),
        _AFFINE,
    ),
    Entry(
        "F.layer_norm",
        {"normalized_shape": ((5,),), **norms.EPS},
        lambda v: (*norms.shifted(1)(v), _affine(v, 5)),
        _AFFINE,
    ),
    Entry(
        "F.rms_norm",
        {"normalized_shape": ((5,),), "eps": (None, 0.1)},
        lambda v: (*norms.shifted(1)(v), {"weight": positive(5) if v["affine"] else None}),
        _AFFINE,
    ),
    Entry(
        "F.scaled_dot_product_attention",
        {"is_causal": FLAG, "scale": (None, 0.7), "enable_gqa": FLAG, "dropout_p": (0.0, 0.2)},
        _attention,
        {
            "mask": ("unmasked", "bool_mask", "float_mask"),
            "square": FLAG,
            "value_width": (8, 4),
            **SHAPES,
        },
        [lambda is_causal, mask: not is_causal or mask == "unmasked"],
    ),
    Entry(
        "F.pad",
        {
            "pad": ((3, 1, 0, 2), (1, 2, -1, 0), (-1, -1, 2, 2)),
            "mode": ("constant", "reflect", "replicate", "circular"),
            "value": (None, 1.5),
        },
        randn(2, 4, 5),
        SHAPES,
        [lambda mode, value: mode == "constant" or value is None],
    ),
    replace(
        _MODULES["Upsample"],
        name="F.interpolate",
        options={**_MODULES["Upsample"].options, "antialias": FLAG},
        rules=[
            *_MODULES["Upsample"].rules,
            lambda mode, antialias: not antialias or mode.startswith("bi"),
        ],
    ),
    Entry(
        "F.grid_sample",
        {
            "mode": ("bilinear", "nearest", "bicubic"),
            "padding_mode": ("zeros", "border", "reflection"),
            "align_corners": FLAG,
        },
        _grid,
        {"dims": (2, 3), **LAYOUT},
        [lambda mode, dims: mode != "bicubic" or dims == 2],
    ),
    Entry(
        "F.affine_grid",
        {"size": ((2, 1, 4, 5), (2, 1, 3, 4, 5)), "align_corners": FLAG},
        lambda v: (normal(2, len(v["size"]) - 2, len(v["size"]) - 1),),
    ),
]
