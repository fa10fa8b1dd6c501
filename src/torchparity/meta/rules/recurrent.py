"""oneDNN's LSTM layer, and packed sequences."""

from typing import Any

import torch

from torchparity._torch.dispatch import unobserved
from torchparity.meta import errors
from torchparity.meta.layout import Layout
from torchparity.meta.rules.table import handler, require, rule
from torchparity.meta.tensor import has_values

_PAGE = 4096


@handler("mkldnn_rnn_layer")
def _lstm(op: Any, x: torch.Tensor, *args: Any) -> Any:
    """Not memoised, because the workspace for the backward pass follows the grad mode."""
    hidden, cell = args[4:6]
    (steps, batch, width), size = x.shape, hidden.shape[-1]
    results = x.new_empty(steps, batch, size), *(s.new_empty(s.shape) for s in (hidden, cell))
    if not torch.is_grad_enabled():
        return *results, None
    return *results, x.new_empty(
        _workspace(steps, batch, width, size, x.itemsize), dtype=torch.uint8
    )


def _workspace(steps: int, batch: int, width: int, size: int, itemsize: int) -> int:
    """The bytes in which oneDNN keeps gates and states, in arrays of padded rows."""

    def row(length: int, itemsize: int) -> int:
        nbytes = -(-length * itemsize // 64) * 64
        return nbytes + 64 * (nbytes // itemsize % 256 == 0)

    widest = max(width, size)
    per_step = [row(4 * size, itemsize), row(size, itemsize)]
    per_state = [row(widest, itemsize), row(widest, 4), row(widest, 4), size * itemsize, size * 4]
    arrays = [steps * n for n in per_step] + [2 * (steps + 1) * n for n in per_state]
    return sum(-(-batch * nbytes // _PAGE) * _PAGE for nbytes in arrays)


@rule("mkldnn_rnn_layer_backward")
def _lstm_backward(call: Any, *operands: Layout) -> Any:
    x, inner, outer, _, _, hidden, cell = operands[:7]
    shapes = x.shape, inner.shape, outer.shape, inner.shape[:1], inner.shape[:1]
    return tuple(x.new(s, dtype=torch.float32) for s in (*shapes, hidden.shape, cell.shape))


@handler("_pack_padded_sequence")
def _pack(op: Any, x: torch.Tensor, lengths: torch.Tensor, batch_first: bool) -> Any:
    if not has_values(lengths):
        raise errors.needs_data("pack_padded_sequence")
    with unobserved():
        _, sizes = op(torch.empty(*x.shape[:2], 1), lengths, batch_first)
        rows = int(sizes.sum())
    require(x.numel(), "Cannot pack empty tensors.")
    return x.new_empty(rows, *x.shape[2:]), sizes
