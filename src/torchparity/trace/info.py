"""What each node carries in `node.meta["info"]`."""

from dataclasses import dataclass
from typing import Any

from torch import fx


@dataclass
class NodeInfo:
    mod_dir: str = "self"
    """The module that ran it, as in `self.encoder.fc`."""
    activation_checkpoint: tuple[int, ...] = ()
    """Its checkpoint region: `(0, 1)` is region 1 inside region 0. Assign it, then `recompile`."""
    example: Any = None
    """The number that a node such as `x.item()` gave while tracing."""

    # The rest is filled in by `symbolic_profile`. Sizes are in bytes.
    inputs: tuple[Any, ...] = ()
    """The `TensorMetadata` of each tensor that it takes."""
    outputs: tuple[Any, ...] = ()
    fwd_flop: int = 0
    bwd_flop: int = 0
    param_size: int = 0
    output_size: int = 0
    """Of its new tensors: a view counts nothing."""
    saved_size: int = 0
    """Of what it is the first to keep for the backward pass, weights aside."""
    temp_size: int = 0
    """Of what it allocates and the backward pass does not need."""

    @property
    def module(self) -> str:
        """The path that `get_submodule` takes."""
        return self.mod_dir.partition(".")[2]


def node_info(node: fx.Node) -> NodeInfo:
    """The node's annotations. One that a pass has added gets those that its neighbours share."""
    if "info" not in node.meta:
        node.meta["info"] = NodeInfo(mod_dir(_module_of(node)), region_of(node))
    return node.meta["info"]


def mod_dir(path: str) -> str:
    return f"self.{path}" if path else "self"


def region_of(node: fx.Node) -> tuple[int, ...]:
    if node.op in ("placeholder", "output"):
        return ()
    if "info" in node.meta:
        return tuple(node.meta["info"].activation_checkpoint or ())
    before, after = _nearest_region(node, "prev"), _nearest_region(node, "next")
    while after[: len(before)] != before:
        before = before[:-1]
    return before


def _nearest_region(node: fx.Node, direction: str) -> tuple[int, ...]:
    while node.op != "root" and "info" not in node.meta:
        node = getattr(node, direction)
    return () if node.op == "root" else region_of(node)


def _module_of(node: fx.Node) -> str:
    if node.op == "call_module":
        return str(node.target)
    stack = list(node.meta.get("nn_module_stack", {}).values())  # from torch's own tracers
    return stack[-1][0] if stack else ""
