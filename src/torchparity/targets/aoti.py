"""An AOTInductor package, written to a file and loaded from it."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import MappingProxyType

from torch import nn

from torchparity._torch import dynamo
from torchparity.core.observe import Runner
from torchparity.core.target import Watcher, Way
from torchparity.core.trial import Example
from torchparity.targets.export import Export, exported
from torchparity.targets.graphs import Flat, FlatCall, flat_runner


@dataclass(frozen=True)
class Aoti(Way):
    missing = MappingProxyType(
        {"gradients": "a package has no backward", "state": "a package does not show its buffers"}
    )

    @contextmanager
    def capture(self, module: nn.Module, examples: Sequence[Example]) -> Iterator[Runner]:
        with tempfile.TemporaryDirectory(prefix="torchparity-") as folder:

            def package(flat: Flat) -> FlatCall:
                path = os.path.join(tempfile.mkdtemp(dir=folder), "model.pt2")
                return dynamo.packaged(exported(flat), path)

            yield flat_runner(module, examples, package, grad=False)

    def recipe(self, dynamic: str, spell: Callable[[object], str]) -> list[str]:
        return [
            f"program = torch.export.export(model, args{dynamic})",
            "package = torch._inductor.aoti_compile_and_package(program)",
            "call = torch._inductor.aoti_load_package(package)",
        ]

    def watched(self, watcher: Watcher) -> Way:
        return Export(watcher)

    def stages(self) -> Mapping[str, Way]:
        return {"torch.export": Export(), "AOTInductor": self}
