"""Does my PyTorch model behave the same over there, and if not, which op on which line is wrong?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchparity.conformance import assert_conforms as assert_conforms
    from torchparity.contracts.audit import audit as audit
    from torchparity.core.case import Case as Case
    from torchparity.core.compare import compare as compare
    from torchparity.core.errors import Refused as Refused
    from torchparity.core.errors import Uncheckable as Uncheckable
    from torchparity.core.errors import UsageError as UsageError
    from torchparity.core.observe import Runner as Runner
    from torchparity.core.result import Culprit as Culprit
    from torchparity.core.result import Difference as Difference
    from torchparity.core.result import Report as Report
    from torchparity.core.result import Result as Result
    from torchparity.core.target import Way as Way
    from torchparity.meta import MetaTensor as MetaTensor
    from torchparity.meta import MetaTensorMode as MetaTensorMode
    from torchparity.meta import register_rule as register_rule
    from torchparity.profiling.profile import profile as profile
    from torchparity.suites.suite import Suite as Suite
    from torchparity.suites.sweep import sweep as sweep
    from torchparity.targets.graphs import flat_runner as flat_runner
    from torchparity.targets.names import WayEntry as WayEntry
    from torchparity.targets.names import register_way as register_way
    from torchparity.trace import register_leaf_module as register_leaf_module
    from torchparity.trace import register_leaf_module_impl as register_leaf_module_impl
    from torchparity.trace import register_non_leaf_module as register_non_leaf_module
    from torchparity.trace import register_tracer_impl as register_tracer_impl
    from torchparity.trace import symbolic_profile as symbolic_profile
    from torchparity.trace import symbolic_trace as symbolic_trace
    from torchparity.verdict.check import assert_parity as assert_parity
    from torchparity.verdict.check import check as check

# Loaded on first use, so that `torchparity --help` does not pay for importing torch.
_EXPORTS = {
    "conformance": "assert_conforms",
    "contracts.audit": "audit",
    "core.case": "Case",
    "core.compare": "compare",
    "core.errors": "Refused Uncheckable UsageError",
    "core.observe": "Runner",
    "core.result": "Culprit Difference Report Result",
    "core.target": "Way",
    "meta": "MetaTensor MetaTensorMode register_rule",
    "profiling.profile": "profile",
    "suites.suite": "Suite",
    "suites.sweep": "sweep",
    "targets.graphs": "flat_runner",
    "targets.names": "WayEntry register_way",
    "trace": "register_leaf_module register_leaf_module_impl register_non_leaf_module "
    "register_tracer_impl symbolic_profile symbolic_trace",
    "verdict.check": "assert_parity check",
}
_HOMES = {name: home for home, names in _EXPORTS.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'torchparity' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"torchparity.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
