"""Making a torch device in Python, in the one slot that torch keeps for outside backends."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils import backend_registration

KEY = "PrivateUse1"
_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_SET_STORAGE = torch.ops.aten.set_.source_Storage_storage_offset


def occupant() -> str | None:
    """The name of the backend in the slot."""
    name = torch._C._get_privateuse1_backend_name()
    return None if name == "privateuseone" else name


def occupy(name: str, module: object) -> None:
    class Hooks(backend_registration._DummyPrivateUse1Hook):
        def is_available(self) -> bool:
            return False  # or it would become `torch.accelerator`, and break `pin_memory`

    vars(module)["_is_in_bad_fork"] = lambda: False  # which `torch.manual_seed` asks
    backend_registration._setup_privateuseone_for_python_backend(name, module, Hooks())


def storage_over(host: torch.UntypedStorage, device: torch.device) -> torch.UntypedStorage:
    """Device storage at the address of `host`. It does not own the memory."""
    return torch._C._construct_storage_from_data_pointer(host.data_ptr(), device, host.nbytes())  # type: ignore[return-value]


def blank_tensor(dtype: torch.dtype) -> torch.Tensor:
    return torch._C._acc.create_empty_tensor((0,), dtype)


def point_at(tensor: torch.Tensor, storage: torch.UntypedStorage, like: torch.Tensor) -> None:
    """Give a tensor of any device this storage, and the geometry of `like`."""
    layout = like.storage_offset(), like.shape, like.stride()
    _SET_STORAGE.redispatch(_CPU, tensor, storage, *layout)


def with_cpu_kernel(op: Any) -> Callable[..., Any]:
    """The CPU's kernel on device tensors, for ops that touch only metadata."""
    return lambda *args, **kwargs: op.redispatch(_CPU, *args, **kwargs)


def ops_with_kernel(key: str) -> list[str]:
    """Names such as `add.Tensor`."""
    names = torch._C._dispatch_get_registrations_for_dispatch_key(key)
    return [name.removeprefix("aten::") for name in names if name.startswith("aten::")]


def without_autocast() -> Any:
    keys = torch._C.DispatchKeySet(torch._C._dispatch_key_parse(f"Autocast{KEY}"))
    return torch._C._ExcludeDispatchKeyGuard(keys)
