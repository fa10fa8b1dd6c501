"""A state dict from a file into a module."""

import os
from collections.abc import Mapping

import torch
from torch import nn

from torchparity.core.errors import UsageError
from torchparity.load import files

_CONTAINERS = ("state_dict", "model_state_dict", "model")
_PREFIXES = ("module.", "_orig_mod.")


def load_weights(module: nn.Module, source: str | os.PathLike[str]) -> None:
    state = files.read(source)
    while isinstance(state, Mapping) and (
        key := next((k for k in _CONTAINERS if isinstance(state.get(k), Mapping)), None)
    ):
        state = state[key]
    if not isinstance(state, Mapping) or not any(map(torch.is_tensor, state.values())):
        raise UsageError(f"{source} holds no state dict")
    own = module.state_dict(keep_vars=True)
    state = {_own_name(str(name), own): value for name, value in state.items()}
    # safetensors stores a tied weight under only one of its names.
    loaded = {id(own[name]): value for name, value in state.items() if name in own}
    state = {name: loaded[id(t)] for name, t in own.items() if id(t) in loaded} | state
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        problems = [line.strip()[:240] for line in str(error).splitlines()[1:4]]
        raise UsageError("\n  ".join([f"{source} does not fit the model:", *problems])) from error


def _own_name(name: str, own: Mapping[str, torch.Tensor]) -> str:
    """The name without what DistributedDataParallel and torch.compile put before it."""
    while name not in own and name.startswith(_PREFIXES):
        name = name.partition(".")[2]
    return name
