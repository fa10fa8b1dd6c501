"""Running `torch.compile` so that it hides nothing and leaves nothing behind."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
import torch._dynamo
import torch._functorch.config
import torch._inductor.config
import torch.fx.experimental._config
from torch._dynamo import convert_frame, eval_frame, pgo, utils


def backend_names() -> list[str]:
    return torch._dynamo.list_backends(exclude_tags=())


def backend_named(name: str) -> Callable[..., Any]:
    if name == "inductor":
        return torch._TorchCompileInductorWrapper(None, None, None)
    return torch._dynamo.lookup_backend(name)


def mark_dynamic(tensor: torch.Tensor, dimension: int) -> None:
    torch._dynamo.maybe_mark_dynamic(tensor, dimension)


def sizes_of_one_may_vary() -> Any:
    """Tracers otherwise take a size of 0 or 1 in the example for a constant."""
    config: Any = torch.fx.experimental._config
    return config.patch(backed_size_oblivious=True)


def packaged(program: torch.export.ExportedProgram, path: str) -> Callable[..., Any]:
    """Compile with AOTInductor and load the package. It raises `ValueError` for a wrong input."""
    with torch._inductor.config.patch(fx_graph_cache=False):
        torch._inductor.aoti_compile_and_package(program, package_path=path)
    package = torch._inductor.aoti_load_package(path)

    def call(*tensors: torch.Tensor) -> Any:
        # Without this, a package reads an input of another size as if it had the example's.
        with mock.patch.dict(os.environ, AOTI_RUNTIME_CHECK_INPUTS="1"):
            return package(*tensors)

    return call


class Sandbox:
    """Dynamo's process-wide memory, kept apart for the calls of one compiled model."""

    def __init__(self) -> None:
        self.graph_breaks: list[str] = []
        self._shapes_seen: Any = None
        self._known = {id(ref()) for ref in convert_frame.input_codes.seen}

    @contextmanager
    def entered(self) -> Iterator[None]:
        # Dynamo remembers sizes by source location, and would make them dynamic for the caller.
        callers, pgo._CODE_STATE = pgo._CODE_STATE, self._shapes_seen
        breaks = utils.counters["graph_break"].copy()
        try:
            with (
                # Past these limits Dynamo quietly runs eager.
                torch._dynamo.config.patch(
                    recompile_limit=1 << 20,
                    accumulated_recompile_limit=1 << 20,
                    suppress_errors=False,
                ),
                # Cached graphs can predate a change of configuration or of a lowering. Compiled
                # kernels stay cached: their key is their source.
                torch._functorch.config.patch(enable_autograd_cache=False),
                torch._inductor.config.patch(fx_graph_cache=False, fallback_random=True),
            ):
                yield
        finally:
            self._shapes_seen, pgo._CODE_STATE = pgo._CODE_STATE, callers
            self.graph_breaks.extend(utils.counters["graph_break"] - breaks)

    def close(self) -> None:
        """Drop compiled code, which would count against the caller's recompile limit."""
        tracker = convert_frame.input_codes
        ours = [c for ref in tracker.seen if (c := ref()) and id(c) not in self._known]
        for code in ours:
            eval_frame.reset_code(code)
            tracker.seen_ids.discard(id(code))
        tracker.seen[:] = [ref for ref in tracker.seen if id(ref()) in self._known and ref()]
