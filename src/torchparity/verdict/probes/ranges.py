"""Whether a probe is fair to a type of narrow range."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from torchparity.core import nest
from torchparity.core.measure import Ruler
from torchparity.core.observe import on_cpu
from torchparity.core.recorder import tracking_modules
from torchparity.core.reference import Reference
from torchparity.core.trial import Example, is_inexact


def out_of_range(reference: Reference, example: Example, dtype: torch.dtype) -> set[str]:
    """The modules and buffers that eager gives, or gets back, a value that `dtype` cannot hold.

    Such a module overflows in any implementation. Raises what eager raises.
    """
    found: set[str] = set()
    stack = [""]

    def look(values: object) -> None:
        if not all(_fits(t, dtype) for t in nest.tensors(values).values() if is_inexact(t)):
            found.add(stack[-1])

    def enter(path: str, *arguments: object) -> None:
        stack.append(path)
        look(arguments)

    def leave(output: object) -> None:
        look(output)
        stack.pop()

    @contextmanager
    def watch(module: nn.Module) -> Iterator[None]:
        with tracking_modules(module, enter, leave):
            yield
        buffers = (pair for pair in module.named_buffers() if is_inexact(pair[1]))
        found.update(name for name, buffer in buffers if not _fits(buffer, dtype))

    look((example.args, example.kwargs))
    look(reference.outputs_for(example, watch))
    return found


def _fits(tensor: torch.Tensor, dtype: torch.dtype) -> bool:
    tensor, limits = on_cpu(tensor), torch.finfo(dtype)
    peak = tensor.abs().nan_to_num(0, 0).max().item() if tensor.numel() else 0
    return not peak or (peak <= limits.max and Ruler(tensor).rms >= limits.tiny)
