"""Registering the device and its kernels with torch."""

import contextlib
import types
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from torchparity._torch import private_use
from torchparity._torch.dispatch import aten
from torchparity.core.errors import UsageError
from torchparity.sim import autocast, convolution, matmul, memory, recurrent
from torchparity.sim.launch import launch
from torchparity.sim.memory import NAME

KERNELS: dict[str, Callable[..., Any]] = matmul.KERNELS | convolution.KERNELS | recurrent.KERNELS
"""Our own kernels by ATen name, as functions of CPU tensors. Other ops use the CPU's kernels."""

_METADATA_ONLY = """as_strided view _reshape_alias unfold view_as_real view_as_complex is_set_to
    set_.source_Storage set_.source_Storage_storage_offset set_.source_Tensor"""
_libraries: list[torch.library.Library] = []  # kernels last as long as these do


def is_installed() -> bool:
    return bool(_libraries)


def install() -> None:
    """Register the device for the rest of this process, so that `model.to("sim")` works.

    Torch has one slot for such a device, which backends like torch_npu need as well.
    """
    if is_installed():
        return
    if occupant := private_use.occupant():
        raise UsageError(f"sim cannot be installed: torch's one slot for it is taken by {occupant}")
    private_use.occupy(NAME, _module())
    ops, everything = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    _libraries.extend([ops, everything])

    kernels: dict[str, Callable[..., Any]] = {
        name: partial(_run, name) for name in [*private_use.ops_with_kernel("CPU"), *KERNELS]
    }
    kernels |= {name: private_use.with_cpu_kernel(aten(name)) for name in _METADATA_ONLY.split()}
    kernels["copy_"] = _copy
    kernels["_to_copy"] = _to_copy
    kernels["_efficientzerotensor"] = lambda size, **options: torch.zeros(size, **options)
    kernels["set_"] = lambda tensor: memory.adopt(torch.empty(0, device="cpu"), tensor)
    # Without this, `.to()` replaces each parameter, and so unties shared ones.
    kernels["_has_compatible_shallow_copy_type"] = lambda a, b: a.layout == b.layout
    with warnings.catch_warnings(action="ignore"):
        for name, kernel in kernels.items():
            ops.impl(name, kernel, private_use.KEY)
    everything.fallback(
        lambda op, *args, **kwargs: launch(op, op, *args, **kwargs), private_use.KEY
    )

    for name, kernel in autocast.kernels().items():
        ops.impl(name, kernel, f"Autocast{private_use.KEY}")
    everything.fallback(torch.library.fallthrough_kernel, f"Autocast{private_use.KEY}")

    # Torch starts its device threads at the first backward pass, which may be long past.
    torch.autograd.set_multithreading_enabled(False)


def _run(name: str, /, *args: Any, **kwargs: Any) -> Any:
    op = aten(name)
    return launch(op, KERNELS.get(name, op), *args, **kwargs)


def _copy(target: torch.Tensor, source: torch.Tensor, non_blocking: bool = False) -> torch.Tensor:
    into, out_of = (memory.host(t) if memory.is_sim(t) else t for t in (target, source))
    into.copy_(out_of)
    return target


def _to_copy(tensor: torch.Tensor, **options: Any) -> torch.Tensor:
    """Copies always block: the other kind needs pinned memory."""
    options["non_blocking"] = False
    return private_use.with_cpu_kernel(aten("_to_copy"))(tensor, **options)


def _module() -> types.ModuleType:
    """`torch.sim`. Its random numbers are the CPU's."""
    module = types.ModuleType(f"torch.{NAME}")
    vars(module).update(
        is_available=lambda: False,
        is_initialized=lambda: True,
        device_count=lambda: 1,
        current_device=lambda: 0,
        device=lambda device: contextlib.nullcontext(),
        synchronize=lambda device=None: None,
        manual_seed_all=lambda seed: None,
        get_rng_state=lambda device=None: torch.get_rng_state(),
        set_rng_state=lambda state, device=None: torch.set_rng_state(state),
        get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
    )
    return module
