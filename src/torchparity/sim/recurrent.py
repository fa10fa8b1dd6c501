"""The fused LSTM and GRU cells, which torch expects of every device but the CPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchparity.sim.matmul import wide


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return wide(gates) if bias is None else wide(gates) + bias


def _rounded(dtype: torch.dtype, *tensors: Tensor | None) -> tuple[Tensor | None, ...]:
    return tuple(None if tensor is None else tensor.to(dtype) for tensor in tensors)


def lstm_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> Any:
    i, f, g, o = (_biased(from_input, input_bias) + _biased(from_hidden, hidden_bias)).chunk(4, 1)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    new = f * cell + i * g
    return _rounded(from_input.dtype, o * new.tanh(), new, torch.cat([i, f, g, o], 1))


def lstm_cell_backward(
    of_hidden: Tensor | None,
    of_cell: Tensor | None,
    cell: Tensor,
    new: Tensor,
    gates: Tensor,
    has_bias: bool,
) -> Any:
    i, f, g, o = wide(gates).chunk(4, 1)
    dh, dc = (torch.zeros_like(i) if grad is None else wide(grad) for grad in (of_hidden, of_cell))
    squashed = wide(new).tanh()
    dc = dc + dh * o * (1 - squashed**2)
    parts = dc * g * i * (1 - i), dc * cell * f * (1 - f), dc * i * (1 - g**2)
    of_gates = torch.cat([*parts, dh * squashed * o * (1 - o)], 1)
    return _rounded(gates.dtype, of_gates, dc * f, of_gates.sum(0) if has_bias else None)


def gru_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> Any:
    ir, iz, new = _biased(from_input, input_bias).chunk(3, 1)
    hr, hz, hn = _biased(from_hidden, hidden_bias).chunk(3, 1)
    r, z = (ir + hr).sigmoid(), (iz + hz).sigmoid()
    n = (new + r * hn).tanh()
    saved = torch.cat([r, z, n, wide(hidden), hn], 1)
    return _rounded(from_input.dtype, n + z * (hidden - n), saved)


def gru_cell_backward(grad: Tensor, saved: Tensor, has_bias: bool) -> Any:
    r, z, n, hidden, hn = wide(saved).chunk(5, 1)
    dn = grad * (1 - z) * (1 - n**2)
    dr, dz = dn * hn * r * (1 - r), grad * (hidden - n) * z * (1 - z)
    gates = torch.cat([dr, dz, dn], 1), torch.cat([dr, dz, dn * r], 1)
    biases = (part.sum(0) if has_bias else None for part in gates)
    return _rounded(saved.dtype, *gates, grad * z, *biases)


KERNELS: dict[str, Callable[..., Any]] = {
    "_thnn_fused_lstm_cell": lstm_cell,
    "_thnn_fused_lstm_cell_backward_impl": lstm_cell_backward,
    "_thnn_fused_gru_cell": gru_cell,
    "_thnn_fused_gru_cell_backward": gru_cell_backward,
}
