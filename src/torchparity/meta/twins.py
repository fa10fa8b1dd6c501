"""Data-free copies of real tensors and models."""

from typing import Any, TypeVar

import torch

from torchparity._torch.meta_tensors import share_storage, storage_id, without_torch_function
from torchparity.core.copying import Copier
from torchparity.meta.layout import dense
from torchparity.meta.tensor import MetaTensor, blank, imitate

T = TypeVar("T")
_TABLES = frozenset(k for k, v in vars(torch.nn.Module()).items() if isinstance(v, dict | set))


def twin(tensor: torch.Tensor, values: bool = True, device: Any = None) -> MetaTensor:
    """A data-free leaf like `tensor`, and a parameter if that is one.

    With `values`, a small tensor that needs no gradient keeps a copy of its values. Unlike
    `MetaTensor(tensor)`, that includes floating ones, such as the constants in a model's buffers.
    """
    return imitate(tensor, device, values and not tensor.requires_grad)


def data_free(
    value: T, device: Any = None, floats: bool = True, dtype: torch.dtype | None = None
) -> T:
    """A copy of a model, or of any nest of tensors, that holds no data. Ties and overlaps are kept.

    Without `floats`, only integer and boolean tensors keep their values. `dtype` converts the
    floating ones.

    >>> model = data_free(torch.nn.Linear(4, 2))
    >>> model(torch.randn(3, 4)).sum().backward()
    >>> model.weight.grad
    MetaTensor(size=(2, 4), dtype=torch.float32)
    """
    with without_torch_function():
        return _Twins(device, floats, dtype).copy(value)


class _Twins(Copier):
    def __init__(self, device: Any, floats: bool, dtype: torch.dtype | None) -> None:
        super().__init__()
        self._device, self._floats, self._dtype = device, floats, dtype
        self._shared: dict[int, MetaTensor] = {}

    def _copy(self, value: Any) -> Any:
        if not isinstance(value, torch.nn.Module) or isinstance(value, torch.jit.ScriptModule):
            return super()._copy(value)
        # Most of a module is empty tables of hooks, which nothing else refers to.
        copy = self._memo[id(value)] = object.__new__(type(value))
        vars(copy).update(
            {
                name: type(part)() if name in _TABLES and not part else self.copy(part)
                for name, part in vars(value).items()
            }
        )
        return copy

    def tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        if torch.nn.parameter.is_lazy(tensor):
            return super().tensor(tensor)
        inexact = tensor.is_floating_point() or tensor.is_complex()
        copy = twin(tensor, self._floats or not inexact, self._device)
        if tensor.is_floating_point() and self._dtype not in (None, tensor.dtype):
            copy.data = copy.data.to(self._dtype)
        elif copy._known is None:
            first = self._shared.setdefault(storage_id(tensor), copy)
            if first is not copy:  # the second view of a storage
                nbytes = tensor.untyped_storage().nbytes()
                if first.untyped_storage().nbytes() < nbytes:
                    share_storage(first, blank(dense((nbytes,), torch.uint8)))
                share_storage(copy, first)
        vars(copy).update({k: v for k, v in vars(tensor).items() if k not in ("_layout", "_known")})
        return copy
