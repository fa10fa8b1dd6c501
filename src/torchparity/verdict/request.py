"""Everything that a check was asked to do. Imports no torch, so that it can be sent to a worker."""

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from torchparity.core.case import Case
from torchparity.core.errors import UsageError
from torchparity.core.options import Options
from torchparity.core.result import Result

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
Progress = Callable[[str, str, Result | None], None]
"""Told the target, its stage, and its result so far. The last stage is `done`."""


@dataclass(frozen=True)
class Request:
    model: Any
    args: Any = None
    kwargs: Mapping[str, Any] | None = None
    inputs: Sequence[Any] = ()
    shape: str | Sequence[str] = ()
    init: Mapping[str, Any] | Sequence[Any] | None = None
    weights: str | os.PathLike[str] | None = None
    train: bool | None = None
    eval: bool = False
    no_grad: bool = False
    rtol: float | None = None
    atol: float | None = None
    ignore: str | Sequence[str] = ()
    seed: int = 0
    timeout: float | None = None
    search_time: float = 300
    verbose: bool = False
    reference: str = "cpu"
    stress: bool = False
    dynamic: str | Sequence[str] | Mapping[str | int, int | Sequence[int]] = ()
    repro: str | os.PathLike[str] | None = None
    layers: bool = False
    provider: str | None = None
    cpp_args: Any = None
    cpp_sources: Paths = ()
    cpp_includes: Paths = ()
    cpp_flags: str | Sequence[str] = ()
    rename: Mapping[str, str] = field(default_factory=dict)
    strict_init: bool = False

    @staticmethod
    def among(values: Mapping[str, Any]) -> "Request":
        """From those of `values` that are named like its fields and are not `None`."""
        given = {f.name: values[f.name] for f in fields(Request) if values.get(f.name) is not None}
        return Request(given.pop("model", None), **given)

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
        model = self.model.id if isinstance(self.model, Case) else self.model
        return model if isinstance(model, str) else getattr(model, "__name__", type(model).__name__)

    @property
    def options(self) -> Options:
        flags = shlex.split(self.cpp_flags) if isinstance(self.cpp_flags, str) else self.cpp_flags
        return Options(
            subject=self.subject,
            seed=self.seed,
            init=self.init,
            provider=self.provider,
            cpp_args=self.cpp_args,
            cpp_sources=_paths(self.cpp_sources),
            cpp_includes=_paths(self.cpp_includes),
            cpp_flags=tuple(flags),
            rename=self.rename,
            strict_init=self.strict_init,
        )


def _paths(paths: Paths) -> tuple[str, ...]:
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    return tuple(os.fspath(path) for path in listed)
