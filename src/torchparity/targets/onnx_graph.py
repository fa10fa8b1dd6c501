"""Reading an ONNX file: its inputs, its nodes in order, and a copy that shows every value."""

import copy
import graphlib
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
import torch

from torchparity.core.errors import UsageError, one_line

_RANDOM = ("Random", "Bernoulli", "Multinomial")
_SPELLINGS = {"float": "float32", "double": "float64"}


@dataclass(frozen=True)
class Port:
    """An input of the file."""

    name: str
    dtype: torch.dtype
    shape: tuple[int | None, ...] | None
    """`None` stands for a size, or a rank, that may vary."""

    def takes(self, shape: torch.Size) -> bool:
        return self.shape is None or (
            len(shape) == len(self.shape)
            and all(size in (None, given) for size, given in zip(self.shape, shape, strict=True))
        )


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    op: str
    domain: str
    inputs: list[str]
    """With those that its branches or its body read from outside."""
    outputs: list[str]
    metadata: Mapping[str, str]
    doc: str

    def __str__(self) -> str:
        return f"{self.op} {self.name or self.outputs[0]!r}"


class Graph:
    """Raises `UsageError` for a file that is not whole."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._model = onnx.load(path, format="protobuf", load_external_data=False)
        except Exception as error:
            raise UsageError(f"{path} is truncated or is not ONNX: {one_line(error)}") from error
        if not (self._model.graph.output and self._model.opset_import):
            raise UsageError(f"{path} is truncated or is not ONNX: it has no outputs or no opset")
        self._graphs = list(_with_subgraphs(self._model.graph))
        for graph in self._graphs:
            for tensor in graph.initializer:
                self._require_data(tensor)
        self.outputs = [output.name for output in self._model.graph.output]
        self.weights = {tensor.name: tensor for tensor in self._model.graph.initializer}
        self.inputs = [self._port(v) for v in self._model.graph.input if v.name not in self.weights]

    @cached_property
    def nodes(self) -> list[Node]:
        """Each after those that it reads. An edit by hand often leaves them otherwise."""
        nodes = [_node(proto) for proto in self._model.graph.node]
        makers = {name: node for node in nodes for name in node.outputs}
        needs = {node: [makers[name] for name in node.inputs if name in makers] for node in nodes}
        return list(graphlib.TopologicalSorter(needs).static_order())

    @cached_property
    def dtypes(self) -> set[torch.dtype | None]:
        """Of the inputs, the weights and the casts."""
        codes = {tensor.data_type for graph in self._graphs for tensor in graph.initializer}
        for body in [*self._graphs, *self._model.functions]:
            for attribute in (attribute for node in body.node for attribute in node.attribute):
                codes.add(attribute.i if attribute.name == "to" else attribute.t.data_type)
        return {*map(_dtype, codes), *(port.dtype for port in self.inputs)}

    def weight(self, name: str) -> torch.Tensor:
        """In float64, whatever it is stored in."""
        stored = copy.copy(self.weights[name])  # reading external data would leave it in there
        return torch.from_numpy(
            onnx.numpy_helper.to_array(stored, str(self.path.parent)).astype("f8")
        )

    @cached_property
    def random(self) -> set[str]:
        """The values that depend on a random draw."""
        found: set[str] = set()
        for node in self.nodes:
            training = node.op == "Dropout" and len(node.inputs) > 2
            if training or node.op.startswith(_RANDOM) or not found.isdisjoint(node.inputs):
                found.update(node.outputs)
        return found

    def exposed(self, nodes: Collection[Node]) -> bytes:
        """A model of these nodes alone, with each of their values as an output."""
        wanted = dict.fromkeys(name for node in nodes for name in node.outputs)
        graph = self._model.graph
        kept, outputs = list(graph.node), list(graph.output)
        try:  # in place, since a copy would hold the weights once more
            del graph.node[:], graph.output[:]
            graph.node.extend(node for node in kept if any(name in wanted for name in node.output))
            graph.output.extend(onnx.ValueInfoProto(name=name) for name in wanted)
            return bytes(self._model.SerializeToString())
        finally:
            del graph.node[:], graph.output[:]
            graph.node.extend(kept)
            graph.output.extend(outputs)

    def _port(self, value: Any) -> Port:
        declared = value.type.tensor_type
        if (dtype := _dtype(declared.elem_type)) is None:
            raise UsageError(f"the input {value.name!r} of {self.path} is not a tensor of numbers")
        sizes = (d.dim_value if d.HasField("dim_value") else -1 for d in declared.shape.dim)
        shape = tuple(size if size >= 0 else None for size in sizes)
        return Port(value.name, dtype, shape if declared.HasField("shape") else None)

    def _require_data(self, tensor: Any) -> None:
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return
        entries = {entry.key: entry.value for entry in tensor.external_data}
        data = self.path.parent / entries.get("location", "")
        if not data.is_file():
            raise UsageError(f"{self.path} keeps its weights in {data}, which is missing")
        if data.stat().st_size < int(entries.get("offset", 0)) + int(entries.get("length", 0)):
            raise UsageError(f"{self.path} keeps its weights in {data}, which is truncated")


def name_scopes(metadata: Mapping[str, str]) -> list[str]:
    """The paths of the modules that a node came from, outermost first, and then its own name."""
    return re.findall("'([^']*)'", metadata.get("pkg.torch.onnx.name_scopes", ""))


def _dtype(code: int) -> torch.dtype | None:
    if code not in onnx.TensorProto.DataType.values():
        return None
    name = onnx.TensorProto.DataType.Name(code).lower()
    dtype = getattr(torch, _SPELLINGS.get(name, name), None)
    return dtype if isinstance(dtype, torch.dtype) else None


def _with_subgraphs(graph: Any) -> Iterator[Any]:
    yield graph
    for node in graph.node:
        yield from _subgraphs(node)


def _subgraphs(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield from _with_subgraphs(attribute.g)


def _node(proto: Any) -> Node:
    inner = [name for graph in _subgraphs(proto) for node in graph.node for name in node.input]
    inputs, outputs = ([*filter(None, names)] for names in ([*proto.input, *inner], proto.output))
    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    return Node(
        proto.name, proto.op_type, proto.domain, inputs, outputs, metadata, proto.doc_string
    )
