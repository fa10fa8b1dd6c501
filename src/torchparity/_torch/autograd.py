"""What autograd knows but does not publish."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import BuiltinMethodType
from typing import Any
from unittest import mock

import torch
from torch.autograd.function import Function, _SingleLevelFunction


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
    accumulators = torch._C._functions.AccumulateGrad  # type: ignore[attr-defined]
    leaves = [node.variable for node in _nodes_behind(outputs) if isinstance(node, accumulators)]
    return [output for output in outputs if output.grad_fn is None] + leaves


def saved_by_relus(outputs: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """What each ReLU saved for backward, and all that a compiled graph did, which may hold some."""
    for node in _nodes_behind(outputs):
        saved = [node._raw_saved_result] if node.name() == "ReluBackward0" else []
        if node.name() == "CompiledFunctionBackward":
            saved = node._raw_saved_tensors
        # To unpack what a checkpoint left out would run the model.
        yield from (each.data for each in saved if each.unpack_hook is None)


def _nodes_behind(outputs: Iterable[torch.Tensor]) -> Iterator[Any]:
    pending: list[Any] = [output.grad_fn for output in outputs]
    seen = set()
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            yield node
            pending.extend(following for following, _ in node.next_functions)


def rebound(value: Any) -> Any:
    """`value`, or today's `apply` if it is one that was bound in C, as since torch 2.14."""
    owner = value.__self__ if type(value) is BuiltinMethodType else None
    is_apply = isinstance(owner, type) and issubclass(owner, Function) and value.__name__ == "apply"
    return value.__self__.apply if is_apply else value


@contextmanager
def intercepting_functions(handler: Callable[..., Any]) -> Iterator[None]:
    """Route each custom `autograd.Function` call through `handler(cls, call, args, kwargs)`.

    Function modes do not see these calls. Before torch 2.14 `Function.apply` ends in
    `super().apply`, so a method on its base class also catches callers that bound `apply` earlier.
    From then on those need `rebound`.
    """
    own = vars(Function)["apply"]
    in_python = isinstance(own, classmethod)

    def apply(cls: type, *args: Any, **kwargs: Any) -> Any:
        call = super(_SingleLevelFunction, cls).apply if in_python else own.__get__(None, cls)  # type: ignore[misc]
        return handler(cls, call, args, kwargs)

    owner = _SingleLevelFunction if in_python else Function
    with mock.patch.object(owner, "apply", classmethod(apply)):
        yield
