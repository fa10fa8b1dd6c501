"""FX graphs that are faithful to the model, or say that they are not."""

from torchparity.trace.info import NodeInfo, node_info
from torchparity.trace.profiling import symbolic_profile
from torchparity.trace.registry import (
    register_leaf_module,
    register_leaf_module_impl,
    register_non_leaf_module,
    register_tracer_impl,
    unregister,
)
from torchparity.trace.symbolic import symbolic_trace
from torchparity.trace.tape import TraceError

__all__ = [
    "NodeInfo",
    "TraceError",
    "node_info",
    "register_leaf_module",
    "register_leaf_module_impl",
    "register_non_leaf_module",
    "register_tracer_impl",
    "symbolic_profile",
    "symbolic_trace",
    "unregister",
]
