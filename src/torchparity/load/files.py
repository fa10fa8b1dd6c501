"""Tensors from files, without running any code in them."""

import json
import os
import pickle
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from torchparity.core import nest
from torchparity.core.errors import UsageError, one_line
from torchparity.load import inert

_TORCH = (".pt", ".pth", ".bin", ".ckpt", ".tar")
_SHARD = re.compile(r"(?P<stem>.*)-(?P<number>\d{1,6})-of-(?P<count>\d{1,6})(?P<ending>\.\w+)")


def read(source: str | os.PathLike[str], checkpoint: bool = False) -> Any:
    """In a `checkpoint`, the objects that a trainer saved beside the tensors are left out."""
    path = Path(source).expanduser()
    if not os.path.isfile(path):
        raise UsageError(f"there is no file {source}")
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise UsageError(f"cannot read {source}: the known endings are {', '.join(_READERS)}")
    try:
        content = (_checkpoint if checkpoint and reader is _torch else reader)(path)
    except pickle.UnpicklingError as error:
        raise UsageError(
            f"cannot read {source}: it is damaged, or holds objects other than tensors, which "
            "could run code when loaded; save tensors only, such as a state_dict()"
        ) from error
    except Exception as error:
        hint = "it is damaged, cut short or of another format"
        raise UsageError(f"cannot read {source}: {hint} ({one_line(error)})") from error
    nest.require_bounded(content, str(source))
    return content


def read_checkpoint(source: str | os.PathLike[str]) -> Any:
    """From a file, or from shards given as their folder, their index or any one of them."""
    path = Path(source).expanduser()
    if os.path.isdir(path):
        path = _in_folder(path)
    shards = _shards(path) if os.path.isfile(path) else []
    if not shards:
        return read(path, checkpoint=True)
    if absent := [shard for shard in shards if not shard.is_file()]:
        raise UsageError(f"{source} has {len(shards)} shards, but there is no file {absent[0]}")
    merged: dict[str, Any] = {}
    for shard in shards:
        if not isinstance(content := read(shard, checkpoint=True), dict):
            raise UsageError(f"{shard} holds no state dict")
        merged |= content
    return merged


def _in_folder(folder: Path) -> Path:
    """As in a Hugging Face folder, safetensors come before pickles."""
    pickles = [f"*{ending}" for ending in _TORCH]
    for patterns in (
        ["*.safetensors.index.json"],
        ["*.safetensors"],
        ["*.index.json"],
        ["pytorch_model*.bin"],
        pickles,
    ):
        found = sorted(p for glob in patterns for p in folder.glob(glob) if p.name[0] != ".")
        sets = {_SHARD.sub(r"\g<stem>\g<ending>", path.name): path for path in reversed(found)}
        if len(sets) > 1:
            names = ", ".join(sorted(path.name for path in sets.values())[:4])
            raise UsageError(f"{folder} holds several sets of weights; name one: {names}")
        if found:
            return found[0]
    raise UsageError(f"the folder {folder} holds no .safetensors or .pt file")


def _shards(path: Path) -> list[Path]:
    """All the files of the set that `path` lists or belongs to. None if it stands alone."""
    if path.suffix.lower() == ".json":
        return _listed(path)
    if not (match := _SHARD.fullmatch(path.name)):
        return []
    stem, number, count, ending = match.groups()
    names = [f"{stem}-{n:0{len(number)}}-of-{count}{ending}" for n in range(int(count) + 1)]
    first = 0 if path.with_name(names[0]).exists() else 1
    return [path.with_name(name) for name in names[first : first + int(count)]]


def _listed(index: Path) -> list[Path]:
    try:
        names = json.loads(index.read_bytes())["weight_map"].values()
        return [index.parent / name for name in sorted(set(names))]
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(
            f"cannot read {index}: an index of shards is JSON with a `weight_map` from names "
            f"to files ({one_line(error)})"
        ) from error


def _torch(path: Path, mmap: bool = False) -> Any:
    return torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)


def _checkpoint(path: Path) -> Any:
    if not zipfile.is_zipfile(path):  # the format before torch 1.6
        return _torch(path)
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    with torch.serialization.safe_globals([(inert.stand_in(name), name) for name in names]):
        return _torch(path, mmap=True)  # so that an optimiser's state is never read


def _npz(path: Path) -> dict[str, torch.Tensor]:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
        return {name: nest.from_numpy(array) for name, array in arrays.items()}


_READERS: dict[str, Callable[[Path], Any]] = {
    **dict.fromkeys(_TORCH, _torch),
    ".safetensors": safetensors.torch.load_file,
    ".npy": lambda path: nest.from_numpy(np.load(path, allow_pickle=False)),
    ".npz": _npz,
}
