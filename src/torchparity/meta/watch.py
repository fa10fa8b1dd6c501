"""Who sees the ops: the dispatch mode, and the listeners that count them."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torchparity._torch.dispatch import AtenMode
from torchparity._torch.meta_ops import only_mode
from torchparity.meta.real import Undo

Listener = Callable[[Any, Any], None]
"""Told the plan and the results of each op in its own thread."""

LISTENERS: list[tuple[int, Listener]] = []


class DataFree(AtenMode):
    """Sends ops without a data-free operand, such as factories, to the engine as well."""

    def __init__(self, undo: Undo | None) -> None:
        super().__init__()
        self.undo = undo
        """None while we take an op apart outside the user's mode."""


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    entry = threading.get_ident(), listener
    LISTENERS.append(entry)
    try:
        yield
    finally:
        LISTENERS.remove(entry)


@contextmanager
def inside_op(undo: Undo | None = None, heard: bool = False) -> Iterator[None]:
    """A block whose ops are parts of another. New tensors are data-free, and no mode sees them."""
    muted = [] if heard else [entry for entry in LISTENERS if entry[0] == threading.get_ident()]
    for entry in muted:
        LISTENERS.remove(entry)
    try:
        with only_mode(DataFree(undo)):
            yield
    finally:
        LISTENERS.extend(muted)
