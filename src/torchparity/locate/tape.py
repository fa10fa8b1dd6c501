"""The torch calls of a trial, and any selection of them as a trial of its own."""

import keyword
import math
import re
import types
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby, zip_longest
from typing import Any

import torch
from torch import nn

from torchparity.core import nest
from torchparity.core.observe import observe, on_cpu
from torchparity.core.recorder import Recorder, Step
from torchparity.core.target import Target
from torchparity.core.trial import Example, Trial
from torchparity.locate.asking import generated
from torchparity.targets.eager import Eager

_HOMES = (torch.nn.functional, torch, torch.special, torch.linalg, torch.fft)
_TAKES_SIZES = re.compile(
    "view|reshape|expand|repeat|unflatten|narrow|arange|(new_)?(zeros|ones|full|empty)"
)


@dataclass(frozen=True)
class Take:
    """The calls that one example made."""

    example: Example
    steps: list[Step]
    passed: Collection[int]
    """The keys of the arguments and of all that was computed; other tensors are state."""
    kept: dict[str, int]
    """The keys of what the module returned or stored, by observed name."""

    @cached_property
    def last_use(self) -> dict[int, int]:
        return {v.key: i for i, step in enumerate(self.steps) for v in step.inputs.values()}


class Tape:
    """Recorded in eager on the target's device and in its precision, so the dtypes are real."""

    def __init__(self, trial: Trial, target: Target) -> None:
        self._trial, self._narrow = trial, target.precision is not None
        self._takes: list[Take] = []
        with replace(target, way=Eager()).start(trial) as runner:
            for index, example in enumerate(trial.examples):
                call = partial(self._record, runner.module, example, target.device.type)
                try:
                    observe(replace(runner, call=call), trial, index)
                except Exception:  # the step that raised has the error
                    break
        self.steps = self._takes[-1].steps if self._takes else []

    def _record(
        self, module: nn.Module, example: Example, device: str, /, *args: Any, **kwargs: Any
    ) -> None:
        recorder = Recorder(device)
        passed = {id(t) for t in nest.tensors((args, kwargs)).values()}
        kept: dict[str, int] = {}
        self._takes.append(Take(example, recorder.steps, passed, kept))
        state = set(map(id, [*module.parameters(), *module.buffers()]))
        with recorder.watching(module):
            output = module(*args, **kwargs)
        kept |= {name: id(tensor) for name, tensor in nest.tensors(output, "output").items()}
        kept |= {f"buffer.{name}": id(buffer) for name, buffer in module.named_buffers()}
        kept |= {name: id(t) for name, t in Example("", args, kwargs).tensors().items()}
        passed.update({v.key for step in recorder.steps for v in step.outputs.values()} - state)

    def origin(self, name: str) -> Step | None:
        """The call that made or last wrote this value, or else the module's own last call."""
        key = self._takes[-1].kept.get(name) if self._takes else None
        makers = [
            s for s in self.steps if key in (*s.written, *(v.key for v in s.outputs.values()))
        ]
        if makers:  # a later write may have gone through a view of it
            after = self.steps[[*map(id, self.steps)].index(id(makers[-1])) :]
            makers += [step for step in after if step.written]
        if name.startswith("buffer.") and not makers:  # batch norm writes without saying so
            makers = [s for s in self.steps if any(v.key == key for v in s.inputs.values())]
        elif name.startswith("grad."):  # a graph keeps no hook on a value
            makers = [step for step in self.steps if step.op == "register_hook"]
        candidates = makers or [step for step in self.steps if not step.module] or self.steps
        return candidates[-1] if candidates else None

    def first_change(self) -> Step | None:
        """The first call that the last example makes otherwise than the first, sizes apart."""
        for before, now in zip_longest(self._takes[0].steps, self.steps) if self._takes else ():
            if not (before and now) or (before.op, before.site) != (now.op, now.site):
                return now or before
            if _numbers(before) != _numbers(now) and not _TAKES_SIZES.fullmatch(now.op):
                return now
            if now.reads and not on_cpu(before.args[0]).equal(on_cpu(now.args[0])):
                return now
        return None

    def stretches(self, among: Sequence[int]) -> list[list[int]]:
        """The unbroken runs of these calls on either side of a decision, if they make one."""
        free = [index for index in among if not self.steps[index].decides]
        places = groupby(enumerate(free), lambda pair: pair[1] - pair[0])
        runs = ([index for _, index in run] for _, run in places)
        return [run for run in runs if len(run) > 1] if len(free) < len(among) else []

    def tables(self, among: Iterable[int]) -> list[int]:
        """Those of these calls that follow from no tensor but each other's."""
        found, made = [], set[int]()
        for index in among:
            step = self.steps[index]
            if step.outputs and all(value.key in made for value in step.inputs.values()):
                found.append(index)
                made.update(value.key for value in step.outputs.values())
        return found

    def slice(self, indices: Sequence[int]) -> Trial:
        """These calls, for each example that made those same calls."""
        scripts = [_Script(t, indices) for t in self._takes if len(t.steps) == len(self.steps)]
        scripts = [script for script in scripts if script.source == scripts[-1].source]
        module = generated(scripts[0].source, dict(scripts[-1].names), "Slice")()
        for name, tensor in scripts[0].state.items():
            if isinstance(tensor, nn.Parameter):
                module.register_parameter(name, tensor)
            else:
                module.register_buffer(name, tensor.detach())
        if "self.here" in scripts[0].source:
            module.register_buffer("here", torch.zeros(0, dtype=torch.long))
        examples = tuple(s.example.called(tuple(s.arguments), {}) for s in scripts)
        return replace(
            self._trial, module=module, examples=examples, neutral=False, narrow=self._narrow
        )


def _numbers(step: Step) -> list[Any]:
    return [v for _, v in nest.leaves((step.args, step.kwargs)) if isinstance(v, int | float)]


class _Script:
    """The source of a `forward` that repeats some steps."""

    def __init__(self, take: Take, indices: Sequence[int]) -> None:
        self.example = take.example
        self.names: dict[str, Any] = {"torch": torch}
        self.arguments: list[torch.Tensor] = []
        self.state: dict[str, torch.Tensor] = {}
        self._take = take
        self._variables: dict[int, str] = {}
        lines, steps = [], [take.steps[index] for index in indices]
        unused: set[int] = set()
        for number, step in enumerate(steps):
            lines.append(f"{self._contexts(step)}r{number} = {self._call(step)}")
            unused -= {value.key for value in step.inputs.values()}
            for path, value in step.outputs.items():
                self._variables[value.key] = f"r{number}{self._part(path)}"
                unused.add(value.key)
        # Values that stay inside are not returned, or the compiler could not fuse them away.
        made = [v.key for step in steps for v in step.outputs.values()]
        changed = [key for step in steps for key in step.written]
        shown = [
            k
            for k in made
            if k in unused or take.last_use.get(k, 0) > indices[-1] or k in take.kept.values()
        ] + changed
        returned = [self._variables[key] for key in dict.fromkeys(shown)]
        lines.append(
            "return " + (returned[0] if len(returned) == 1 else f"[{', '.join(returned)}]")
        )
        parameters = "".join(f", a{number}" for number in range(len(self.arguments)))
        self.source = "\n    ".join([f"def forward(self{parameters}):", *lines])

    def _contexts(self, step: Step) -> str:
        contexts = ["torch.no_grad()"] if self.example.grad and not step.grad else []
        if step.autocast:
            device = "'cpu'" if step.autocast[0] == "cpu" else "self.here.device.type"
            contexts.append(f"torch.autocast({device}, {step.autocast[1]})")
        return f"with {', '.join(contexts)}: " if contexts else ""

    def _call(self, step: Step) -> str:
        args = [self._expression(step, arg) for arg in step.args]
        keywords = [
            f"{key}={self._expression(step, value)}"
            if key.isidentifier() and not keyword.iskeyword(key)
            else f"**{self._expression(step, {key: value})}"
            for key, value in step.kwargs.items()
        ]
        name = getattr(step.func, "__name__", "")
        if name == "__get__":
            return f"{args[0]}.{step.op}"
        if name == "__getitem__":
            return f"{args[0]}[{self._index(step, step.args[1])}]"
        if name == "__setitem__":
            return f"None; {args[0]}[{self._index(step, step.args[1])}] = {args[2]}"
        qualified = getattr(step.func, "__qualname__", "")
        if qualified.startswith(("TensorBase.", "Tensor.")) and hasattr(torch.Tensor, name):
            return f"{args[0]}.{name}({', '.join(args[1:] + keywords)})"
        if isinstance(step.func, types.MethodType) and name == "apply":
            return f"{self._constant(step.func.__self__)}.apply({', '.join(args + keywords)})"
        homes = (home for home in _HOMES if getattr(home, name, None) is step.func)
        function = next((f"{home.__name__}.{name}" for home in homes), None)
        return f"{function or self._constant(step.func)}({', '.join(args + keywords)})"

    def _index(self, step: Step, index: Any) -> str:
        if isinstance(index, slice):
            bounds = (index.start, index.stop, index.step)
            texts = ("" if bound is None else self._expression(step, bound) for bound in bounds)
            return ":".join(texts).removesuffix(":")
        if type(index) is tuple and index:
            parts = (
                self._expression(step, p) if type(p) is tuple else self._index(step, p)
                for p in index
            )
            return ", ".join(parts) + "," * (len(index) == 1)
        return self._expression(step, index)

    def _expression(self, step: Step, value: Any) -> str:
        if isinstance(value, torch.Tensor):
            return self._variable(step.inputs[id(value)].key, value)
        if isinstance(value, tuple | list):
            items = ", ".join(self._expression(step, item) for item in value)
            return (
                f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
            )
        if isinstance(value, dict):
            pairs = (f"{self._constant(k)}: {self._expression(step, v)}" for k, v in value.items())
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, slice):
            bounds = (self._expression(step, b) for b in (value.start, value.stop, value.step))
            return f"slice({', '.join(bounds)})"
        if isinstance(value, torch.device) and value.type != "cpu":
            return "self.here.device"  # the reference runs this code too
        return self._constant(value)

    def _variable(self, key: int, data: torch.Tensor) -> str:
        if key not in self._variables:
            if key in self._take.passed:
                self._variables[key] = f"a{len(self.arguments)}"
                self.arguments.append(data)
            else:  # weights stay weights, because exporters fold and fuse them
                self._variables[key] = f"self.s{len(self.state)}"
                self.state[f"s{len(self.state)}"] = data
        return self._variables[key]

    def _constant(self, value: Any) -> str:
        finite = type(value) is float and math.isfinite(value)
        if finite or value is None or value is ... or type(value) in (bool, int, str, torch.dtype):
            return repr(value)
        name = f"c{len(self.names)}"
        self.names[name] = value
        return name

    def _part(self, path: str) -> str:
        keys = path.split(".") if path else []
        return "".join(
            f"[{k}]" if k.isdigit() else f".{k}" if k.isidentifier() else "" for k in keys
        )
