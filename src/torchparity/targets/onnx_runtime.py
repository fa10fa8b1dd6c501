"""ONNX Runtime: choosing an execution provider, proving that it ran, and passing tensors."""

import difflib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import torch

from torchparity.core import nest
from torchparity.core.errors import Uncheckable, UsageError
from torchparity.core.options import Options

_CPU = "CPUExecutionProvider"
_OF_DEVICE = {
    "cpu": ["cpu"],
    "cuda": ["cuda", "tensorrt", "nvtensorrtrtx", "migraphx", "rocm"],
    "mps": ["coreml"],
    "xpu": ["openvino"],
    "npu": ["cann"],
}
"""The providers that run on each device. The first that is installed is the default."""
_ALIASES = {"trt": "tensorrt", "directml": "dml", "onednn": "dnnl"}
_LEVELS = onnxruntime.GraphOptimizationLevel


@dataclass(frozen=True)
class Runtime:
    provider: str = _CPU
    device: str = "cpu"

    @staticmethod
    def chosen(options: Options) -> "Runtime":
        known = {_word(name): name for name in onnxruntime.get_all_providers()}
        here = {_word(name): name for name in onnxruntime.get_available_providers()}
        kind = options.device.partition(":")[0]
        wanted = suitable = _OF_DEVICE.get(kind, [])
        if options.provider:
            wanted = [_word(options.provider)]
            if wanted[0] not in {*known, *here, *_OF_DEVICE["cuda"]}:
                near = difflib.get_close_matches(wanted[0], known, n=1)
                hint = f"did you mean {near[0]!r}?" if near else f"here are {', '.join(here)}"
                raise UsageError(f"unknown execution provider {options.provider!r}; {hint}")
        if kind != "cpu" and not set(wanted) & set(suitable):
            which = f"the {wanted[0]} provider does not run" if wanted else "no provider runs"
            raise Uncheckable(f"{which} on {kind}, so ONNX Runtime would not check the device")
        if not (found := [here[word] for word in wanted if word in here]):
            raise Uncheckable(
                f"this build of ONNX Runtime has no {known.get(wanted[0], wanted[0])}, only "
                f"{', '.join(here)}: install one that has it, as onnxruntime-gpu has CUDA"
            )
        return Runtime(found[0], options.device)

    def session(self, model: Any, notes: list[str]) -> onnxruntime.InferenceSession:
        """As a user would run it. `notes` is told of the nodes that the provider left."""
        options = _options()
        if self.provider == _CPU:
            return self._start(model, options)
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        session = self._start(model, options)
        ops: dict[bool, Counter[str]] = {True: Counter(), False: Counter()}
        for part in session.get_provider_graph_assignment_info():
            ops[part.ep_name == self.provider].update(node.op_type for node in part.get_nodes())
        if not ops[True]:
            raise Uncheckable(f"{self.provider} left every node to the CPU")
        if left := ops[False]:
            note = f"{self.provider} left {left.total()} of {left.total() + ops[True].total()} "
            notes.append(f"{note}nodes to the CPU, so it was not checked on: {', '.join(left)}")
        return session

    def literal_session(self, model: Any, folder: Path | None = None) -> Any:
        """One that runs each node as it is written. `folder` holds the external data."""
        options = _options()
        options.graph_optimization_level = _LEVELS.ORT_DISABLE_ALL
        options.add_session_config_entry("session.disable_prepacking", "1")
        if folder:
            key = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(key, str(folder))
        return self._start(model, options)

    def optimise(self, model: Path, into: Path) -> None:
        """Save the graph as the runtime rewrites it, short of changing the layouts."""
        options = _options()
        options.graph_optimization_level = _LEVELS.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(into)
        key = "session.optimized_model_external_initializers_file_name"
        options.add_session_config_entry(key, f"{into.name}.data")
        self._start(model, options)

    def _start(self, model: Any, options: Any) -> onnxruntime.InferenceSession:
        index = self.device.partition(":")[2]
        settings = {"device_id": index} if index and _word(self.provider) != "coreml" else {}
        if _word(self.provider) == "cuda":  # which would use TF32 unasked
            settings["use_tf32"] = str(int(torch.backends.cuda.matmul.fp32_precision == "tf32"))
        if self.device.startswith("xpu"):
            settings = {"device_type": f"GPU.{index}" if index else "GPU"}
        providers = [(self.provider, settings)]
        session = onnxruntime.InferenceSession(model, options, providers=providers)
        session.disable_fallback()  # or a run that fails would be repeated on the CPU
        if self.provider not in session.get_providers():
            raise Uncheckable(
                f"{self.provider} is installed, but did not start: are its libraries?"
            )
        return session


def run(session: Any, feed: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """The outputs by name. The members of a sequence are `name.0`, `name.1`, ..."""
    values = {name: _to_runtime(tensor) for name, tensor in feed.items()}
    declared = session.get_outputs()
    # numpy has no bfloat16, and the runtime's own values cannot hand over a sequence.
    brains = [output.name for output in declared if output.type == "tensor(bfloat16)"]
    others = [output.name for output in declared if output.name not in brains]
    found = dict(zip(others, session.run(others, values) if others else [], strict=True))
    if brains:
        tensors = map(torch.from_dlpack, session.run_with_ort_values(brains, values))
        found |= zip(brains, tensors, strict=True)
    return nest.values({output.name: found[output.name] for output in declared}, "")


def _to_runtime(tensor: torch.Tensor) -> Any:
    tensor = tensor.detach().cpu().contiguous()
    if tensor.dtype != torch.bfloat16:
        return onnxruntime.OrtValue.ortvalue_from_numpy(tensor.numpy())
    bits, kind = tensor.view(torch.int16).numpy(), onnx.TensorProto.BFLOAT16
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, kind)


def _word(provider: str) -> str:
    word = provider.lower().replace("_", "").removesuffix("executionprovider")
    return _ALIASES.get(word, word)


def _options() -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # errors are raised as well as logged
    options.intra_op_num_threads = torch.get_num_threads()
    # Idle threads would otherwise keep the cores that eager needs next.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options
