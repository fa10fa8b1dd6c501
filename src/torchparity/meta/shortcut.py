"""`linear` as one op forward and one backward. Taken apart, it is half of a transformer's ops."""

from typing import Any

import torch

from torchparity._torch.meta_modes import linear_as_one_op, parts_are_unseen
from torchparity._torch.meta_tensors import without_torch_function
from torchparity.meta.rules.products import is_plain_linear
from torchparity.meta.tensor import MetaTensor, layout_of


def linear(our_modes: int, func: Any, args: tuple[Any, ...]) -> Any:
    x, weight, bias = args
    if type(x) is MetaTensor and type(weight) in _WEIGHTS and parts_are_unseen(our_modes):
        with without_torch_function():
            # With a frozen operand the parts save less, and so allow more in-place ops.
            learning = x.requires_grad and weight.requires_grad
            if (
                learning
                and (bias is None or type(bias) in _WEIGHTS)
                and weight.layout is torch.strided
            ):
                offsets = None if bias is None else layout_of(bias)
                if is_plain_linear(x._layout, layout_of(weight), offsets):
                    return linear_as_one_op(x, weight, bias)
    return func(*args)


_WEIGHTS = (MetaTensor, torch.nn.Parameter)
