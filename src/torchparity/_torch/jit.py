"""What TorchScript remembers between calls."""

from typing import Any

import torch
from torch import nn
from torch.jit._recursive import concrete_type_store


def script(module: nn.Module) -> Any:
    """`torch.jit.script`, whose failure does not turn the next one into "Can't redefine method"."""
    try:
        return torch.jit.script(module)
    except BaseException:
        for types in concrete_type_store.type_store.values():
            types[:] = [known for known in types if known in concrete_type_store.methods_compiled]
        raise
