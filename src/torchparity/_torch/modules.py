"""What an `nn.Module` keeps to itself."""

from typing import Any

from torch import nn

MODULE_FIELDS = frozenset(vars(nn.Module()))
"""What every module has in its `__dict__`."""
REGISTRIES = ("_parameters", "_buffers", "_modules")
"""The dictionaries among those, in which it files what is assigned to it."""


def unset_buffers(module: nn.Module) -> list[str]:
    """The buffers that are registered as `None`, which `named_buffers` leaves out."""
    return [name for name, buffer in module._buffers.items() if buffer is None]


def assigned_in(module: nn.Module, name: str) -> dict[str, Any]:
    """Where a tensor that is assigned to this name goes."""
    return module._buffers if name in module._buffers else vars(module)


def uncompiled(model: Any) -> Any:
    """What `torch.compile` wrapped, or else the model itself."""
    return getattr(model, "_orig_mod", model)


def submodules(module: nn.Module) -> dict[str, nn.Module | None]:
    """Its children by name, with the repeats that `named_children` leaves out."""
    return dict(module._modules)


def has_private_reset(module: nn.Module) -> bool:
    """Attention initialises itself in a method that FSDP does not call."""
    return hasattr(module, "_reset_parameters")


def observed_class(quantized: Any) -> type[nn.Module]:
    """The float class that a quantised one's `from_observed` takes."""
    return quantized._FLOAT_MODULE
