"""The contract `lazy`: uninitialised tensors carry `device` and `dtype`, and keep them."""

from collections.abc import Iterator
from contextlib import suppress
from traceback import walk_tb
from typing import Any

import torch
from torch import nn

from torchparity.contracts.building import RAISED, Built, Recipe, converted, own_tensors
from torchparity.contracts.findings import Outcome, Scope, about_error, probe_name
from torchparity.contracts.placement import dtypes_on, misplaced, refusal
from torchparity.core.errors import one_line
from torchparity.core.observe import enter_model
from torchparity.core.trial import Example

_SHAPES = [(2, 12), (2, 12, 8), (2, 12, 8, 8), (2, 12, 8, 8, 8), (2, 3, 32, 32), (2, 3, 224, 224)]


class _Initialised(BaseException):
    """Ends a call that has nothing more to show."""


def lazy(recipe: Recipe, scope: Scope) -> Outcome:
    pending = {name: held for name, held in recipe.plain.created().items() if held.lazy}
    if not pending:
        return Outcome(exempt="it creates no uninitialised tensors")
    if refused := [keyword for keyword in ("device", "dtype") if not recipe.takes(keyword)]:
        return Outcome(["signature"], findings=refusal(recipe, refused[0], [*pending.values()]))

    outcome, example = Outcome(), scope.example or _guess(recipe)
    for place in scope.devices:
        for kind in dtypes_on(place, outcome):
            _try(recipe, {"device": place, "dtype": kind}, example, outcome)
    return outcome


def _try(
    recipe: Recipe, options: dict[str, Any], example: Example | None, outcome: Outcome
) -> None:
    probe = probe_name(options)
    try:
        built = recipe.build(**options)
    except RAISED as error:
        outcome.findings.append(about_error(recipe, "__init__", error, probe))
        return
    pending = {name: held for name, held in built.created().items() if held.lazy}
    for held in pending.values():
        outcome.findings += misplaced(held, options, probe)
    if example is None:
        outcome.unchecked["first call"] = "no guessed input initialises it: give one with --shape"
        return

    why = "the first call leaves it uninitialised"
    try:
        _call(built, example, options)
    except RAISED as error:
        # Other errors may be the input's fault, or come from code that needs values.
        if any(frame.f_code.co_name == "materialize" for frame, _ in walk_tb(error.__traceback__)):
            outcome.findings.append(about_error(recipe, "materialize", error, probe))
        why = f"the first call raised {one_line(error)}"
    for name, held in built.held().items():
        if name in pending and held.lazy:
            outcome.unchecked[f"{name} with {probe}"] = why
        elif name in pending:
            outcome.checked.append(probe)
            outcome.findings += misplaced(held, options, f"{probe}, after the first call")


def _call(built: Built, example: Example, options: dict[str, Any]) -> None:
    def stop_if_done(*_: object) -> None:
        if not any(_lazy_tensors(built.module)):
            raise _Initialised

    # The rest of a forward pass may need values, or a meta kernel that imports Dynamo.
    if options["device"].type == "meta":
        for module in built.module.modules():
            module.register_forward_pre_hook(stop_if_done)
    example = example.copied(lambda tensor: converted(tensor, options))
    with suppress(_Initialised), built.watch.watching():
        enter_model(built.module, example)


def _guess(recipe: Recipe) -> Example | None:
    """An input that the module accepts; failing that, one that at least initialises it."""
    partial = None
    for shape in _SHAPES:
        module, example = recipe.construct(), Example("", (torch.ones(shape),), {})
        with suppress(*RAISED):
            enter_model(module, example)
            return example
        if partial is None and not any(_lazy_tensors(module)):
            partial = example
    return partial


def _lazy_tensors(module: nn.Module) -> Iterator[bool]:
    for owner in module.modules():
        yield from (nn.parameter.is_lazy(tensor) for _, tensor in own_tensors(owner))
