"""The model and examples that a call of `check` names."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from torchparity._torch.modules import submodules
from torchparity.core import copying, limits, world
from torchparity.core.errors import UsageError
from torchparity.core.stores import Stores
from torchparity.core.trial import Example, as_module
from torchparity.load import arrays, examples, models
from torchparity.load.weights import load_weights


@dataclass(frozen=True)
class Subject:
    model: Callable[..., Any]
    examples: list[Example]
    stores: Stores

    @staticmethod
    def load(
        model: Any,
        args: Any,
        kwargs: Mapping[str, Any] | None,
        inputs: Sequence[Any],
        shapes: str | Sequence[str],
        init: Mapping[str, Any] | Sequence[Any] | None,
        weights: str | os.PathLike[str] | None,
        seed: int,
    ) -> "Subject":
        is_one = isinstance(shapes, str) or any(isinstance(size, int) for size in shapes)
        shapes = [str(shape) for shape in ([shapes] if is_one else shapes)]
        inputs = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
        if not isinstance(inputs, list | tuple):
            raise UsageError(f"`inputs` must be a list of examples, not {type(inputs).__name__}")
        world.reseed(seed)
        model, first = models.build(model, init)
        _require_bounded(model)
        stores = Stores(as_module(model))
        if weights is not None:
            if not isinstance(model, nn.Module):
                raise UsageError("weights need a module, and the model is a plain function")
            model = copying.clone(model)
            load_weights(model, weights)

        if args is not None or kwargs is not None:
            if shapes:
                raise UsageError("give either arguments or shapes, not both")
            first = examples.from_call(args, kwargs)
        elif shapes:
            first = examples.from_shapes(shapes, seed)
        given = [examples.from_source(source, model) for source in inputs]
        given = [first, *given] if first else given or [Example("", ())]
        given = [arrays.from_arrays(example, model) for example in given]
        probes = ["given", *(f"example {number + 1}" for number in range(1, len(given)))]
        given = [replace(e, probe=p) for e, p in zip(given, probes, strict=True)]
        return Subject(model, given, stores)


def _require_bounded(model: Callable[..., Any]) -> None:
    def children(module: nn.Module) -> list[nn.Module]:
        return [child for child in submodules(module).values() if child is not None]

    for part in copying.captured(model).values():
        if isinstance(part, nn.Module):
            limits.require_bounded(part, children, "the model")
