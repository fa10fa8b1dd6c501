"""What a twin or a model was seen to compute in its last call."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import torch

from torchparity._torch.dispatch import AtenMode, named_arguments, op_name
from torchparity.core import nest


@dataclass
class Watch:
    values: list[torch.Tensor] = field(default_factory=list)
    """The result of every op."""
    masks: list[list[Any]] = field(default_factory=list)
    """The rate, sizes and strides of each dropout mask."""

    def lays_out_otherwise(self, other: "Watch") -> bool:
        """Whether both drop as much of as many values, but so that one seed picks other ones."""
        ours, theirs = (
            Counter((round(rate, 6), math.prod(sizes)) for rate, sizes, _ in watch.masks)
            for watch in (self, other)
        )
        return ours == theirs and [m[1:] for m in self.masks] != [m[1:] for m in other.masks]


class Watching(AtenMode):
    """Fills a watch from Python. The C++ runner has a twin of this."""

    def __init__(self, watch: Watch) -> None:
        super().__init__()
        self._watch = watch
        watch.values, watch.masks = [], []

    def run(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = op(*args, **kwargs)
        self._watch.values += [tensor.detach().clone() for tensor in nest.tensors(result).values()]
        rate = op_name(op) == "bernoulli_" and named_arguments(op, args, kwargs)["p"]
        if isinstance(rate, float):
            self._watch.masks.append([rate, list(result.shape), list(result.stride())])
        return result
