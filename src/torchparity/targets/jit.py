"""TorchScript, by tracing and by compiling the source."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from torchparity._torch import jit
from torchparity.core.draws import Neutralised
from torchparity.core.errors import Uncheckable, one_line
from torchparity.core.observe import Runner
from torchparity.core.state import Rewind
from torchparity.core.target import Way
from torchparity.core.trial import Bundle, Example, Function, Wrapper, unwrapped
from torchparity.targets.graphs import Flat, FlatCall, flat_runner


@dataclass(frozen=True)
class Traced(Way):
    same_draws = True
    switches = True

    @contextmanager
    def capture(self, module: nn.Module, examples: Sequence[Example]) -> Iterator[Runner]:
        def trace(flat: Flat) -> FlatCall:
            # Tracing is a real call, which must not count as one.
            rewind = Rewind(module, dict(module.named_parameters()))
            traced: FlatCall = torch.jit.trace(flat.module(), flat.sample(), check_trace=False)
            rewind()
            return traced

        yield flat_runner(module, examples, trace, grad=True)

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
