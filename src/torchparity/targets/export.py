"""`torch.export`, run through the program's own module."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import torch
from torch import nn

from torchparity._torch.dynamo import sizes_of_one_may_vary
from torchparity.core.observe import Runner
from torchparity.core.target import Watcher, Way
from torchparity.core.trial import Example
from torchparity.targets.graphs import Flat, FlatCall, Marked, Watching, flat_runner


@dataclass(frozen=True)
class Export(Way):
    watcher: Watcher | None = None
    same_draws = True

    @contextmanager
    def capture(self, module: nn.Module, examples: Sequence[Example]) -> Iterator[Runner]:
        yield flat_runner(
            Marked(module) if self.watcher else module, examples, self._export, grad=True
        )

    def recipe(self, dynamic: str, spell: Callable[[object], str]) -> list[str]:
        return [f"call = torch.export.export(model, args{dynamic}).module()"]

    def watched(self, watcher: Watcher) -> Way:
        return Export(watcher)

    def _export(self, flat: Flat) -> FlatCall:
        graph = exported(flat).module()
        # It shares the module's parameters and buffers, so state is still read from the module.
        return Watching(graph, self.watcher).run if self.watcher else graph


def exported(flat: Flat) -> torch.export.ExportedProgram:
    with sizes_of_one_may_vary() if flat.dynamic_shapes else nullcontext():
        return torch.export.export(flat.module(), flat.sample(), dynamic_shapes=flat.dynamic_shapes)
