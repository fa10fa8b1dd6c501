"""`torch.fx.symbolic_trace`, with every argument that is not a tensor fixed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import fx, nn

from torchparity.core.eager import stacked
from torchparity.core.observe import Runner
from torchparity.core.sites import current_site
from torchparity.core.target import Watcher, Way
from torchparity.core.trial import Example, Wrapper, unwrapped, wrappers
from torchparity.targets.graphs import Flat, FlatCall, Watching, flat_runner


@dataclass(frozen=True)
class Fx(Way):
    watcher: Watcher | None = None
    same_draws = True
    same_calls = True
    switches = True

    @contextmanager
    def capture(self, module: nn.Module, examples: Sequence[Example]) -> Iterator[Runner]:
        graphs: list[nn.Module] = []
        runner = flat_runner(module, examples, partial(self._trace, module, graphs), grad=True)
        yield replace(runner, switch=lambda mode: [graph.train(mode) for graph in graphs])

    def recipe(self, dynamic: str, spell: Callable[[object], str]) -> list[str]:
        return ["call = torch.fx.symbolic_trace(model)"]

    def watched(self, watcher: Watcher) -> Way:
        return Fx(watcher)

    def _trace(self, module: nn.Module, graphs: list[nn.Module], flat: Flat) -> FlatCall:
        tracer = _Tracer(unwrapped(module), marks=self.watcher is not None)
        traced = tracer.trace(flat.module(), (fx.PH,) * len(flat.names))  # type: ignore[arg-type]
        graphs.append(graph := fx.GraphModule(tracer.root, traced))
        run = Watching(graph, self.watcher).run if self.watcher else graph

        def call(*tensors: torch.Tensor) -> Any:
            # The graph has no trace of autocast, and calls torch's own modules unseen.
            with stacked([wrapper.region for wrapper in wrappers(module)]):
                return run(*tensors)

        return call


class _Tracer(fx.Tracer):
    def __init__(self, model: nn.Module, marks: bool) -> None:
        super().__init__()
        self._model, self._marks = model, marks

    def call_module(self, m: nn.Module, forward: Any, args: Any, kwargs: Any) -> Any:
        if m is self._model or isinstance(m, Wrapper):  # as torch calls the root: without hooks
            return m.forward(*args, **kwargs)
        return super().call_module(m, forward, args, kwargs)

    def create_node(self, *args: Any, **kwargs: Any) -> fx.Node:
        node = super().create_node(*args, **kwargs)
        if self._marks:
            node.meta["custom"] = {"site": current_site()}
        return node
