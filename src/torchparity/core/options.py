"""What the user said about how particular targets should run. Imports no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Options:
    subject: str = ""
    """The model's name, or the id of a suite's case."""
    device: str = "cpu"
    precision: Any = None
    """The target's `Precision`."""
    seed: int = 0
    init: Any = None
    """The arguments of the Python model's constructor."""
    provider: str | None = None
    """ONNX Runtime's execution provider."""
    cpp_args: Any = None
    """The arguments of the constructor of a C++ port."""
    cpp_sources: tuple[str, ...] = ()
    cpp_includes: tuple[str, ...] = ()
    cpp_flags: tuple[str, ...] = ()
    rename: Mapping[str, str] = field(default_factory=dict)
    """From the Python model's names to those of a second implementation."""
    strict_init: bool = False
