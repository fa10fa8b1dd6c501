"""Each biased op as the op and a plain `+`. These functions are traced in place of torch's."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
_TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


def has_bias(module: nn.Module) -> bool:
    return isinstance(module, _LAYERS + _TRANSPOSED) and module.bias is not None


def _plus(product: Tensor, bias: Tensor) -> Tensor:
    # Under autocast, the caller's too, the product is narrower than the bias.
    return (product + bias).type_as(product)


def _layer(op: Callable[..., Tensor], dimensions: int) -> Callable[..., Tensor]:
    def split(input: Tensor, weight: Tensor, bias: Any = None, *rest: Any, **named: Any) -> Tensor:
        product = op(input, weight, None, *rest, **named)
        if bias is None:
            return product
        # Counted from the end, so that it fits with and without a batch.
        return _plus(product, bias.view(-1, *[1] * dimensions) if dimensions else bias)

    return split


def _scaled(op: Callable[..., Tensor], multiply: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def split(*args: Any, beta: Any = 1, alpha: Any = 1, **named: Any) -> Tensor:
        operands = [*args, *(named[name] for name in _OPERANDS if name in named)]
        if len(operands) != 3 or named.get("out") is not None or "out_dtype" in named:
            return op(*args, beta=beta, alpha=alpha, **named)
        bias, product = operands[0], multiply(*operands[1:])
        if alpha != 1:
            product = product * alpha
        if beta == 0:
            bias = bias.nan_to_num()  # torch ignores the bias then, even where it is not finite
        return _plus(product, bias if beta == 1 else bias * beta)

    return split


def _in_place(split: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda tensor, *args, **named: tensor.copy_(split(tensor, *args, **named))


def _summed(batch1: Tensor, batch2: Tensor) -> Tensor:
    products = torch.bmm(batch1, batch2)
    return products.sum(0).type_as(products)


_OPERANDS = "input", "mat1", "mat2", "batch1", "batch2"
RULES: dict[Any, Callable[..., Tensor]] = {F.linear: _layer(F.linear, 0)}
for _d in (1, 2, 3):
    for _op in (getattr(F, f"conv{_d}d"), getattr(F, f"conv_transpose{_d}d")):
        RULES[_op] = _layer(_op, _d)
_PRODUCTS: dict[str, Any] = {"addmm": torch.mm, "addbmm": _summed, "baddbmm": torch.bmm}
for _name, _multiply in _PRODUCTS.items():
    for _op in (getattr(torch, _name), getattr(Tensor, _name)):
        RULES[_op] = _scaled(_op, _multiply)
    RULES[getattr(Tensor, f"{_name}_")] = _in_place(RULES[_op])
