"""Our own `symbolic_trace`, with checkpoints kept and every argument without tensors fixed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import fx, nn

from torchparity.core import nest
from torchparity.core.eager import stacked
from torchparity.core.observe import Runner
from torchparity.core.target import Way
from torchparity.core.trial import Example, unwrapped, wrappers
from torchparity.targets.graphs import call_kind
from torchparity.trace import symbolic_trace
from torchparity.trace.guards import needs_grad_mode
from torchparity.trace.signature import by_name


class Trace(Way):
    same_draws = True
    same_calls = True
    switches = True

    @contextmanager
    def capture(self, module: nn.Module, examples: Sequence[Example]) -> Iterator[Runner]:
        model, graphs = unwrapped(module), dict[tuple[str, bool], fx.GraphModule]()

        def call(*args: Any, **kwargs: Any) -> Any:
            named, kind = by_name(model, args, kwargs), call_kind(Example("", args, kwargs))
            inputs = {name: value for name, value in named.items() if nest.tensors(value)}
            grad = torch.is_grad_enabled()
            with stacked([wrapper.region for wrapper in wrappers(module)]):
                if (kind, grad) not in graphs:
                    fixed = {name: value for name, value in named.items() if name not in inputs}
                    graphs[kind, grad] = graph = symbolic_trace(model, fixed, inputs, True)
                    if not needs_grad_mode(graph.graph):
                        graphs[kind, not grad] = graph
                graph = graphs[kind, grad]
                _copy_buffers(model, model, graph)
                output = graph(**inputs)
            _copy_buffers(model, graph, model)
            return output

        def switch(mode: bool) -> None:
            for each in (module, *graphs.values()):
                each.train(mode)

        yield Runner(call, module, switch=switch)

    def recipe(self, dynamic: str, spell: Callable[[object], str]) -> list[str]:
        return [
            "import inspect, torchparity",
            "named = inspect.signature(model.forward).bind(*args).arguments",
            "call = torchparity.symbolic_trace(model, meta_args=named, trace_act_ckpt=True)",
        ]


def _copy_buffers(model: nn.Module, source: nn.Module, destination: nn.Module) -> None:
    """A buffer that is assigned, not written in place, changes only in the module that ran."""
    for name, _ in list(model.named_buffers(remove_duplicate=False)):
        path, _, field = name.rpartition(".")
        destination.get_submodule(path)._buffers[field] = source.get_buffer(name)
