"""A state dict from a checkpoint into a module."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

from torchparity.core.errors import UsageError, one_line
from torchparity.load import files

_CONTAINERS = ("state_dict", "model_state_dict", "model", "module", "net")
_WRAPPERS = {"module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}
"""What DataParallel, torch.compile, FSDP and activation checkpointing put into names."""
_HOLDERS = {"model", "net", "network", "online_model", "ema", "ema_model", "model_ema", *_WRAPPERS}
"""What trainers call the attribute that holds the model."""

State = dict[str, Any]


def load_weights(module: nn.Module, source: str | os.PathLike[str]) -> None:
    content = files.read_checkpoint(source)
    own = module.state_dict(keep_vars=True)
    any_holder = isinstance(content, Mapping) and "pytorch-lightning_version" in content
    plain = _unwrapped_names(own)
    readings = [
        {name if name in own else plain.get(_unwrapped(name), name): v for name, v in part.items()}
        for state in _state_dicts(content, set())
        for part in _parts(state, any_holder)
    ]
    if not readings:
        raise UsageError(
            f"{source} holds no state dict; a whole pickled model could run code when loaded, "
            "so save its state_dict()"
        )
    state = max(readings, key=lambda reading: _fit(reading, own))
    # safetensors stores a tied weight under only one of its names.
    loaded = {id(own[name]): value for name, value in state.items() if name in own}
    state = {name: loaded[id(t)] for name, t in own.items() if id(t) in loaded} | state
    try:
        module.load_state_dict(state)
    except Exception as error:
        problems = [line.strip()[:240] for line in str(error).splitlines()[1:4]]
        heading = f"{source} does not fit the model:"
        raise UsageError("\n  ".join([heading, *(problems or [one_line(error)])])) from error


def _state_dicts(content: Any, seen: set[int]) -> Iterator[State]:
    """Every dict of tensors, the likeliest first. Averaged weights come last."""
    if id(content) in seen or not isinstance(content, Mapping | list | tuple):
        return
    seen.add(id(content))
    parts = content if isinstance(content, Mapping) else dict(enumerate(content))
    if parts is content and any(map(torch.is_tensor, parts.values())):
        yield {str(name): value for name, value in parts.items()}
    for key in sorted(parts, key=lambda key: (_is_average(str(key)), key not in _CONTAINERS)):
        yield from _state_dicts(parts[key], seen)


def _parts(state: State, any_holder: bool, depth: int = 4) -> Iterator[State]:
    """The state dict, and what lies under each prefix that may stand for the whole model."""
    yield state
    groups: dict[str, State] = {}
    for name, value in state.items() if depth else ():
        head, _, rest = name.partition(".")
        if rest and (any_holder or head in _HOLDERS):
            groups.setdefault(head, {})[rest] = value
    for head in sorted(groups, key=_is_average):
        yield from _parts(groups[head], any_holder, depth - 1)


def _is_average(name: str) -> bool:
    return not {"ema", "swa"}.isdisjoint(name.lower().split("_"))


def _unwrapped(name: str) -> str:
    *path, last = name.split(".")
    return ".".join([*(part for part in path if part not in _WRAPPERS), last])


def _unwrapped_names(own: Mapping[str, Any]) -> dict[str, str]:
    """The model's names by their plain form, unless a real child called `module` confuses two."""
    plain = {_unwrapped(name): name for name in own}
    return plain if len(plain) == len(own) else {}


def _fit(state: State, own: Mapping[str, Any]) -> tuple[int, int, int]:
    """Most names in common, then most shapes, then fewest other names."""
    shared = [(value, own[name]) for name, value in state.items() if name in own]
    dense = (p for p in shared if all(map(torch.is_tensor, p)) and not nn.parameter.is_lazy(p[1]))
    alike = sum(theirs.shape == ours.shape for theirs, ours in dense)
    return len(shared), alike, -len(state) if shared else 0
