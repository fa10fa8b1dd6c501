"""What autograd knows but does not publish."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.autograd.function import _SingleLevelFunction


def version(tensor: torch.Tensor) -> int:
    """A counter that grows when the tensor, or a view of it, is written in place."""
    return 0 if tensor.is_inference() else tensor._version


def gradient_hooks(tensor: torch.Tensor) -> list[Callable[..., Any]]:
    return list((tensor._backward_hooks or {}).values()) if tensor.requires_grad else []


def next_node() -> int:
    """The number that the next node of the backward graph will get."""
    return torch.autograd._get_sequence_nr()


def running_node() -> int | None:
    """The number of the node that the backward pass is in."""
    node = torch._C._current_autograd_node()
    return None if node is None else node._sequence_nr()


def edge(tensor: torch.Tensor) -> tuple[Any, int] | None:
    """Where its gradient goes, as in a node's `next_functions`."""
    if not (tensor.requires_grad and torch.is_grad_enabled()):
        return None
    found = torch.autograd.graph.get_gradient_edge(tensor)
    return found.node, found.output_nr


def nodes_since(number: int, ends: Iterable[Any]) -> list[Any]:
    """The nodes that lead to `ends` and are not older than `next_node()` was at `number`."""
    pending, found = list(ends), []
    while pending:
        node = pending.pop()
        if node and node not in found and number <= node._sequence_nr() < next_node():
            found.append(node)
            pending.extend(following for following, _ in node.next_functions)
    return found


def leaves_behind(outputs: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    """The tensors whose `.grad` a backward pass from `outputs` would write."""
    found = [output for output in outputs if output.grad_fn is None]
    pending: list[Any] = [output.grad_fn for output in outputs]
    seen = set()
    while pending:
        node = pending.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        if isinstance(node, torch._C._functions.AccumulateGrad):  # type: ignore[attr-defined]
            found.append(node.variable)
        pending.extend(following for following, _ in node.next_functions)
    return found


@contextmanager
def intercepting_functions(handler: Callable[..., Any]) -> Iterator[None]:
    """Route each custom `autograd.Function` call through `handler(cls, call, args, kwargs)`.

    Function modes do not see these calls. `Function.apply` ends in `super().apply`, so a method on
    its base class also catches callers that bound `apply` earlier.
    """

    def apply(cls: type, *args: Any, **kwargs: Any) -> Any:
        return handler(cls, super(_SingleLevelFunction, cls).apply, args, kwargs)  # type: ignore[misc]

    _SingleLevelFunction.apply = classmethod(apply)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        del _SingleLevelFunction.apply  # type: ignore[attr-defined]
