"""Linear layers, embeddings and distances."""

from typing import Any

import torch

from torchparity.catalog.entry import BATCH, FLAG, LAYOUT, ON, SHAPES, Axes, Entry, Variant
from torchparity.catalog.tensors import ids, normal

LINEAR: Axes = {"in_features": (5,), "out_features": (3,), "bias": ON}
RANKS: Axes = {"batch": (*BATCH["batch"], "sequence"), **LAYOUT}
TABLE: Axes = {"num_embeddings": (5,), "embedding_dim": (4,)}
_LOOKUP: Axes = {
    **TABLE,
    "padding_idx": (None, 1),
    "max_norm": (None, 1.0),
    "norm_type": (2.0, 1.0),
    "scale_grad_by_freq": FLAG,
}


def features(v: Variant, *sizes: int) -> tuple[Any, ...]:
    lead = (2, 4) if v.get("batch") == "sequence" else v.lead
    return tuple(normal(*lead, size) for size in sizes or (5,))


def tokens(v: Variant) -> tuple[Any, ...]:
    return (ids(5, *v.lead, 6),)


def bags(v: Variant) -> tuple[Any, ...]:
    shape = (2, 4) if v.get("bags") == "rows" else (8,)
    weights = {"per_sample_weights": normal(*shape)} if v.get("weighted") else {}
    if v.get("bags") == "rows":
        return ids(5, *shape), weights
    starts = [0, 3, 3, 5] if v.get("bags") == "empty_bag" else [0, 3, 5]
    return ids(5, *shape), torch.tensor(starts + [8] * v.get("include_last_offset", False)), weights


ENTRIES = [
    Entry("Identity", {}, features),
    Entry("Linear", LINEAR, features, RANKS),
    Entry("LazyLinear", {"out_features": (3,), "bias": ON}, features, SHAPES),
    Entry(
        "Bilinear",
        {"in1_features": (5,), "in2_features": (4,), "out_features": (3,), "bias": ON},
        lambda v: features(v, 5, 4),
        RANKS,
    ),
    Entry(
        "Embedding",
        {**_LOOKUP, "sparse": FLAG},
        tokens,
        SHAPES,
        [
            lambda max_norm, norm_type: max_norm or norm_type == 2,
            lambda sparse, scale_grad_by_freq: not (sparse and scale_grad_by_freq),
        ],
    ),
    Entry(
        "EmbeddingBag",
        {**_LOOKUP, "mode": ("mean", "sum", "max"), "sparse": FLAG, "include_last_offset": FLAG},
        bags,
        {"bags": ("offsets", "rows", "empty_bag"), "weighted": FLAG, **LAYOUT},
        [
            lambda max_norm, norm_type: max_norm or norm_type == 2,
            lambda sparse, scale_grad_by_freq: not (sparse and scale_grad_by_freq),
            lambda mode, sparse, scale_grad_by_freq: (
                mode != "max" or not (sparse or scale_grad_by_freq)
            ),
            lambda mode, weighted: mode == "sum" or not weighted,
            lambda bags, include_last_offset: bags != "rows" or not include_last_offset,
        ],
        also=[{"padding_idx": 1}],
    ),
    Entry(
        "CosineSimilarity",
        {"dim": (1, 0, -1), "eps": (1e-8, 2.0)},
        lambda v: (normal(2, 3, 4), normal(2, 3, 4)),
    ),
    Entry(
        "PairwiseDistance",
        {"p": (2.0, 1.0, 3.0), "eps": (1e-6, 0.1), "keepdim": FLAG},
        lambda v: features(v, 5, 5),
        SHAPES,
    ),
]
