"""`torch.onnx.export`, run by ONNX Runtime."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import nn

from torchparity._torch.onnx import reuse_translations
from torchparity.core.observe import Runner
from torchparity.core.options import Options
from torchparity.core.process import in_worker
from torchparity.core.target import Watcher, Way
from torchparity.core.trial import Example
from torchparity.targets.graphs import Flat, FlatCall, Marked, Watching, flat_runner
from torchparity.targets.onnx_file import SavedOnnx
from torchparity.targets.onnx_graph import name_scopes
from torchparity.targets.onnx_runtime import Runtime


def make(file: str | None = None) -> Way:
    return SavedOnnx.at(file) if file else Onnx()


@dataclass(frozen=True)
class Onnx(Way):
    watcher: Watcher | None = None
    runtime: Runtime = field(default_factory=Runtime)
    missing = SavedOnnx.missing

    def configured(self, options: Options) -> Way:
        return replace(self, runtime=Runtime.chosen(options))

    @contextmanager
    def capture(self, module: nn.Module, examples: Sequence[Example]) -> Iterator[Runner]:
        programs: list[tuple[Any, Flat]] = []

        def export(flat: Flat) -> FlatCall:
            return self._export(flat, programs, runner.notes)

        runner = flat_runner(Marked(module) if self.watcher else module, examples, export, False)
        yield replace(runner, peek=lambda example: _by_module(*programs[-1], example, self.runtime))

    def recipe(self, dynamic: str, spell: Callable[[object], str]) -> list[str]:
        return [f"call = torch.onnx.export(model, args{dynamic}, dynamo=True, verbose=False)"]

    def watched(self, watcher: Watcher) -> Way:
        return replace(self, watcher=watcher)

    def _export(self, flat: Flat, programs: list[tuple[Any, Flat]], notes: list[str]) -> FlatCall:
        if in_worker():
            reuse_translations()
        program = torch.onnx.export(
            flat.module(),
            flat.sample(),
            dynamic_shapes=flat.dynamic_shapes,
            dynamo=True,
            verbose=False,
            optimize=self.watcher is None,
        )
        assert program is not None and program.exported_program is not None
        if self.watcher:
            return Watching(program.exported_program.module(), self.watcher).run
        program.initialize_inference_session(partial(self.runtime.session, notes=notes))
        programs.append((program, flat))

        def call(*tensors: torch.Tensor) -> list[torch.Tensor]:
            outputs = program(*tensors)
            return [  # ONNX holds a complex number as two reals
                torch.view_as_complex(output) if dtype.is_complex else output
                for output, dtype in zip(outputs, flat.outputs.values(), strict=True)
            ]

        return call


def _by_module(
    program: Any, flat: Flat, example: Example, runtime: Runtime
) -> dict[str, list[torch.Tensor]]:
    """What each submodule computes, from one run with every node's value as an output."""
    graph, scopes = program.model.graph, []
    graph.outputs.clear()
    for node in graph:
        names = name_scopes(node.metadata_props)
        for value in node.outputs:
            if value.name and value.shape is not None:
                graph.outputs.append(value)
                scopes.append(names)
    program.initialize_inference_session(runtime.literal_session)
    found: dict[str, list[torch.Tensor]] = {}
    for names, value in zip(scopes, program(*map(example.tensors().get, flat.names)), strict=True):
        for name in names:
            found.setdefault(name, []).append(value)
    return found
