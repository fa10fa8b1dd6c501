"""Rules that users give."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torchparity._torch.meta_ops import overloads, schema_of
from torchparity.core.errors import UsageError
from torchparity.meta import memo


@dataclass(frozen=True)
class Custom:
    rule: Callable[..., Any]
    flops: Callable[..., int] | None


CUSTOM: dict[int, Custom] = {}
"""By the `id` of the overload."""


def register_rule(
    op: Any, rule: Callable[..., Any] | None = None, *, flops: Callable[..., int] | None = None
) -> Any:
    """Say what `op` returns for data-free arguments. Without `rule`, this is a decorator.

    `op` is a `torch.library.custom_op`, something from `torch.ops`, or a name like `"lib::op"`.
    `rule` takes the op's arguments and builds results with the right layouts, and `flops` takes
    them and returns a count. A rule wins over the built-in one. Torch itself is not changed.

    >>> import torch
    >>> from torchparity.meta import MetaTensor
    >>> @torch.library.custom_op("example::halve", mutates_args=())
    ... def halve(x: torch.Tensor) -> torch.Tensor:
    ...     return torch.from_numpy(x.numpy()[::2].copy())
    >>> @register_rule(halve)
    ... def _(x):
    ...     return x.new_empty((len(x) + 1) // 2, *x.shape[1:])
    >>> halve(MetaTensor(torch.empty(9, 4))).shape
    torch.Size([5, 4])
    """
    try:
        found = overloads(op)
    except AttributeError:
        found = []
    if not found:
        raise UsageError(
            f"{op!r} is not a registered op: pass a torch.library.custom_op, "
            "torch.ops.namespace.name or 'namespace::name'"
        )

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        for overload in found:
            CUSTOM[id(schema_of(overload).op)] = Custom(function, flops)
        memo.forget()
        return function

    return register if rule is None else register(rule)
