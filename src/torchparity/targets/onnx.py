"""`torch.onnx.export`, run by ONNX Runtime."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import onnxruntime
import torch
from torch import nn

from torchparity.core.observe import Runner
from torchparity.core.target import Watcher, Way
from torchparity.core.trial import Example
from torchparity.targets.graphs import Flat, FlatCall, Marked, Watching, flat_runner


@dataclass(frozen=True)
class Onnx(Way):
    watcher: Watcher | None = None
    missing = MappingProxyType(dict.fromkeys(["gradients", "state"], "ONNX has neither"))

    @contextmanager
    def capture(self, module: nn.Module, examples: Sequence[Example]) -> Iterator[Runner]:
        yield flat_runner(Marked(module) if self.watcher else module, examples, self._export)

    def watched(self, watcher: Watcher) -> Way:
        return Onnx(watcher)

    def _export(self, flat: Flat) -> FlatCall:
        program = torch.onnx.export(
            flat,
            flat.sample(),
            dynamic_shapes=flat.dynamic_shapes,
            dynamo=True,
            verbose=False,
            optimize=self.watcher is None,
        )
        assert program is not None
        if self.watcher:
            return Watching(program.exported_program.module(), self.watcher).run
        program.initialize_inference_session(_runtime)

        def call(*tensors: torch.Tensor) -> list[torch.Tensor]:
            outputs = program(*tensors)
            return [  # ONNX holds a complex number as two reals
                torch.view_as_complex(output) if dtype.is_complex else output
                for output, dtype in zip(outputs, flat.calling.outputs.values(), strict=True)
            ]

        return call


def _runtime(model: Any) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # errors are raised as well as logged
    options.intra_op_num_threads = torch.get_num_threads()
    # Idle threads would otherwise keep the cores that eager needs next.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
