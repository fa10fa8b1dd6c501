"""One case of a suite."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Case:
    """`build` returns `(model, args)` or `(model, args, kwargs)`, and is called after seeding.

    The id is `Group/variant` or just a name. A parity table can hold one row for a whole group.
    """

    id: str
    build: Callable[[], Any]

    @property
    def group(self) -> str:
        return self.id.partition("/")[0]
