"""`torch.onnx.export`, run by ONNX Runtime."""

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from types import MappingProxyType
from typing import Any

import onnxruntime
import torch
from torch import nn

from torchparity._torch.onnx import reuse_translations
from torchparity.core.observe import Runner
from torchparity.core.process import in_worker
from torchparity.core.target import Watcher, Way
from torchparity.core.trial import Example
from torchparity.targets.graphs import Flat, FlatCall, Marked, Watching, flat_runner


@dataclass(frozen=True)
class Onnx(Way):
    watcher: Watcher | None = None
    missing = MappingProxyType(dict.fromkeys(["gradients", "state"], "ONNX has neither"))

    @contextmanager
    def capture(self, module: nn.Module, examples: Sequence[Example]) -> Iterator[Runner]:
        programs: list[tuple[Any, Flat]] = []
        module = Marked(module) if self.watcher else module
        runner = flat_runner(module, examples, partial(self._export, programs), grad=False)
        yield replace(runner, peek=lambda example: _by_module(*programs[-1], example))

    def watched(self, watcher: Watcher) -> Way:
        return Onnx(watcher)

    def _export(self, programs: list[tuple[Any, Flat]], flat: Flat) -> FlatCall:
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
        program.initialize_inference_session(_runtime)
        programs.append((program, flat))

        def call(*tensors: torch.Tensor) -> list[torch.Tensor]:
            outputs = program(*tensors)
            return [  # ONNX holds a complex number as two reals
                torch.view_as_complex(output) if dtype.is_complex else output
                for output, dtype in zip(outputs, flat.outputs.values(), strict=True)
            ]

        return call


def _by_module(program: Any, flat: Flat, example: Example) -> dict[str, list[torch.Tensor]]:
    """What each submodule computes, from one run with every node's value as an output."""
    graph, scopes = program.model.graph, []
    graph.outputs.clear()
    for node in graph:
        names = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))
        for value in node.outputs:
            if value.name and value.shape is not None:
                graph.outputs.append(value)
                scopes.append(names)
    program.initialize_inference_session(partial(_runtime, optimise=False))
    found: dict[str, list[torch.Tensor]] = {}
    for names, value in zip(scopes, program(*map(example.tensors().get, flat.names)), strict=True):
        for name in names:
            found.setdefault(name, []).append(value)
    return found


def _runtime(model: Any, optimise: bool = True) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # errors are raised as well as logged
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.disable_prepacking", "1")
    options.intra_op_num_threads = torch.get_num_threads()
    # Idle threads would otherwise keep the cores that eager needs next.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
