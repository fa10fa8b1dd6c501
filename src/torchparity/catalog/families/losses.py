"""Losses."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from torchparity.catalog.entry import FLAG, LAYOUT, ON, SHAPES, Axes, Entry, Made, Variant
from torchparity.catalog.tensors import ids, normal, positive, probabilities, signs

_CLASSES = 5
REDUCTION: Axes = {"reduction": ("mean", "sum", "none")}
_WEIGHT: Axes = {"weight": (None, Made("weight", lambda: positive(_CLASSES)))}
_IGNORE: Axes = {"ignore_index": (-100, 1)}
_RANKS: Axes = {"batch": ("batched", "unbatched", "spatial"), **LAYOUT}


def _rows(v: Variant) -> tuple[int, ...]:
    return (4,) if v.lead else ()


def each(*makers: Callable[..., torch.Tensor]) -> Callable[[Variant], tuple[Any, ...]]:
    """Arguments of one shape, each from its own distribution."""
    return lambda v: tuple(make(*_rows(v), _CLASSES) for make in makers)


def _classified(v: Variant) -> tuple[Any, ...]:
    space = (2, 3) if v.get("batch") == "spatial" else ()
    scores = normal(*_rows(v), _CLASSES, *space)
    if v.get("soft_labels"):
        return scores, torch.randn_like(scores).softmax(1 if v.lead else 0)
    return scores, ids(_CLASSES, *_rows(v), *space) if v.lead else torch.tensor(3)


def _divergence(v: Variant) -> tuple[Any, ...]:
    scores, target = each(normal, normal)(v)
    return scores.log_softmax(-1), target.log_softmax(-1) if v["log_target"] else target.softmax(-1)


def _label_lists(v: Variant) -> tuple[Any, ...]:
    labels = torch.tensor([[3, 0, -1, 1, 2], [4, -1, 0, 0, 0], [0, 1, 2, 4, -1], [2, 3, 1, -1, 0]])
    return normal(*_rows(v), _CLASSES), labels if v.lead else labels[0]


def _aligned(v: Variant) -> tuple[Any, ...]:
    log_probs = normal(7, *v.lead, _CLASSES).log_softmax(-1)
    labels = torch.tensor([[1, 2, 2], [3, 1, 2]])
    if not v.lead:
        return log_probs, labels[0], torch.tensor(7), torch.tensor(3)
    targets = labels.flatten()[:5] if v["concatenated"] else labels
    return log_probs, targets, torch.tensor([7, 6]), torch.tensor([3, 2])


def _gaussian(v: Variant) -> tuple[Any, ...]:
    variance = positive(*_rows(v), 1 if v["shared_variance"] else _CLASSES)
    return *each(normal, normal)(v), variance


def _cosine(v: Variant) -> tuple[Any, ...]:
    # A lone pair is a similar one, since a dissimilar one often costs nothing.
    return *each(normal, normal)(v), signs(*_rows(v)) if v.lead else torch.tensor(1)


def _projected(v: Variant) -> tuple[Any, ...]:
    return normal(*_rows(v), 8), ids(_CLASSES, *_rows(v)) if v.lead else torch.tensor(3)


def _float_signs(*shape: int) -> torch.Tensor:
    return signs(*shape).float()


def _counts(*shape: int) -> torch.Tensor:
    return ids(4, *shape).float()


def _loss(name: str, options: Axes, inputs: Any, call: Axes = SHAPES, **rest: Any) -> Entry:
    return Entry(name, {**REDUCTION, **options}, inputs, call, **rest)


_TRIPLET: Axes = {"margin": (1.0, 2.0), "swap": FLAG}
_MANHATTAN = Made("manhattan", lambda: nn.PairwiseDistance(p=1))

ENTRIES = [
    _loss("L1Loss", {}, each(normal, normal), LAYOUT),
    _loss("MSELoss", {}, each(normal, normal), LAYOUT),
    _loss("SmoothL1Loss", {"beta": (1.0, 0.4)}, each(normal, normal), LAYOUT),
    _loss("HuberLoss", {"delta": (1.0, 0.4)}, each(normal, normal), LAYOUT),
    _loss("BCELoss", _WEIGHT, each(probabilities, probabilities)),
    _loss(
        "BCEWithLogitsLoss",
        {**_WEIGHT, "pos_weight": (None, Made("pos_weight", lambda: positive(_CLASSES)))},
        each(normal, probabilities),
    ),
    _loss(
        "CrossEntropyLoss",
        {**_WEIGHT, **_IGNORE, "label_smoothing": (0.0, 0.2)},
        _classified,
        {"soft_labels": FLAG, **_RANKS},
        rules=[lambda soft_labels, ignore_index: not soft_labels or ignore_index < 0],
    ),
    _loss("NLLLoss", {**_WEIGHT, **_IGNORE}, _classified, _RANKS),
    _loss("NLLLoss2d", _WEIGHT, _classified, {"batch": ("spatial",)}),
    _loss(
        "LinearCrossEntropyLoss",
        {
            "in_features": (8,),
            "num_classes": (_CLASSES,),
            "bias": FLAG,
            **_WEIGHT,
            "ignore_index": (None, 1),
            "label_smoothing": (0.0, 0.2),
        },
        _projected,
    ),
    _loss(
        "KLDivLoss",
        {"reduction": ("batchmean", *REDUCTION["reduction"]), "log_target": FLAG},
        _divergence,
        LAYOUT,
    ),
    _loss(
        "PoissonNLLLoss",
        {"log_input": ON, "full": FLAG, "eps": (1e-8, 0.1)},
        each(positive, _counts),
        LAYOUT,
    ),
    _loss(
        "GaussianNLLLoss",
        {"full": FLAG, "eps": (1e-6, 0.8)},
        _gaussian,
        {"shared_variance": FLAG, **LAYOUT},
    ),
    _loss(
        "CTCLoss",
        {"blank": (0, 4), "zero_infinity": FLAG},
        _aligned,
        {"concatenated": FLAG, **SHAPES},
        rules=[
            lambda concatenated, batch: batch == "batched" or not concatenated,
            # The CPU kernel ignores the stride of concatenated targets, and can crash on the gaps.
            lambda concatenated, layout: layout == "contiguous" or not concatenated,
        ],
    ),
    _loss("HingeEmbeddingLoss", {"margin": (1.0, 0.4)}, each(normal, signs), LAYOUT),
    _loss("SoftMarginLoss", {}, each(normal, _float_signs), LAYOUT),
    _loss("MarginRankingLoss", {"margin": (0.0, 0.4)}, each(normal, normal, signs), LAYOUT),
    _loss("CosineEmbeddingLoss", {"margin": (0.0, -0.4)}, _cosine),
    _loss("MultiMarginLoss", {"p": (1, 2), "margin": (1.0, 2.0), **_WEIGHT}, _classified),
    _loss("MultiLabelMarginLoss", {}, _label_lists),
    _loss("MultiLabelSoftMarginLoss", _WEIGHT, each(normal, probabilities)),
    _loss(
        "TripletMarginLoss",
        {**_TRIPLET, "p": (2.0, 1.0), "eps": (1e-6, 0.1)},
        each(normal, normal, normal),
    ),
    _loss(
        "TripletMarginWithDistanceLoss",
        {**_TRIPLET, "distance_function": (None, _MANHATTAN)},
        each(normal, normal, normal),
    ),
    Entry(
        "AdaptiveLogSoftmaxWithLoss",
        {
            "in_features": (8,),
            "n_classes": (_CLASSES,),
            "cutoffs": ((2,), (1, 3)),
            "div_value": (2.0, 1.5),
            "head_bias": FLAG,
        },
        _projected,
        SHAPES,
    ),
]
