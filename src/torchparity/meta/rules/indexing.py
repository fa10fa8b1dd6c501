"""Indexing, where the values of a known index can decide the shape or be out of range."""

from collections.abc import Callable
from typing import Any

import torch

from torchparity._torch.dispatch import unobserved
from torchparity.meta import errors
from torchparity.meta.layout import Layout
from torchparity.meta.rules.table import handler, require, rule
from torchparity.meta.standins import Call, like_op
from torchparity.meta.tensor import has_values

_MASKS = (torch.bool, torch.uint8)


def has_mask(indices: list[Any]) -> bool:
    return any(index is not None and index.dtype in _MASKS for index in indices)


def _positions(name: str, x: torch.Tensor, indices: list[Any]) -> list[Any]:
    """The indices with each mask replaced by the positions where it is true."""
    expanded: list[Any] = []
    for index in indices:
        if index is None or index.dtype not in _MASKS:
            expanded.append(index)
            continue
        if index.shape != x.shape[len(expanded) : len(expanded) + index.ndim]:
            raise IndexError(
                f"The shape of the mask {list(index.shape)} does not match the shape of the "
                f"indexed tensor {list(x.shape)} at index {len(expanded)}"
            )
        if not has_values(index):
            raise errors.needs_data(name)
        with unobserved():
            expanded += index.nonzero().unbind(1)
    return expanded


@handler("index", lambda call: has_mask(call.args[1]))
def _index(op: Any, x: torch.Tensor, indices: list[Any], **out: Any) -> Any:
    return op(x, _positions("index (with a boolean mask)", x, indices), **out)


@handler("masked_select")
def _masked_select(op: Any, x: torch.Tensor, mask: torch.Tensor, **out: Any) -> Any:
    if out or not has_values(mask):
        raise errors.needs_data("masked_select")
    require(mask.dtype == torch.bool, "masked_select: expected BoolTensor for mask")
    with unobserved():
        count = int(torch.broadcast_tensors(x, mask)[1].count_nonzero())
    return x.new_empty(count)


@rule("index_put _index_put_impl _unsafe_index_put")
def _put(call: Call, x: Layout, indices: list[Any], *_: Any) -> Any:
    """How many values a mask selects is unknown, and does not change the result's layout."""
    return x if call.schema.written and has_mask(indices) else NotImplemented


@rule("masked_scatter put")
def _scatter_flat(call: Call, x: Layout, index: Layout, source: Layout, *_: Any) -> Any:
    if call.schema.name == "masked_scatter_":
        require(index.dtype == torch.bool, "masked_scatter_ only supports boolean masks")
        like_op("masked_fill_.Tensor", x, index, x.new(()))  # checks that the mask fits
    require(x.dtype == source.dtype, "expected self and source to have the same dtype")
    return x if call.schema.written else NotImplemented


@rule("repeat_interleave")
def _repeats(call: Call, repeats: Layout, size: int | None) -> Any:
    return NotImplemented if size is None else repeats.new((size,))


@rule("_ctc_loss")
def _ctc(call: Call, scores: Layout, targets: Layout, inputs: Any, lengths: Any, *_: Any) -> Any:
    require(scores.ndim == 3, "log_probs must have 3 dimensions")
    steps, batch, _ = scores.shape  # type: ignore[assignment]
    require(len(inputs) == len(lengths) == batch, "expected one length for each batch element")
    require(max(inputs) <= steps, f"Expected input_lengths to have value at most {steps}")
    return scores.new((batch,)), scores.new((batch, steps, 2 * max(lengths) + 1))


@rule("_ctc_loss_backward")
def _ctc_backward(call: Call, grad: Layout, scores: Layout, *_: Any) -> Layout:
    return scores.new(scores.shape)


@handler("_ctc_loss", lambda call: isinstance(call.args[2], Layout))
def _ctc_with_tensors(op: Any, scores: Any, targets: Any, *rest: Any) -> Any:
    lengths = [part.reshape(-1).tolist() for part in rest[:2]]
    return torch.ops.aten._ctc_loss.default(scores, targets, *lengths, *rest[2:])


def _in_range(index: torch.Tensor | None, size: int, wraps: bool, kind: type = IndexError) -> None:
    if index is None or not index.numel() or index.dtype in _MASKS or not has_values(index):
        return
    with unobserved():
        low, high = map(int, index.aminmax())
    if high >= size or low < -size * wraps:
        worst = high if high >= size else low
        raise kind(f"index out of range in self: {worst} is out of bounds for a size of {size}")


def _along(x: torch.Tensor, dim: int) -> int:
    return x.shape[dim] if x.ndim else 1


def _each_in_range(x: torch.Tensor, indices: list[Any], *_: Any) -> None:
    for index, size in zip(indices, x.shape, strict=False) if not has_mask(indices) else ():
        _in_range(index, size, True)


BOUNDS: dict[str, Callable[..., None]] = {
    "embedding": lambda table, ids, *_: _in_range(ids, table.shape[0], False),
    "index_select": lambda x, dim, index: _in_range(index, _along(x, dim), False),
    "gather": lambda x, dim, index: _in_range(index, _along(x, dim), False, RuntimeError),
    "index": _each_in_range,
}
"""Checks of known indices. A sequence that is too long for its position table fails here."""
