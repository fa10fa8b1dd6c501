"""Tensors from files, without running any code in them."""

import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from torchparity.core.errors import UsageError, one_line


def read(source: str | os.PathLike[str]) -> Any:
    path = Path(source).expanduser()
    if not path.is_file():
        raise UsageError(f"there is no file {source}")
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise UsageError(f"cannot read {source}: the known endings are {', '.join(_READERS)}")
    try:
        return reader(path)
    except pickle.UnpicklingError as error:
        raise UsageError(
            f"cannot read {source}: it is damaged, or holds objects other than tensors, which "
            "could run code when loaded; save tensors only, such as a state_dict()"
        ) from error
    except Exception as error:
        raise UsageError(f"cannot read {source}: {one_line(error)}") from error


def _torch(path: Path) -> Any:
    return torch.load(path, map_location="cpu", weights_only=True)


def _tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("=")))


def _npz(path: Path) -> dict[str, torch.Tensor]:
    with np.load(path, allow_pickle=False) as arrays:
        return {name: _tensor(array) for name, array in arrays.items()}


_READERS: dict[str, Callable[[Path], Any]] = {
    **dict.fromkeys([".pt", ".pth", ".bin", ".ckpt"], _torch),
    ".safetensors": safetensors.torch.load_file,
    ".npy": lambda path: _tensor(np.load(path, allow_pickle=False)),
    ".npz": _npz,
}
