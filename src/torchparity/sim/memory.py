"""A sim tensor is a plain tensor of the device, over memory that a CPU storage owns."""

from typing import Any

import torch

from torchparity._torch import private_use
from torchparity._torch.dispatch import aten

NAME = "sim"


def is_sim(tensor: torch.Tensor) -> bool:
    return not tensor.is_cpu and tensor.device.type == NAME


def host(tensor: torch.Tensor) -> torch.Tensor:
    """A CPU view of a sim tensor's memory."""
    storage: Any = tensor.untyped_storage()
    view = torch.empty(0, dtype=tensor.dtype, device="cpu")
    private_use.point_at(view, storage.host, tensor)
    view = view.conj() if tensor.is_conj() else view
    return aten("_neg_view")(view) if tensor.is_neg() else view


def adopt(view: torch.Tensor, tensor: torch.Tensor | None = None) -> torch.Tensor:
    """Make `tensor`, or a new one, a sim tensor over the memory of this CPU tensor."""
    view = view.resolve_conj().resolve_neg()
    tensor = private_use.blank_tensor(view.dtype) if tensor is None else tensor
    private_use.point_at(tensor, storage_over(view.untyped_storage()), view)
    return tensor


def storage_over(owner: torch.UntypedStorage) -> torch.UntypedStorage:
    storage: Any = private_use.storage_over(owner, torch.device(NAME, 0))
    # Torch keeps a storage's Python object for as long as any tensor uses the storage.
    storage.host = owner
    # The inherited one would ask for the device's allocator, which Python cannot supply.
    storage.clone = _Cloner(owner)
    return storage


class _Cloner:
    def __init__(self, owner: torch.UntypedStorage) -> None:
        self._owner = owner

    def __call__(self) -> torch.UntypedStorage:
        return storage_over(self._owner.clone())
