"""TorchScript, by tracing and by compiling the source."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from torchparity._torch import jit
from torchparity.core.draws import Neutralised
from torchparity.core.errors import Uncheckable, one_line
from torchparity.core.observe import Runner
from torchparity.core.sites import is_users
from torchparity.core.state import Rewind
from torchparity.core.target import Way
from torchparity.core.trial import Bundle, Example, Function, Wrapper, unwrapped
from torchparity.targets.graphs import Flat, FlatCall, flat_runner

_MOST_PLACES = 3


@dataclass(frozen=True)
class Traced(Way):
    same_draws = True
    switches = True

    @contextmanager
    def capture(self, module: nn.Module, examples: Sequence[Example]) -> Iterator[Runner]:
        notes: list[str] = []

        def trace(flat: Flat) -> FlatCall:
            # Tracing is a real call, which must not count as one.
            rewind = Rewind(module, dict(module.named_parameters()))
            with warnings.catch_warnings(record=True, action="always") as heard:
                traced: FlatCall = torch.jit.trace(flat.module(), flat.sample(), check_trace=False)
            notes.extend(note for note in _constants(heard or ()) if note not in notes)
            rewind()
            return traced

        yield flat_runner(module, examples, trace, grad=True, notes=notes)

    def recipe(self, dynamic: str, spell: Callable[[object], str]) -> list[str]:
        return ["call = torch.jit.trace(model, args, check_trace=False)"]


@dataclass(frozen=True)
class Scripted(Way):
    same_draws = True
    switches = True
    specialises = False
    reads_source = True

    @contextmanager
    def capture(self, module: nn.Module, examples: Sequence[Example]) -> Iterator[Runner]:
        try:
            scripted = _scripted(module)
        except OSError as error:
            raise Uncheckable(f"TorchScript needs source files: {one_line(error)}") from error
        yield Runner(scripted, unwrapped(scripted))

    def recipe(self, dynamic: str, spell: Callable[[object], str]) -> list[str]:
        return ["call = model = torch.jit.script(model)"]


def _constants(heard: Iterable[warnings.WarningMessage]) -> list[str]:
    """Where Python read a tensor. Only an example that reads otherwise there can show a fault."""
    reads = (w for w in heard if str(w.message).startswith("Converting a tensor to a"))
    places = dict.fromkeys(f"{w.filename}:{w.lineno}" for w in reads if is_users(w.filename))
    more = f" and {len(places) - _MOST_PLACES} more" * (len(places) > _MOST_PLACES)
    listed = ", ".join(list(places)[:_MOST_PLACES])
    return [f"the trace keeps the example's value or branch at {listed}{more}"] * bool(places)


def _scripted(module: Any) -> Any:
    """Our own wrappers stay Python."""
    if isinstance(module, Neutralised):
        raise Uncheckable("the random draws of scripted code cannot be replaced")
    if isinstance(module, Wrapper):
        vars(module)["wrapped"] = _scripted(module.wrapped)
    elif isinstance(module, Bundle):
        module.members = nn.ModuleList(map(_scripted, module.members))
    elif not isinstance(module, Function):
        return jit.script(module)
    elif getattr(module.function, "__name__", "<lambda>") == "<lambda>":
        raise Uncheckable("TorchScript takes a module or a function that is written with def")
    else:
        module.function = torch.jit.script(module.function)
    return module
