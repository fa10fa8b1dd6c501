"""Does my PyTorch model behave the same over there, and if not, which op on which line is wrong?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchparity.contracts.audit import audit
    from torchparity.core.case import Case
    from torchparity.core.compare import compare
    from torchparity.core.errors import UsageError
    from torchparity.core.result import Culprit, Difference, Report, Result
    from torchparity.suites.suite import Suite
    from torchparity.suites.sweep import sweep
    from torchparity.verdict.check import assert_parity, check

__all__ = [
    "Case",
    "Culprit",
    "Difference",
    "Report",
    "Result",
    "Suite",
    "UsageError",
    "assert_parity",
    "audit",
    "check",
    "compare",
    "sweep",
]

# Loaded on first use, so that `torchparity --help` does not pay for importing torch.
_HOMES = {
    "audit": "contracts.audit",
    "sweep": "suites.sweep",
    "Suite": "suites.suite",
    "Case": "core.case",
    "assert_parity": "verdict.check",
    "check": "verdict.check",
    "compare": "core.compare",
    "UsageError": "core.errors",
    **dict.fromkeys(["Culprit", "Difference", "Report", "Result"], "core.result"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'torchparity' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"torchparity.{_HOMES[name]}"), name)
    return globals()[name]
