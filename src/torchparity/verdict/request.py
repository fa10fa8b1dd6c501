"""Everything that a check was asked to do. Imports no torch, so that it can be sent to a worker."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torchparity.core.errors import UsageError
from torchparity.core.result import Result

Progress = Callable[[str, str, Result | None], None]
"""Told the target, its stage, and its result so far. The last stage is `done`."""


@dataclass(frozen=True)
class Request:
    model: Any
    args: Any
    kwargs: Mapping[str, Any] | None
    inputs: Sequence[Any]
    shape: str | Sequence[str]
    init: Mapping[str, Any] | Sequence[Any] | None
    weights: str | os.PathLike[str] | None
    train: bool | None
    eval: bool
    no_grad: bool
    rtol: float | None
    atol: float | None
    ignore: tuple[str, ...]
    seed: int
    timeout: float | None
    search_time: float
    verbose: bool

    def __post_init__(self) -> None:
        if self.train and self.eval:
            raise UsageError("choose train or eval, not both")
        if not 0 <= self.seed < 2**32:
            raise UsageError(f"the seed must be from 0 to {2**32 - 1}, not {self.seed}")
        for name, seconds in (("timeout", self.timeout), ("search time", self.search_time)):
            if seconds is not None and not 0 < seconds < 1e8:
                raise UsageError(f"the {name} must be a positive number of seconds, not {seconds}")

    @property
    def subject(self) -> str:
        model = self.model
        return model if isinstance(model, str) else getattr(model, "__name__", type(model).__name__)
