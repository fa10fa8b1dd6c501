"""Does my PyTorch model behave the same over there, and if not, which op on which line is wrong?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchparity.contracts.audit import audit
    from torchparity.core.case import Case
    from torchparity.core.compare import compare
    from torchparity.core.errors import UsageError
    from torchparity.core.result import Culprit, Difference, Report, Result
    from torchparity.meta import MetaTensor, MetaTensorMode, register_rule
    from torchparity.profiling.profile import profile
    from torchparity.suites.suite import Suite
    from torchparity.suites.sweep import sweep
    from torchparity.trace import (
        register_leaf_module,
        register_leaf_module_impl,
        register_non_leaf_module,
        register_tracer_impl,
        symbolic_profile,
        symbolic_trace,
    )
    from torchparity.verdict.check import assert_parity, check

__all__ = [
    "Case",
    "Culprit",
    "Difference",
    "MetaTensor",
    "MetaTensorMode",
    "Report",
    "Result",
    "Suite",
    "UsageError",
    "assert_parity",
    "audit",
    "check",
    "compare",
    "profile",
    "register_leaf_module",
    "register_leaf_module_impl",
    "register_non_leaf_module",
    "register_rule",
    "register_tracer_impl",
    "sweep",
    "symbolic_profile",
    "symbolic_trace",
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
    "profile": "profiling.profile",
    **dict.fromkeys(["MetaTensor", "MetaTensorMode", "register_rule"], "meta"),
    **dict.fromkeys(["register_leaf_module", "register_leaf_module_impl"], "trace"),
    **dict.fromkeys(["register_non_leaf_module", "register_tracer_impl"], "trace"),
    **dict.fromkeys(["symbolic_profile", "symbolic_trace"], "trace"),
    **dict.fromkeys(["Culprit", "Difference", "Report", "Result"], "core.result"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'torchparity' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"torchparity.{_HOMES[name]}"), name)
    return globals()[name]
