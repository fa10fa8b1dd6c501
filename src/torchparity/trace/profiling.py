"""`symbolic_profile`: `profile`'s counts, node by node."""

from collections import Counter
from typing import Any

import torch
from torch import fx, nn

from torchparity.core import nest, world
from torchparity.core.errors import UsageError
from torchparity.meta import DataDependentError, MetaTensorMode, Meter, data_free
from torchparity.trace.info import node_info
from torchparity.trace.module import own_state


def symbolic_profile(module: fx.GraphModule, *args: Any, verbose: bool = False) -> fx.GraphModule:
    """Fill in each `node.meta["info"]` for a call on `args`, without data. Returns `module`.

    A multiply-add is 2 FLOPs. Nodes are counted as if there were no checkpoints.

    >>> from torchparity.trace import symbolic_trace
    >>> x = torch.empty(8, 100)
    >>> gm = symbolic_trace(nn.Sequential(nn.Linear(100, 50, bias=False)), meta_args={"input": x})
    >>> _, linear, _ = symbolic_profile(gm, x).graph.nodes
    >>> info = linear.meta["info"]
    >>> info.mod_dir, info.outputs[0].shape, info.fwd_flop, info.bwd_flop, info.saved_size
    ('self.0', torch.Size([8, 50]), 80000, 80000, 3200)
    """
    if not isinstance(module, fx.GraphModule):
        raise UsageError(f"symbolic_profile takes a GraphModule, not {type(module).__name__}")
    slots = module.graph.find_nodes(op="placeholder")
    if not sum(not slot.args for slot in slots) <= len(args) <= len(slots):
        names = ", ".join(str(slot.target) for slot in slots)
        raise UsageError(f"the graph takes ({names}), but {len(args)} arguments were given")

    grad, autocast = torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")
    with world.preserved():
        holder = nn.Module()
        vars(holder).update(own_state(module))
        stand_in, inputs = data_free((holder, args))
        meter = Meter(free=[*stand_in.parameters(), *stand_in.buffers()])
        with MetaTensorMode(), meter, torch.set_grad_enabled(grad):
            torch.set_autocast_enabled("cpu", autocast)
            run = _Run(stand_in, module.graph, meter)
            outputs = [t for t in nest.tensors(run.run(*inputs)).values() if t.requires_grad]
            torch.set_autocast_enabled("cpu", False)
            meter.owner = None
            torch.autograd.backward(outputs, [torch.empty_like(t) for t in outputs])

    flops: Counter[Any] = Counter()
    for step in meter.steps:
        flops[step.owner, step.backward] += step.flops or 0
    for node in module.graph.nodes:
        info = node_info(node)
        info.fwd_flop, info.bwd_flop = flops[node, False], flops[node, True]
        info.saved_size = meter.saved[node]
        info.temp_size = sum(made.nbytes for made in run.allocations[node] if not made.saved)
    if verbose:
        _print(module.graph)
    return module


class _Run(fx.Interpreter):
    def __init__(self, module: nn.Module, graph: fx.Graph, meter: Meter) -> None:
        super().__init__(module, graph=graph)
        self.extra_traceback = False
        self._meter = meter
        self.allocations: dict[fx.Node, list[Any]] = {}

    def run_node(self, n: fx.Node) -> Any:
        info, meter = node_info(n), self._meter
        meter.owner, start = n, len(meter.allocations)
        try:
            value = super().run_node(n)
        except DataDependentError:
            if info.example is None:
                raise
            value = info.example  # the graph holds only where the value is like the traced one
        made = self.allocations[n] = meter.allocations[start:]
        tensors = list(nest.tensors(value).values())
        taken = nest.tensors(self.fetch_args_kwargs_from_env(n)).values()
        info.inputs, info.outputs = tuple(map(_metadata, taken)), tuple(map(_metadata, tensors))
        kept = {id(meter.track(tensor)) for tensor in tensors} if made else set()
        info.output_size = sum(record.nbytes for record in made if id(record) in kept)
        weights = [tensor for tensor in taken if isinstance(tensor, nn.Parameter)]
        if n.op == "call_module":
            weights += self.fetch_attr(str(n.target)).parameters()
        info.param_size = sum(weight.nbytes for weight in weights)
        n.meta.pop("tensor_meta", None)
        if tensors:
            n.meta["tensor_meta"] = info.outputs[0] if value is tensors[0] else info.outputs
        return value


def _metadata(tensor: torch.Tensor) -> Any:
    from torch.fx.passes.shape_prop import TensorMetadata  # which imports sympy

    formats = torch.contiguous_format, torch.channels_last, torch.channels_last_3d
    layout = next((f for f in formats if tensor.is_contiguous(memory_format=f)), None)
    fields = tensor.shape, tensor.dtype, tensor.requires_grad, tensor.stride()
    return TensorMetadata(*fields, layout, False, {})


def _print(graph: fx.Graph) -> None:
    counts = ("fwd_flop", "bwd_flop", "saved_size", "temp_size")
    rows = [
        ("node", "module", "output", "forward FLOPs", "backward FLOPs", "saved B", "temporary B")
    ]
    infos = {node.name: node_info(node) for node in graph.nodes}
    for name, info in infos.items():
        shapes = " ".join("x".join(map(str, output.shape)) or "()" for output in info.outputs)
        rows.append((name, info.mod_dir, shapes, *(f"{getattr(info, c):,}" for c in counts)))  # type: ignore[arg-type]
    totals = (f"{sum(getattr(info, c) for info in infos.values()):,}" for c in counts)
    rows.append(("total", "", "", *totals))  # type: ignore[arg-type]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, "<<<>>>>", widths, strict=True)
        print("  ".join(f"{cell:{side}{width}}" for cell, side, width in cells))
