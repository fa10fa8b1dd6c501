"""The whole catalogue, as entries, as cases and as constructor arguments."""

import functools

from torchparity.catalog.entry import Arguments, Entry
from torchparity.catalog.families import ENTRIES
from torchparity.core.case import Case

_BY_NAME = {entry.name: entry for entry in ENTRIES}


def entries() -> list[Entry]:
    """The entries whose class or function the installed torch has."""
    return [entry for entry in ENTRIES if entry.subject is not None]


def cases() -> list[Case]:
    """Every variant of every entry, in a stable order. Nothing is built until `build` is called.

    >>> case = next(case for case in cases() if case.group == "Linear")
    >>> module, args, kwargs = case.build()
    >>> case.id, module(*args, **kwargs).shape
    ('Linear/default', torch.Size([2, 3]))
    """
    return [
        Case(variant.id, functools.partial(_build, entry.name, index))
        for entry in entries()
        if not entry.uncallable
        for index, variant in enumerate(entry.variants)
    ]


def _build(name: str, index: int) -> tuple[object, ...]:
    # A name and an index, unlike an entry's lambdas, go to another process with plain pickle.
    return _BY_NAME[name].variants[index].build()


def constructor_arguments(cls: type) -> list[Arguments]:
    """Fresh `(args, kwargs)` for each distinct way to construct `cls`, the plainest first.

    >>> from torch import nn
    >>> constructor_arguments(nn.Linear)[0]
    ((), {'in_features': 5, 'out_features': 3, 'bias': True})
    """
    variants = [v for e in ENTRIES if e.subject is cls and not e.construct for v in e.variants]
    distinct = {tuple(variant.options.items()): variant for variant in variants}
    return [variant.arguments() for variant in distinct.values()]
