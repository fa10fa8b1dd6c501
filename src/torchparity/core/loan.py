"""Running a large model on its owner's weights, which nothing may write to."""

from collections.abc import Iterable
from typing import Any

from torch import nn

from torchparity._torch.dispatch import (
    RUNNING_STATISTICS,
    AtenMode,
    named_arguments,
    op_name,
    written_arguments,
)
from torchparity.core import copying, nest

LARGE = 1 << 28
"""The bytes of parameters from which a copy is worth avoiding."""


def weight_bytes(module: nn.Module) -> int:
    return sum(p.numel() * p.itemsize for p in module.parameters() if not nn.parameter.is_lazy(p))


def address(value: Any) -> int | None:
    """Of the memory of an ordinary tensor."""
    return value.untyped_storage().data_ptr() if copying.is_plain(value) else None


def sharing(parameters: Iterable[nn.Parameter]) -> dict[int, nn.Parameter]:
    """For a `Copier`: new parameters on the same memory."""
    return {
        id(p): copying.parameter_like(p, p.detach())
        for p in parameters
        if copying.is_plain(p) and p.is_cpu
    }


class Loan:
    def __init__(self, module: nn.Module) -> None:
        self.addresses = {address(p) for p in sharing(module.parameters()).values()}
        self.broken = False
        """Whether the model tried to write, so that it needs weights of its own after all."""

    def guard(self) -> AtenMode:
        return _Guard(self)


class _Guard(AtenMode):
    def __init__(self, loan: Loan) -> None:
        super().__init__()
        self._loan = loan

    def run(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        names = RUNNING_STATISTICS if op_name(op) == "native_batch_norm" else written_arguments(op)
        if names:
            given = named_arguments(op, args, kwargs)
            written = nest.tensors([given[name] for name in names]).values()
            if not self._loan.addresses.isdisjoint(map(address, written)):
                self._loan.broken = True
                raise RuntimeError("the model writes to its parameters")
        return op(*args, **kwargs)
