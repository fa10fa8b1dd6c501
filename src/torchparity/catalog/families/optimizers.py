"""Steps of optimisers."""

from typing import Any

import torch
from torch import nn

from torchparity.catalog.entry import FLAG, LAYOUT, Axes, Entry, Variant
from torchparity.catalog.tensors import normal

_SHAPES = ((3, 4), (5,))
# Gradients shrink and change sign, so that momentum and amsgrad's running maximum both matter.
_FACTORS = (1.0, -0.1, 0.5)


class Steps(nn.Module):
    """Takes gradients, and returns where a few steps of an optimiser lead from its weights."""

    def __init__(self, optimizer: type, options: dict[str, Any], contiguous: bool) -> None:
        super().__init__()
        self.optimizer, self.options, self.contiguous = optimizer, options, contiguous
        self.weights = nn.ParameterList(normal(*shape) for shape in _SHAPES)

    def forward(self, *gradients: torch.Tensor) -> list[torch.Tensor]:
        weights = [self._copy(weight.detach()) for weight in self.weights]
        optimizer = self.optimizer(weights, **self.options)
        for factor in _FACTORS:
            for weight, gradient in zip(weights, gradients, strict=True):
                weight.grad = gradient.detach() * factor
            optimizer.step()
        return weights

    def _copy(self, weight: torch.Tensor) -> torch.Tensor:
        # The strides are made here because moving or saving a module need not keep them.
        if self.contiguous:
            return weight.clone()
        return weight.t().contiguous().t() if weight.ndim == 2 else weight.repeat_interleave(2)[::2]


def _steps(v: Variant) -> nn.Module:
    return Steps(v.entry.subject, v.options, v["weights"] == "contiguous_weights")


def _gradients(_: Variant) -> tuple[Any, ...]:
    return tuple(normal(*shape) for shape in _SHAPES)


_COMMON: Axes = {"lr": (0.1,), "weight_decay": (0.0, 0.2), "maximize": FLAG, "foreach": FLAG}
_ADAM: Axes = {**_COMMON, "betas": ((0.9, 0.999), (0.5, 0.6)), "eps": (1e-8, 0.1), "amsgrad": FLAG}
_CALL: Axes = {"weights": ("contiguous_weights", "noncontiguous_weights"), **LAYOUT}

ENTRIES = [
    Entry(
        "optim.SGD",
        {**_COMMON, "momentum": (0.0, 0.9), "dampening": (0.0, 0.3), "nesterov": FLAG},
        _gradients,
        _CALL,
        [
            lambda momentum, dampening: momentum or not dampening,
            lambda nesterov, momentum, dampening: not nesterov or (momentum and not dampening),
        ],
        construct=_steps,
    ),
    Entry("optim.Adam", _ADAM, _gradients, _CALL, construct=_steps),
    Entry("optim.AdamW", _ADAM, _gradients, _CALL, construct=_steps),
]
