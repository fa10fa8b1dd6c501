"""A saved ONNX file, run by ONNX Runtime in the model's place."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any

import torch
from torch import nn

from torchparity.core import nest
from torchparity.core.draws import Neutralised
from torchparity.core.errors import Uncheckable, UsageError
from torchparity.core.observe import Observation, Runner, enter_model
from torchparity.core.options import Options
from torchparity.core.target import Way
from torchparity.core.trial import HALVES, Example, dtype_name
from torchparity.targets.graphs import call_kind
from torchparity.targets.onnx_graph import Graph
from torchparity.targets.onnx_inputs import Inputs
from torchparity.targets.onnx_outputs import Outputs
from torchparity.targets.onnx_runtime import Runtime, run

_WORDS = {torch.float16: "fp16", torch.bfloat16: "bf16"}


@dataclass(frozen=True)
class SavedOnnx(Way):
    path: Path
    options: Options = field(default_factory=Options)
    runtime: Runtime = field(default_factory=Runtime)
    missing = MappingProxyType(dict.fromkeys(["gradients", "state"], "ONNX has neither"))
    fixed = True

    @staticmethod
    def at(file: str) -> "SavedOnnx":
        # Not resolved: in a cache of downloads, external data lies beside the link.
        path = Path(file).expanduser().absolute()
        if not path.is_file():
            raise UsageError(f"there is no ONNX file {file}")
        return SavedOnnx(path)

    def configured(self, options: Options) -> Way:
        return replace(self, options=options, runtime=Runtime.chosen(options))

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.path)

    @contextmanager
    def capture(self, module: nn.Module, examples: Sequence[Example]) -> Iterator[Runner]:
        call = _Call(self, module, self._about_precision(module, examples))
        yield Runner(call, module, notes=call.notes, absent=call.absent)

    def _about_precision(self, module: nn.Module, examples: Sequence[Example]) -> list[str]:
        """A precision changes only the limits here, so it has to be the file's own."""
        dtypes, precision = self.graph.dtypes, self.options.precision
        if precision and precision.how != "tf32" and precision.dtype not in dtypes:
            raise Uncheckable(
                f"nothing in the file is {dtype_name(precision.dtype)}, and a file is not converted"
            )
        tensors = [*module.parameters(), *(t for e in examples for t in e.tensors().values())]
        return [
            f"the file uses {dtype_name(half)}; if it is meant to, add +{word} to the target"
            for half, word in _WORDS.items()
            if half in dtypes and not precision and all(t.dtype != half for t in tensors)
        ]


class _Call:
    def __init__(self, way: SavedOnnx, module: nn.Module, notes: list[str]) -> None:
        self._way, self._module, self.notes = way, module, notes
        self.absent: dict[str, str] = {}
        self._inputs: dict[str, Inputs] = {}
        self._outputs: dict[str, Outputs] = {}

    @cached_property
    def _session(self) -> Any:
        return self._way.runtime.session(self._way.path, self.notes)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        example, rename = Example("", args, kwargs), self._way.options.rename
        kind = call_kind(example)
        if kind not in self._inputs:
            self._inputs[kind] = Inputs(self._way.graph.inputs, self._module, example, rename)
        inputs = self._inputs[kind]
        produced = run(self._session, inputs.feed(example))
        if kind not in self._outputs:
            self._outputs[kind] = Outputs(self._eager(example), produced, rename)
        outputs = self._outputs[kind]
        self.notes += [note for note in inputs.notes + outputs.notes if note not in self.notes]
        self.absent.clear()  # another kind of call may have these outputs
        self.absent.update(outputs.absent)
        if isinstance(self._module, Neutralised):  # if eager draws nothing, a draw is a fault
            drawn = [n for n, other in outputs.pairs.items() if other in self._way.graph.random]
            self.absent.update(dict.fromkeys(drawn, "the file makes random draws of its own"))
        values = outputs.of(produced)
        return values.get("output", {n.removeprefix("output."): t for n, t in values.items()})

    def _eager(self, example: Example) -> Observation:
        """For the names and shapes of the outputs. It need not run in the target's precision."""
        precision = self._way.options.precision
        lowered = bool(precision and precision.how == "cast")

        def back(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.float().cpu() if lowered and tensor.dtype in HALVES else tensor.cpu()

        module = self._module.float().cpu() if lowered else self._module.cpu()
        return nest.values(enter_model(module, example.copied(back)), "output")
