"""What the targets that capture a graph have in common."""

import enum
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from torchparity.core import nest
from torchparity.core.observe import Runner
from torchparity.core.sites import MarkSites
from torchparity.core.target import Watcher
from torchparity.core.trial import Example, Wrapper, unwrapped

_CONSTANTS = (
    *(int, float, complex, str, bytes, slice, enum.Enum, np.generic),
    *(torch.dtype, torch.device, types.BuiltinFunctionType),
)

Dynamic = dict[str, list[int]]
"""The dimensions that vary, by input name."""
FlatCall = Callable[..., Sequence[Any]]


def dynamic_dimensions(examples: Sequence[Example]) -> Dynamic:
    """The dimensions that are marked, or whose size is not the same in all the examples."""
    shapes: dict[str, list[torch.Size]] = {}
    for example in examples:
        for name, tensor in example.tensors().items():
            shapes.setdefault(name, []).append(torch.Size() if tensor.is_nested else tensor.shape)
    marked = examples[0].dynamic if examples else {}
    return {
        name: [
            d
            for d, sizes in enumerate(zip(*seen, strict=False))
            if len(set(sizes)) > 1 or d in marked.get(name, ())
        ]
        for name, seen in shapes.items()
    }


class Flat:
    """The model as a function of tensors alone, whatever containers and classes it uses."""

    def __init__(self, model: nn.Module, examples: Sequence[Example]) -> None:
        self._model, self._example = model, examples[0].copied()
        self.names = list(self._example.tensors())
        self.outputs: dict[str, Any] = {}
        """Their dtypes, once it has been traced."""
        dynamic, marked, dim = dynamic_dimensions(examples), examples[0].dynamic, torch.export.Dim
        shapes = tuple(  # AUTO lets the model fix a size, which a marked one must not
            {d: dim.DYNAMIC if d in marked.get(name, ()) else dim.AUTO for d in dynamic[name]}
            for name in self.names
        )
        self.dynamic_shapes = (shapes,) if any(shapes) else None

    def sample(self) -> tuple[torch.Tensor, ...]:
        """The arguments to capture with."""
        return tuple(t.requires_grad_(False) for t in self._example.copied().tensors().values())

    def module(self) -> nn.Module:
        """It has the model's own `__dict__`, so `torch.export` finds there all that it would."""

        def forward(_: nn.Module, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
            given = dict(zip(self.names, tensors, strict=True))
            example = self._example.swapped(lambda name, _: given[name])
            outputs = _values(self._model(*example.args, **example.kwargs))
            self.outputs = {n: t.dtype if torch.is_tensor(t) else None for n, t in outputs.items()}
            return tuple(outputs.values())

        # The hooks in that `__dict__` are the model's, and run when it does.
        members = {"forward": forward, "__call__": forward}
        root: nn.Module = object.__new__(type("Flat", (nn.Module,), members))
        attributes = vars(unwrapped(self._model))
        if "forward" in attributes:  # one that was patched onto the model would hide ours
            attributes = {name: value for name, value in attributes.items() if name != "forward"}
        object.__setattr__(root, "__dict__", attributes)
        return root


def _values(output: Any) -> dict[str, Any]:
    """The tensors and numbers in an output, and the proxies that stand for some."""
    proxies = {n: leaf for n, leaf in nest.leaves(output) if isinstance(leaf, torch.fx.Proxy)}
    return nest.values(output, "") | proxies


def flat_runner(
    module: nn.Module,
    examples: Sequence[Example],
    capture: Callable[[Flat], FlatCall],
    grad: bool,
    notes: list[str] | None = None,
) -> Runner:
    """Captures one graph for each kind of call: only tensors can vary within a graph.

    `grad` is the mode to capture in, and `capture` may add to `notes`.
    """
    graphs: dict[str, tuple[Flat, FlatCall]] = {}
    failures: dict[str, Exception] = {}
    notes = [] if notes is None else notes

    def call(*args: Any, **kwargs: Any) -> Any:
        example = Example("", args, kwargs)
        kind = call_kind(example)
        if kind in failures:
            raise failures[kind]
        if kind not in graphs:
            if len(graphs) == 1:
                notes.append("examples that differ in more than sizes were captured separately")
            flat = Flat(module, [e for e in examples if call_kind(e) == kind])
            try:
                with torch.set_grad_enabled(grad), torch.random.fork_rng(devices=[]):
                    graphs[kind] = flat, capture(flat)
            except Exception as error:  # it would fail again, as slowly
                failures[kind] = error
                raise
        flat, graph = graphs[kind]
        given = example.tensors()
        outputs = dict(zip(flat.outputs, graph(*map(given.get, flat.names)), strict=True))
        return outputs.get("", outputs)

    return Runner(call, module, notes=notes)


def call_kind(example: Example) -> str:
    leaves = [*nest.leaves(example.args), *sorted(nest.leaves(example.kwargs), key=lambda p: p[0])]
    return repr([(name, _kind_of(leaf)) for name, leaf in leaves])


def _kind_of(leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        return leaf.dtype, leaf.dim()
    if isinstance(leaf, types.FunctionType):  # whose copy has another address
        return leaf.__code__
    return leaf if isinstance(leaf, _CONSTANTS) else type(leaf)


class Marked(Wrapper):
    """For a capture that is to be watched."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        with torch.fx.traceback.preserve_node_meta(), MarkSites():
            return self.wrapped(*args, **kwargs)


class Watching(torch.fx.Interpreter):
    """Runs a graph node by node."""

    def __init__(self, graph: torch.fx.GraphModule, watcher: Watcher) -> None:
        super().__init__(graph)
        self._watcher = watcher

    def run_node(self, n: torch.fx.Node) -> Any:
        value = super().run_node(n)
        if n.op in ("call_function", "call_method", "call_module"):
            self._watcher(n, value)
        return value
