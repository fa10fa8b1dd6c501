"""From words such as `compile+cuda+bf16` to targets."""

import difflib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from typing import Any

import torch

from torchparity.core.errors import Uncheckable, UsageError
from torchparity.core.options import Options
from torchparity.core.target import Precision, Target, Way
from torchparity.targets import devices
from torchparity.targets.eager import Eager
from torchparity.targets.words import parts


@dataclass(frozen=True)
class WayEntry:
    """How to make a way of running. `make` receives what follows `=` in its name, if anything."""

    make: Callable[..., Way]
    summary: str
    option: str | None = None
    needs: tuple[str, ...] = ()
    extra: str = ""
    tool: Callable[[], str | None] | None = None
    """Says what to install, if a program that it needs is missing."""
    option_is_required: bool = False

    def lack(self) -> str | None:
        """Why it cannot run here, and what to do about it."""
        absent = [package for package in self.needs if find_spec(package) is None]
        if not absent:
            return self.tool() if self.tool else None
        return f'needs {", ".join(absent)}: pip install "torchparity[{self.extra}]"'


def _compile(backend: str = "inductor") -> Way:
    from torchparity._torch.dynamo import backend_names
    from torchparity.targets.compile import Compile

    if backend != "inductor" and backend not in backend_names():
        backend = backend.lower()
    if backend != "inductor" and backend not in backend_names():
        raise UsageError(f"unknown compile backend {backend!r}{_nearest(backend, backend_names())}")
    return Compile(backend)


def _imported(module: str, name: str) -> Callable[..., Any]:
    return lambda *option: getattr(import_module(f"torchparity.targets.{module}"), name)(*option)


_WAYS = {
    "eager": WayEntry(Eager, "the model's own Python"),
    "compile": WayEntry(_compile, "torch.compile, by default with Inductor", option="BACKEND"),
    "export": WayEntry(_imported("export", "Export"), "torch.export"),
    "onnx": WayEntry(
        _imported("onnx", "make"),
        "torch.onnx.export or a saved file, run by ONNX Runtime",
        option="FILE",
        needs=("onnx", "onnxscript", "onnxruntime"),
        extra="onnx",
    ),
    "aoti": WayEntry(_imported("aoti", "Aoti"), "an AOTInductor package"),
    "jit": WayEntry(_imported("jit", "Traced"), "torch.jit.trace"),
    "script": WayEntry(_imported("jit", "Scripted"), "torch.jit.script"),
    "fx": WayEntry(_imported("fx", "Fx"), "torch.fx.symbolic_trace"),
    "trace": WayEntry(_imported("trace", "Trace"), "torchparity.symbolic_trace"),
    "fake": WayEntry(_imported("data_free", "Fake"), "torch's FakeTensor"),
    "meta": WayEntry(_imported("data_free", "Meta"), "torchparity.MetaTensor"),
    "cpp": WayEntry(
        _imported("cpp", "make"),
        "libtorch's torch::nn, or your own port",
        option="FILE:CLASS",
        tool=_imported("cpp", "lack"),
    ),
    "module": WayEntry(
        _imported("module", "make"),
        "a second Python implementation",
        option="MODEL",
        option_is_required=True,
    ),
}
_REGISTERED: dict[str, WayEntry] = {}
PRECISIONS = {
    "fp16": Precision(torch.float16),
    "bf16": Precision(torch.bfloat16),
    "amp-fp16": Precision(torch.float16, "autocast"),
    "amp-bf16": Precision(torch.bfloat16, "autocast"),
    "tf32": Precision(torch.float16, "tf32"),  # which has float16's digits and float32's range
}
_ALIASES = {"float16": "fp16", "half": "fp16", "bfloat16": "bf16", "inductor": "compile"}


def ways() -> Mapping[str, WayEntry]:
    """Ours, and those that other packages add under the entry point `torchparity.ways`."""
    return {e.name: e.load() for e in entry_points(group="torchparity.ways")} | _REGISTERED | _WAYS


def register_way(name: str, entry: WayEntry) -> None:
    """Make `name` a word of targets in this process. See docs/targets.md."""
    taken = name in _WAYS or name in PRECISIONS or devices.is_device(name)
    if taken or not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
        raise UsageError(f"{name!r} cannot name a way: use a new word in lower case")
    _REGISTERED[name] = entry


def parse(name: str, options: Options | None = None) -> Target:
    """Raises `UsageError` for a wrong name, and `Uncheckable` if the target cannot run here."""
    way, device, precision = _parts(name, sim_is_elsewhere=False)
    way = way.configured(replace(options or Options(), device=device, precision=precision))
    return Target(name, way, torch.device(device), precision)


def lack(name: str) -> str | None:
    """Why the target cannot run on this machine, if it cannot. Raises for a wrong name."""
    try:
        _parts(name, sim_is_elsewhere=True)
    except Uncheckable as reason:
        return str(reason)
    return None


def _parts(name: str, sim_is_elsewhere: bool) -> tuple[Way, str, Precision | None]:
    words: dict[str, tuple[str, str]] = {}
    for key, option in parts(name):
        role = _role(key, name)
        if role in words:
            raise UsageError(f"{name} names more than one {role}; separate targets with commas")
        if option and not (role == "way of running" and _entry(key).option):
            raise UsageError(f"{key} takes no option, but {name} gives it {option!r}")
        words[role] = key, option

    way, option = words.get("way of running", ("eager", ""))
    entry, device = _entry(way), words.get("device", ("cpu", ""))[0]
    if entry.option_is_required and not option:
        raise UsageError(f"{way} needs more: write {way}={entry.option}")
    precision = PRECISIONS[words["precision"][0]] if "precision" in words else None
    kind = device.partition(":")[0]
    if precision and precision.how == "tf32" and kind != "cuda":
        raise UsageError(f"tf32 is a mode of CUDA, which {name} does not name: try cuda+tf32")
    load = not (sim_is_elsewhere and kind == "sim")
    if reason := entry.lack() or devices.lack(device, load) or _clash(way, option, kind):
        raise Uncheckable(reason)
    return entry.make(*filter(None, [option])), device, precision


def _clash(way: str, option: str, device: str) -> str | None:
    if way == "aoti" and device == "sim":
        return "Inductor generates no code for sim"
    if way == "compile" and option.lower() in ("", "inductor") and device == "sim":
        return "Inductor generates no code for sim; compile=aot_eager+sim does run"
    return None


def _entry(key: str) -> WayEntry:
    return _WAYS.get(key) or ways()[key]


def _role(key: str, name: str) -> str:
    if key in PRECISIONS:
        return "precision"
    if devices.is_device(key):
        return "device"
    if key in _WAYS or key in ways():
        return "way of running"
    known = [*ways(), *PRECISIONS, *devices.known()]
    hint = _nearest(_ALIASES.get(key, key), known)
    within = f" in {name}" if "+" in name else ""
    raise UsageError(f"unknown target {key!r}{within}{hint} (`torchparity targets` lists them)")


def _nearest(word: str, known: list[str]) -> str:
    matches = difflib.get_close_matches(word, known, n=1, cutoff=0.5)
    return f"; did you mean {matches[0]!r}?" if matches else ""


def _spelling(name: str, way: WayEntry) -> str:
    if way.option_is_required:
        return f"{name}={way.option}"
    return f"{name}[={way.option}]" if way.option else name


def listing() -> list[tuple[str, str, str, str | None]]:
    """Each word's role, spelling and meaning, and why it cannot run here if it cannot."""
    rows = [("way", _spelling(name, way), way.summary, way.lack()) for name, way in ways().items()]
    about = {"sim": "a simulated accelerator, bundled", "npu": "torch_npu", "vulkan": "torchvulkan"}
    rows += [("device", n, about.get(n, ""), devices.lack(n, load=False)) for n in devices.known()]
    for name, precision in PRECISIONS.items():
        how = {"cast": "weights and arguments cast to", "autocast": "torch.autocast to"}
        if precision.how == "tf32":
            rows.append(("precision", name, "CUDA's TensorFloat-32", devices.lack("cuda")))
        else:
            rows.append(("precision", name, f"{how[precision.how]} {precision.dtype}", None))
    return rows
