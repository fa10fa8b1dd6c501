"""The contract `reset`: a module that is built on meta can initialise itself, as FSDP needs."""

import torch
from torch import nn

from torchparity._torch.modules import has_private_reset
from torchparity.contracts.building import RAISED, Built, Held, Recipe, own_tensors
from torchparity.contracts.findings import Outcome, Scope, about, about_error
from torchparity.contracts.watch import is_plain
from torchparity.core import world
from torchparity.core.observe import enter_model
from torchparity.core.trial import Example, is_inexact

_PROBE = "meta, to_empty, reset_parameters"


def reset(recipe: Recipe, scope: Scope) -> Outcome:
    """Runs twice, on memory with different contents, since an integer has no value to spare."""
    # A tensor that is an argument has no initial value of the class's. A submodule's tensors do.
    own = {name: held for name, held in recipe.plain.held().items() if not held.origin.handed}
    if not own:
        handed = bool(recipe.plain.held())
        return Outcome(exempt="it is only handed tensors" if handed else "it creates no tensors")
    if all(_waits(held.owner) for held in own.values()):
        return Outcome(exempt="it is lazy, and initialises itself in its first call")

    runs = []
    for poison in (True, False):
        step = "__init__"
        try:
            built = _on_meta(recipe, poison)
            step = "to_empty"
            left = _left_alone(built, recipe.plain)
            owners = [owner for owner in built.module.modules() if id(owner) not in left]
            _materialise(built, owners)
            step = "reset_parameters"
            _reset(built, owners)
        except RAISED as error:
            return Outcome([_PROBE], findings=[about_error(recipe, step, error, _PROBE)])
        runs.append({n: h.tensor for n, h in built.held().items() if id(h.owner) not in left})

    outcome = Outcome()
    for name, held in own.items():
        pair = [run[name] for run in runs if name in run]
        if len(pair) < 2 or not all(map(is_plain, pair)):
            outcome.unchecked[name] = (
                "lazy, sparse, quantised and shared tensors cannot be poisoned"
            )
            continue
        outcome.checked = [_PROBE]
        if count := _uninitialised(*pair):
            detail = f"{count} of {pair[0].numel()} values are uninitialised{_hint(held)}"
            outcome.findings.append(about(held, "value", detail, _PROBE))
    return outcome


def _on_meta(recipe: Recipe, poison: bool) -> Built:
    """Either way of getting there will do: `device` is the judge of the keyword."""
    try:
        return recipe.build(poison=poison, default_meta=True)
    except RAISED:
        if not recipe.takes("device"):
            raise
    return recipe.build(poison=poison, device=torch.device("meta"))


def _left_alone(built: Built, other: Built) -> set[int]:
    """Lazy submodules; and those that instances share, which belong to the caller."""
    shared = {id(part) for part in (*other.module.modules(), *other.module.parameters())}
    return {
        id(owner)
        for owner in built.module.modules()
        if _waits(owner) or shared & {id(owner), *map(id, owner.parameters(recurse=False))}
    }


def _materialise(built: Built, owners: list[nn.Module]) -> None:
    with built.watch.watching():
        for owner in owners:
            enter_model(owner.to_empty, Example("", (), {"device": "cpu", "recurse": False}))


def _reset(built: Built, owners: list[nn.Module]) -> None:
    for owner in owners:
        for _, tensor in own_tensors(owner):
            built.watch.poison(tensor)
    world.reseed(0)
    with built.watch.watching(), torch.no_grad():
        for owner in owners:
            if hasattr(owner, "reset_parameters"):
                enter_model(owner.reset_parameters, Example("", ()))  # type: ignore[arg-type]


def _waits(owner: nn.Module) -> bool:
    return any(nn.parameter.is_lazy(tensor) for _, tensor in own_tensors(owner))


def _uninitialised(poisoned: torch.Tensor, harmless: torch.Tensor) -> int:
    if poisoned.is_meta:
        return poisoned.numel()
    if is_inexact(poisoned):
        return int((poisoned.isnan() & ~harmless.isnan()).sum())
    return int((poisoned != harmless).sum())


def _hint(held: Held) -> str:
    if hasattr(held.owner, "reset_parameters"):
        return ""
    private = ", only _reset_parameters" if has_private_reset(held.owner) else ""
    return f": {type(held.owner).__name__} has no reset_parameters{private}"
