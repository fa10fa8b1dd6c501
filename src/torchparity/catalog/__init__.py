"""How to build and call each public module of torch, its main functions and its optimisers."""

from torchparity.catalog.entry import Entry, Made, Variant
from torchparity.catalog.listing import cases, constructor_arguments, entries
from torchparity.catalog.names import public_classes

__all__ = [
    "Entry",
    "Made",
    "Variant",
    "cases",
    "constructor_arguments",
    "entries",
    "public_classes",
]
