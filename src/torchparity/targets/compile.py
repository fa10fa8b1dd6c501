"""`torch.compile`, with proof that compiled code ran."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from torchparity._torch import dynamo
from torchparity.core.draws import Neutralised, neutralise_graph
from torchparity.core.errors import Uncheckable
from torchparity.core.observe import Runner
from torchparity.core.target import Watcher, Way
from torchparity.core.trial import Example, wrappers
from torchparity.targets.graphs import Watching, dynamic_dimensions

_STAGES = {"eager": "Dynamo", "aot_eager": "AOTAutograd", "inductor": "Inductor"}


@dataclass(frozen=True)
class Compile(Way):
    backend: str = "inductor"
    watcher: Watcher | None = None
    switches = True
    specialises = False

    @property
    def same_draws(self) -> bool:  # type: ignore[override]
        return self.backend in _STAGES

    def recipe(self, dynamic: str, spell: Callable[[object], str]) -> list[str]:
        own = self.backend in _STAGES
        backend = repr(self.backend) if own else spell(dynamo.backend_named(self.backend))
        options = ", options={'fallback_random': True}" * (self.backend == "inductor")
        options += ", dynamic=True" * bool(dynamic)
        return [f"call = torch.compile(model, backend={backend}{options})"]

    def watched(self, watcher: Watcher) -> Way:
        return Compile("eager", watcher)

    def stages(self) -> Mapping[str, Way]:
        earlier = {"eager": [], "inductor": ["eager", "aot_eager"]}.get(self.backend, ["eager"])
        own = _STAGES.get(self.backend, f"the {self.backend} backend")
        return {_STAGES[backend]: Compile(backend) for backend in earlier} | {own: self}

    @contextmanager
    def capture(self, module: nn.Module, examples: Sequence[Example]) -> Iterator[Runner]:
        neutral = any(isinstance(wrapper, Neutralised) for wrapper in wrappers(module))
        backend = _Counting(self._backend(), neutral)
        compiled = torch.compile(module, backend=backend)
        dynamic = dynamic_dimensions(examples)
        notes: list[str] = []

        def call(*args: Any, **kwargs: Any) -> Any:
            for name, tensor in Example("", args, kwargs).tensors().items():
                for dimension in dynamic[name]:
                    dynamo.mark_dynamic(tensor, dimension)
            before = backend.runs
            outputs = compiled(*args, **kwargs)
            if backend.runs == before:
                raise Uncheckable("torch.compile ran the whole model as plain eager")
            return outputs

        with closing(dynamo.Sandbox()) as sandbox:
            try:
                yield Runner(call, module, around=sandbox.entered, notes=notes)
            finally:
                reasons = (text.strip().partition("\n")[0] for text in sandbox.graph_breaks)
                notes += [f"graph break, which ran in eager: {r}" for r in dict.fromkeys(reasons)]

    def _backend(self) -> Callable[..., Any]:
        if watcher := self.watcher:
            return lambda graph, _: Watching(graph, watcher).run
        return dynamo.backend_named(self.backend)


class _Counting:
    """A backend that counts how often the graphs of another one run."""

    def __init__(self, backend: Callable[..., Any], neutral: bool) -> None:
        self._backend, self._neutral = backend, neutral
        self.runs = 0

    def __call__(self, graph: torch.fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        if self._neutral:
            neutralise_graph(graph)
        compiled = self._backend(graph, inputs)

        def run(*args: Any) -> Any:
            self.runs += 1
            return compiled(*args)

        return run
