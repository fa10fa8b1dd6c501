"""The `GraphModule` that a trace returns, and the ways of copying and saving it.

Torch restores a pickled graph by tracing its source again, which would lose regions and guards.
Here the nodes themselves are saved.
"""

import copy
import operator
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from textwrap import indent
from typing import Any

import torch
from torch import fx, nn

from torchparity._torch.fx import GRAPH_FIELDS, code_generator
from torchparity.core.errors import UsageError
from torchparity.trace import guards
from torchparity.trace.spelling import home, is_name

_EFFECTS = {*guards.GUARDS, guards.enter_region, guards.leave_region, guards.keep}
_EFFECTS |= {operator.setitem, setattr}
_WRITERS: tuple[str, ...] = (
    "batch_norm",
    "instance_norm",
    "embedding",
    "set_",
    "seed",
    "backward",
    "hook",
    "apply",
)
_WRITERS += ("retain_grad", "assert", "__call__", "restart")
_AUGMENTED = {
    f"__i{name}__" for name in ("and", "or", "xor", "lshift", "rshift", "floordiv", "mod")
}
_DRAWS = ("rand", "dropout", "normal", "bernoulli", "poisson", "multinomial", "rrelu", "gumbel")


def draws(target: Any) -> bool:
    """Whether a node with this target may use random numbers."""
    name = getattr(target, "__name__", str(target))
    return any(word in name for word in (*_DRAWS, "uniform", "exponential", "sample", "cauchy"))


def writes(target: Any, kwargs: Mapping[str, Any]) -> bool:
    """Whether a call is spelt as one that returns the tensor that it changes."""
    name = getattr(target, "__name__", target).partition(".")[0]
    if name.endswith("_"):
        return not name.endswith("__") or name in _AUGMENTED
    return kwargs.get("inplace") is True or kwargs.get("out") is not None


def has_effect(node: fx.Node) -> bool:
    """Whether it must run although nothing uses its result."""
    if node.op == "get_attr":
        return False
    if node.op == "call_module" or node.target in _EFFECTS or node.is_impure():
        return True
    name = getattr(node.target, "__name__", str(node.target))
    return (
        writes(node.target, node.kwargs)
        or draws(node.target)
        or any(word in name for word in _WRITERS)
    )


class TracedGraph(fx.Graph):
    def eliminate_dead_code(self, is_impure_node: Callable[[fx.Node], bool] | None = None) -> bool:
        """Torch's default would drop the guards, and writes such as `view.add_(1)`."""
        return super().eliminate_dead_code(is_impure_node or has_effect)

    def __deepcopy__(self, memo: Any = None) -> fx.Graph:
        return _restored_graph(*copy.deepcopy(_saved_graph(self)))


class TracedModule(fx.GraphModule):
    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (own_state(self), _saved_graph(self.graph), type(self).__name__)

    def __deepcopy__(self, memo: dict[int, Any]) -> fx.GraphModule:
        return _restored(*copy.deepcopy(self.__reduce__()[1], memo))

    def __copy__(self) -> fx.GraphModule:
        return _restored(*self.__reduce__()[1])

    def to_folder(self, folder: str | os.PathLike[str], module_name: str = "FxModule") -> None:
        """Write a package in which `module_name()` builds this module. It can be moved."""
        import cloudpickle

        if not is_name(module_name):
            raise UsageError(f"module_name must be a Python name, not {module_name!r}")
        code = self.graph.python_code("self")
        imports, unnamed = ["import pathlib", "import torch"], {}
        for name, value in code.globals.items():
            if value is torch:
                imports.append(f"import torch as {name}" * (name != "torch"))
            elif (place := home(value)) and place[0] != "__main__":
                imports.append(
                    f"from {place[0]} import {place[1]}" + f" as {name}" * (name != place[1])
                )
            else:
                unnamed[name] = value
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        torch.save((own_state(self), unnamed), folder / "module.pt", pickle_module=cloudpickle)
        head = _FOLDER.format(imports="\n".join(filter(None, imports)), name=module_name)
        (folder / "module.py").write_text(head + indent(code.src, "    "), encoding="utf-8")
        (folder / "__init__.py").write_text(f"from .module import {module_name}\n")


_FOLDER = """{imports}


class {name}(torch.nn.Module):
    def __init__(self):
        super().__init__()
        saved = pathlib.Path(__file__).with_name("module.pt")
        state, constants = torch.load(saved, weights_only=False)
        vars(self).update(state)
        globals().update(constants)
"""


def assembled(state: dict[str, Any], graph: fx.Graph, name: str) -> TracedModule:
    """`state` is the `__dict__` of a module. Unlike torch, this keeps what the graph never uses."""
    module = TracedModule(nn.Module(), fx.Graph(), name)
    module.graph = graph
    vars(module).update(state)
    return module


@dataclass(frozen=True)
class _Position:
    index: int


@dataclass(frozen=True)
class _Named:
    """Many of torch's functions do not pickle, although they can be imported."""

    module: str
    name: str


def own_state(module: fx.GraphModule) -> dict[str, Any]:
    """Its `__dict__` without the graph."""
    return {name: value for name, value in vars(module).items() if name not in GRAPH_FIELDS}


def _saved_graph(graph: fx.Graph) -> tuple[list[tuple[Any, ...]], Any]:
    positions: dict[fx.Node, Any] = {
        node: _Position(index) for index, node in enumerate(graph.nodes)
    }
    rows = []
    for node in graph.nodes:
        place = None if isinstance(node.target, str) else home(node.target)
        target = _Named(*place) if place and place[0].startswith("torch") else node.target
        args, kwargs = fx.map_arg((node.args, node.kwargs), positions.__getitem__)
        rows.append((node.op, target, args, kwargs, node.name, node.type, node.meta))
    return rows, code_generator(graph)


def _restored_graph(rows: list[tuple[Any, ...]], generator: Any) -> fx.Graph:
    graph, nodes = TracedGraph(), list[fx.Node]()
    graph.set_codegen(generator)

    def restore(value: Any) -> Any:
        return nodes[value.index] if isinstance(value, _Position) else value

    for op, target, args, kwargs, name, kind, meta in rows:
        if isinstance(target, _Named):
            target = operator.attrgetter(target.name)(import_module(target.module))
        args, kwargs = fx.node.map_aggregate((args, kwargs), restore)
        nodes.append(graph.create_node(op, target, args, kwargs, name, kind))
        nodes[-1].meta = meta
    return graph


def _restored(state: dict[str, Any], graph: tuple[Any, Any], name: str) -> TracedModule:
    return assembled(state, _restored_graph(*graph), name)
