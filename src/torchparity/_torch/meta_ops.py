"""What an op's schema and registrations say, and running one of its kernels."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from torchparity._torch.dispatch import boxed_positions

_C: Any = torch._C
IMPLICIT = "CompositeImplicitAutograd"
_EXPLICIT = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")


@dataclass(frozen=True, eq=False)
class Schema:
    op: Any
    namespace: str
    name: str
    """`add_` for `aten.add_.Tensor`."""
    arguments: tuple[str, ...]
    defaults: tuple[Any, ...]
    written: tuple[str, ...]
    outs: tuple[str, ...]
    returned: tuple[str | None, ...]
    """For each result, the written argument that it is."""
    is_view: bool
    tags: frozenset[str]

    @cached_property
    def family(self) -> str:
        """The name without the mark of an in-place op. Ops from outside ATen keep a namespace."""
        if self.namespace != "aten":
            return f"{self.namespace}::{self.name}"
        return self.name if self.name.endswith("__") else self.name.removesuffix("_")

    @cached_property
    def _boxed(self) -> tuple[int, ...]:
        return boxed_positions(self.op)

    def bind(self, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
        given = (*args, *self.defaults[len(args) :])
        return dict(zip(self.arguments, given, strict=True)) | kwargs

    def has_kernel(self, key: str) -> bool:
        return bool(_C._dispatch_has_kernel_for_dispatch_key(self.op.name(), key))

    def explicit_kernel(self) -> str | None:
        """The key of a kernel that is made of other ops, if the CPU runs that one."""
        return None if self.has_kernel("CPU") else next(filter(self.has_kernel, _EXPLICIT), None)

    def call(self, args: Any, kwargs: dict[str, Any], key: str | None = None) -> Any:
        """Run the op, or only its kernel for `key`, on arguments as a handler gets them."""
        args = list(args)
        for index in self._boxed:
            if index < len(args) and isinstance(args[index], int | float | complex):
                args[index] = torch.tensor(args[index])
        if key is None:
            return self.op(*args, **kwargs)
        return self.op._op_dk(getattr(_C.DispatchKey, key), *args, **kwargs)


_SCHEMAS: dict[int, Schema] = {}


def schema_of(op: Any) -> Schema:
    """Kept by `id`, as an op hashes in Python. The schema keeps its op alive."""
    return _SCHEMAS.get(id(op)) or _SCHEMAS.setdefault(id(op), _read(op))


def _read(op: Any) -> Schema:
    arguments = op._schema.arguments
    aliases = {a.name: a.alias_info for a in arguments if a.alias_info}
    written = {name: info.before_set for name, info in aliases.items() if info.is_write}
    results = [r.alias_info and r.alias_info.before_set for r in op._schema.returns]
    namespace, _, name = op._schema.name.partition("::")
    return Schema(
        op,
        namespace,
        name,
        tuple(a.name for a in arguments),
        tuple(a.default_value for a in arguments),
        tuple(written),
        tuple(a.name for a in arguments if a.is_out),
        tuple(next((n for n, s in written.items() if s == r), None) for r in results),
        len(aliases) > len(written),
        frozenset(tag.name for tag in op.tags),
    )


def overloads(op: Any) -> list[Any]:
    """The overloads that a name, a packet, a `custom_op` or an overload stands for."""
    if isinstance(op, str):
        namespace, _, name = op.replace("::", ".").partition(".")
        op = getattr(torch.ops, namespace)
        for part in name.split("."):
            op = getattr(op, part)
    op = getattr(op, "_opoverload", op)
    if isinstance(op, torch._ops.OpOverloadPacket):
        return [getattr(op, name) for name in op.overloads()]
    return [op] if isinstance(op, torch._ops.OpOverload) else []


@contextmanager
def only_mode(mode: Any) -> Iterator[None]:
    """Let this dispatch mode see the block, and hide it from all the others."""
    others = [_C._pop_torch_dispatch_stack(None) for _ in range(_C._len_torch_dispatch_stack())]
    _C._push_on_torch_dispatch_stack(mode)
    try:
        with _C.DisableTorchFunction():
            yield
    finally:
        _C._pop_torch_dispatch_stack(None)
        for other in reversed(others):
            _C._push_on_torch_dispatch_stack(other)


def finished_work() -> Any:
    """What a collective op returns for its caller to wait on."""
    work = _C._distributed_c10d.FakeWork()
    return work.boxed()


def convolution_is_channels_last(given: list[Any], lifted: list[Any], settings: Any) -> Any:
    """The CPU's backend for `(input, weight, bias)`, which checks their shapes, and its format.

    `lifted` is the input and weight as the backend gets them. No data is read.
    """
    backend = _C._select_conv_backend(*given, *settings)
    chosen = _C._conv_determine_backend_memory_format(*lifted, backend)
    return backend.name, chosen != torch.contiguous_format
