"""Torch functions that take another path for any tensor subclass, and the way back to the real one.

Their C++ asks whether an argument is a subclass, above the level at which the engine sees ops.
"""

from collections.abc import Callable
from typing import Any

import torch

from torchparity._torch.meta_tensors import swap_contents
from torchparity.meta.layout import each
from torchparity.meta.real import is_temporary
from torchparity.meta.tensor import MetaTensor, blank, has_values, layout_of
from torchparity.meta.watch import DataFree

_WRITING = frozenset(["__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__"])
Formula = Callable[[torch.Tensor, torch.Tensor, tuple[int, ...]], torch.Tensor]
"""From an input, its result's gradient and the reduced dimension, a tensor of the right layout."""


def _contiguous(x: torch.Tensor, *_: Any) -> torch.Tensor:
    return x.new_empty(x.shape)


def _like_input(x: torch.Tensor, *_: Any) -> torch.Tensor:
    return torch.empty_like(x)


def _quotient(x: torch.Tensor, gradient: torch.Tensor, dims: tuple[int, ...]) -> torch.Tensor:
    """As for an input without zeros."""
    if dims and gradient.ndim < x.ndim:
        gradient = gradient.unsqueeze(dims[0])
    return gradient * (gradient.new_empty(gradient.shape) / x)


_GRADIENTS: dict[str, Formula] = {
    "MaxBackward1": _contiguous,
    "MinBackward1": _contiguous,
    "MedianBackward0": _contiguous,
    "NanmedianBackward0": _contiguous,
    "ProdBackward0": _quotient,
    "ProdBackward1": _quotient,
    "MaskedSelectBackward0": _like_input,
    "LinalgHouseholderProductBackward0": _like_input,
    "OrmqrBackward0": _like_input,
}


def _with_real_gradient(func: Any, *args: Any, **kwargs: Any) -> Any:
    result = func(*args, **kwargs)
    node = getattr(result, "grad_fn", None)
    if node is None or node.name() not in _GRADIENTS:
        return result
    formula, x = _GRADIENTS[node.name()], layout_of(args[0] if args else kwargs["input"])
    dims = tuple(d for d in (*args[1:2], kwargs.get("dim")) if isinstance(d, int))

    def restride(gradients: Any, upstream: Any) -> Any:
        if not isinstance(gradients[0], MetaTensor) or torch.is_grad_enabled():
            return None
        return formula(blank(x), upstream[0], dims).to(x.dtype), *gradients[1:]

    node.register_hook(restride)
    return result


def _one_hot(func: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
    return func(*args, **kwargs).clone(memory_format=torch.contiguous_format)


def _with_data_free_temporaries(func: Any, *args: Any, **kwargs: Any) -> Any:
    """They write into tensors that they make from real operands, such as a first hidden state."""
    with DataFree(None):
        return func(*args, **kwargs)


def free_destination(func: Any, args: Any, kwargs: Any) -> None:
    """Make a module's real temporary data-free, if this call writes something data-free to it."""
    name, target = getattr(func, "__name__", ""), args[0]
    writes = name in _WRITING or (name.endswith("_") and not name.endswith("__"))
    if not writes or all(map(has_values, each((args, kwargs), torch.Tensor))):
        return
    if is_temporary(target):
        with DataFree(None):
            copy = target.clone()
        swap_contents(target, copy)
        target.__class__, copy.__class__ = MetaTensor, torch.Tensor
        vars(target).update(vars(copy))


def _named(names: str) -> list[Any]:
    owners = torch, torch.Tensor, torch.linalg, torch.nn.functional
    return [getattr(owner, n) for owner in owners for n in names.split() if hasattr(owner, n)]


DETOURS: dict[Any, Callable[..., Any]] = {
    torch.nn.functional.one_hot: _one_hot,
    **dict.fromkeys(
        _named("max min median nanmedian prod masked_select householder_product orgqr ormqr"),
        _with_real_gradient,
    ),
}
OUTSIDE_MODE: dict[Any, Callable[..., Any]] = dict.fromkeys(
    _named(
        """rnn_tanh rnn_relu gru lstm rnn_tanh_cell rnn_relu_cell gru_cell lstm_cell
        linear_cross_entropy"""
    ),
    _with_data_free_temporaries,
)
