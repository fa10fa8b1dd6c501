"""What a lower precision must cost: wide arithmetic, rounded only between layers.

The floor cannot come from the target, or any fault would count as its own noise. Rounded here are
the arguments, the parameters, each submodule's output, the operands of each matrix product and
convolution, and the gradients at those places. Large positions or angles are not rounded
between layers, since a model can keep that in float32. Values keep their range, so an overflow on
the target stays a fault.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import nn

from torchparity._torch.dispatch import (
    AtenMode,
    op_name,
    unobserved,
    writes_first_argument,
    written_arguments,
)
from torchparity.core import nest
from torchparity.core.copying import is_plain
from torchparity.core.loan import address
from torchparity.core.noise.jitter import Jitter, elementwise
from torchparity.core.noise.shake import rounds
from torchparity.core.noise.tables import Tables

_OPERANDS = {"mm": 0, "bmm": 0, "mv": 0, "addmm": 1, "baddbmm": 1, "convolution": 0}
_TOTALS = {"embedding_dense_backward": 0, "native_layer_norm_backward": 0, "index_put": 2}
"""Kernels that keep a running total in the half type itself, and which argument they add up."""


@dataclass(frozen=True)
class Rounding:
    dtype: torch.dtype
    jitter: Jitter
    tables: Tables
    sparing: bool = False
    """Whether weights are rounded as ops take them, which needs no copy of the model."""
    weights: set[int | None] = field(default_factory=set)
    """The addresses of the parameters."""

    def __call__(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.dtype == torch.bfloat16 and self._casts(tensor):
            return elementwise(self._cast, tensor)
        return elementwise(self._keeping_range, tensor)

    def underflowing(self, tensor: torch.Tensor) -> torch.Tensor:
        """For gradients, whose scale is ours, and whose underflow loss scaling would cure."""
        return elementwise(self._cast if self._casts(tensor) else self._with_underflow, tensor)

    def tying(self, tensor: torch.Tensor) -> torch.Tensor:
        """For the operands of a decision, which the lower precision can make equal."""
        plain = replace(self, jitter=Jitter(0, 0))
        return tensor if tensor in self.tables else plain.underflowing(tensor)

    def _casts(self, tensor: torch.Tensor) -> bool:
        """Whether a plain cast, which is quicker, will do for a large tensor."""
        large = is_plain(tensor) and tensor.is_floating_point() and tensor.numel() > 1 << 14
        if self.jitter.amplitude or not large or tensor.itemsize < 4:
            return False
        with unobserved():
            low, high = tensor.detach().aminmax()
            return max(-low.item(), high.item()) <= torch.finfo(self.dtype).max

    def _cast(self, values: torch.Tensor) -> torch.Tensor:
        return values.to(self.dtype)

    def _keeping_range(self, values: torch.Tensor) -> torch.Tensor:
        values = self.jitter.moved(values, self.dtype)
        # Veltkamp's splitting: the leading digits of each value, rounded to nearest.
        scaled = values * (torch.finfo(self.dtype).eps / torch.finfo(values.dtype).eps + 1)
        return values + (scaled - (scaled - values) - values).nan_to_num_(0.0, 0.0, 0.0)

    def _with_underflow(self, values: torch.Tensor) -> torch.Tensor:
        values = self.jitter.moved(values, self.dtype)
        return values + (values.to(self.dtype) - values).nan_to_num_(0.0, 0.0, 0.0)

    def install(self, module: nn.Module) -> None:
        self.tables.begin(module)
        for parameter in module.parameters():
            if parameter in self.tables:
                continue
            if not self.sparing:
                parameter.data = self(parameter.data)
            self.weights.add(address(parameter))
            if parameter.requires_grad:
                parameter.register_hook(self.underflowing)
        for submodule in module.modules():
            if not isinstance(submodule, torch.jit.ScriptModule):  # which takes no hooks
                submodule.register_forward_hook(self._round_output)

    def _round_output(self, module: nn.Module, args: Any, output: Any) -> Any:
        passed_on = {id(tensor) for tensor in nest.tensors(args).values()}

        def rounded(name: str, tensor: torch.Tensor) -> Any:
            keep = id(tensor) in passed_on or not tensor.is_floating_point()
            keep = keep or self.tables.spares(tensor, self.dtype)
            return tensor if keep else _Round.apply(tensor, self)

        return nest.replace(output, rounded)


class _Round(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, rounding: Rounding) -> torch.Tensor:
        ctx.rounding = rounding
        return rounding(tensor)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None]:
        return ctx.rounding.underflowing(gradients[0]), None


class RoundOperands(AtenMode):
    """Gives a model written with functions the same floor as one built from submodules."""

    def __init__(self, rounding: Rounding) -> None:
        super().__init__()
        self._rounding = rounding

    def run(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = op_name(op)
        first, given = _OPERANDS.get(name), args
        # An outer product, such as positions times frequencies, is not a layer.
        if first is not None and (name == "convolution" or args[first].shape[-1] > 1):
            operands = map(self._rounded, args[first : first + 2])
            args = (*args[:first], *operands, *args[first + 2 :])
        self._rounding.tables.note(op, given, result := op(*args, **kwargs))
        return result

    def _rounded(self, operand: torch.Tensor) -> torch.Tensor:
        weight = (found := address(operand)) and found in self._rounding.weights
        return operand if weight else self._rounding(operand)


class RoundWeights(AtenMode):
    def __init__(self, rounding: Rounding) -> None:
        super().__init__()
        self._rounding = rounding

    def run(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        def is_weight(value: Any) -> bool:
            return (found := address(value)) is not None and found in self._rounding.weights

        if op.is_view or written_arguments(op):
            return op(*args, **kwargs)
        if op_name(op) == "embedding" and is_weight(args[0]):  # a few rows of a large table
            return self._rounding(op(*args, **kwargs))
        return op(*(self._rounding(a) if is_weight(a) else a for a in args), **kwargs)


class RoundResults(AtenMode):
    """Rounds after every op, as the half types do.

    Only for judging gradients. A formula that cannot bear half precision shows in the outputs,
    whereas gradients pass through torch's formulas, in which much cancels (`1 - y * y` for tanh).
    """

    def __init__(self, rounding: Rounding) -> None:
        super().__init__()
        self._rounding = rounding

    def run(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._rounding.tables.note(op, args, result := self._rounded(op, args, kwargs))
        return result

    def _rounded(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result, name = op(*args, **kwargs), op_name(op)
        if "out" in kwargs or not (rounds(name) or name in _TOTALS):
            return result
        if isinstance(result, tuple):  # the first is the gradient of the input, and no total
            roundings = [self._rounding, *[self._for_total(name, args)] * len(result[1:])]
            return tuple(
                r(t) if torch.is_tensor(t) else t for r, t in zip(roundings, result, strict=True)
            )
        rounded = self._for_total(name, args)(result)
        return result.copy_(rounded) if writes_first_argument(op) else rounded

    def _for_total(self, name: str, args: tuple[Any, ...]) -> Rounding:
        """Some drift is how these kernels round. A total that stops counting is still a fault."""
        if name not in _TOTALS or not (terms := args[_TOTALS[name]]).dim():
            return self._rounding
        drift = min(math.sqrt(terms.shape[:-1].numel()) / 2, 12)
        jitter = self._rounding.jitter
        return replace(self._rounding, jitter=Jitter(jitter.seed, max(jitter.amplitude, drift)))
