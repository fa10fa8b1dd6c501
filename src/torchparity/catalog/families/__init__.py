"""The tables of entries, one file for each family."""

from torchparity.catalog.families import (
    activations,
    attention,
    containers,
    convolutions,
    linear,
    losses,
    norms,
    pooling,
    recurrent,
    reshaping,
)

_FAMILIES = (
    linear,
    activations,
    convolutions,
    pooling,
    norms,
    reshaping,
    recurrent,
    attention,
    losses,
    containers,
)
ENTRIES = [entry for family in _FAMILIES for entry in family.ENTRIES]
