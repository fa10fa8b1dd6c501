"""numpy arrays and float64 data, as the model can take them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from torchparity.core import copying, nest
from torchparity.core.trial import Example, as_module


def from_arrays(example: Example, model: Callable[..., Any]) -> Example:
    """Arrays become tensors, unless it is arrays that the model wants."""

    def as_tensors(dtype: torch.dtype | None) -> Example:
        def swap(_: str, array: np.ndarray) -> Any:
            return _cast(nest.from_numpy(array), dtype) if array.dtype.kind in "biufc" else array

        parts = example.args, example.kwargs
        args, kwargs = nest.replace(parts, swap, kind=np.ndarray)
        return replace(example, args=args, kwargs=kwargs)

    if not any(isinstance(x, np.ndarray) for _, x in nest.leaves((example.args, example.kwargs))):
        return example
    options = [as_tensors(_dtype(model)), as_tensors(torch.get_default_dtype()), example]
    return _accepted(options, model)


def from_file(example: Example, model: Callable[..., Any], is_numpy: bool) -> Example:
    """float64 is numpy's default, so it takes the model's dtype. In other files it may be meant."""
    if not any(t.dtype == torch.float64 for t in example.tensors().values()):
        return example
    dtype = _dtype(model)
    cast = example.swapped(lambda _, t: _cast(t, dtype or torch.get_default_dtype()))
    return cast if is_numpy and dtype else _accepted([example, cast], model)


def _cast(tensor: torch.Tensor, dtype: torch.dtype | None) -> torch.Tensor:
    return tensor.to(dtype) if dtype and tensor.dtype == torch.float64 else tensor


def _dtype(model: Callable[..., Any]) -> torch.dtype | None:
    """Of the model's weights, or else of its buffers, if they have just one."""
    held = copying.captured(model).values()
    modules = [part for part in held if isinstance(part, nn.Module)]
    weights = [p for module in modules for p in module.parameters()]
    others = [*held, *(buffer for module in modules for buffer in module.buffers())]
    dtypes = {
        t.dtype for t in weights or others if isinstance(t, torch.Tensor) and t.is_floating_point()
    }
    return dtypes.pop() if len(dtypes) == 1 else None


def _accepted(options: list[Example], model: Callable[..., Any]) -> Example:
    """The first that a copy of the model runs on. If none, the check will say what is wrong."""
    for option in options:
        try:
            private, call = copying.clone(as_module(model)), option.copied()
            with torch.no_grad():
                private(*call.args, **call.kwargs)
        except (Exception, SystemExit):
            continue
        return option
    return options[0]
