"""The few values that are kept, so that masks, positions and counters can steer a model."""

from typing import Any

import torch

from torchparity._torch.dispatch import unobserved
from torchparity._torch.meta_ops import Schema
from torchparity._torch.meta_tensors import share_storage
from torchparity.meta import errors
from torchparity.meta.layout import CPU, Layout, each, read, swap
from torchparity.meta.tensor import Known, MetaTensor, backed, has_values, is_small, values_of

_MOST_GROWTH = 1 << 16
"""A larger result keeps its values only if an operand was as large: a square mask does not."""
_FROM_LAYOUT = frozenset(
    """empty_like zeros_like ones_like full_like randint_like new_empty new_empty_strided new_zeros
    new_ones new_full""".split()  # noqa: SIM905
)
"""These do not read their operand."""


def concrete(tensor: torch.Tensor) -> torch.Tensor:
    """A real copy of the values that a tensor has kept, or a `DataDependentError`.

    >>> concrete(MetaTensor(torch.tensor([1, 2])) + 1)
    tensor([2, 3])
    """
    if not has_values(tensor):
        raise errors.needs_data("concrete")
    return values_of(tensor)


def is_inexact(layout: Layout) -> bool:
    return layout.dtype.is_floating_point or layout.dtype.is_complex


def ignores_operands(schema: Schema, results: list[Layout]) -> bool:
    """Whether the results can be known although the operands are not."""
    return schema.name in _FROM_LAYOUT and not any(map(is_inexact, results))


def worth_keeping(schema: Schema, operands: list[Layout], results: list[Layout]) -> bool:
    """Whether to compute the results when the operands' values are known."""
    if not all(map(is_small, (*operands, *results))):
        return False
    if schema.name in ("empty", "zeros") and not results[0].numel:
        return not is_inexact(results[0]) and schema.name == "zeros"  # it may be joined to ids
    largest = max((result.numel for result in results), default=0)
    if operands and largest > max(_MOST_GROWTH, *(operand.numel for operand in operands)):
        return False
    if not any(map(is_inexact, results)):
        return True
    if "nondeterministic_seeded" in schema.tags:
        return schema.name == "rand" and largest == 1  # a coin toss, as for dropping a layer
    return "empty" not in schema.name


def compute(schema: Schema, args: Any, kwargs: dict[str, Any], device: torch.device) -> Any:
    """Run the CPU kernel on tensors that have memory behind them."""
    if kwargs:
        kwargs = {k: CPU if k == "device" else v for k, v in kwargs.items() if k != "pin_memory"}
    with unobserved():
        for out in each([kwargs[name] for name in schema.outs], MetaTensor) if kwargs else ():
            if out._known is None:  # it is empty, and its storage could not grow into memory
                share_storage(out, torch.empty(0))
        results = schema.call(args, kwargs)
        if args and results is args[0] and not schema.outs:
            return results
        if "empty" in schema.name:  # nobody may read leftovers as an index
            results.zero_()
        given = {id(tensor) for tensor in each((args, kwargs), torch.Tensor)}
        for out in each([kwargs[name] for name in schema.outs], MetaTensor):
            out._layout = read(out, out._layout.device)
            out._known = out._known or Known()

        def wrapped(result: torch.Tensor) -> torch.Tensor:
            if id(result) in given or result.layout != torch.strided or result.is_quantized:
                return result
            return backed(read(result, device), result, Known())

        return swap(results, torch.Tensor, wrapped)
