"""The tables of entries, one file for each family."""

from torchparity.catalog.families import (
    activations,
    attention,
    containers,
    convolutions,
    functional,
    linear,
    losses,
    norms,
    optimizers,
    pooling,
    quantized,
    recurrent,
    reshaping,
    simulated,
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
    functional,
    optimizers,
    simulated,
    quantized,
)
ENTRIES = [entry for family in _FAMILIES for entry in family.ENTRIES]
