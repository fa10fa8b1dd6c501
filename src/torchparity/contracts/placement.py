"""The contracts `device` and `dtype`: every tensor follows them, and nothing else changes."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from torchparity.contracts.building import RAISED, Built, Held, Recipe
from torchparity.contracts.findings import (
    DTYPES,
    Finding,
    Outcome,
    Scope,
    about,
    about_class,
    about_error,
    probe_name,
)
from torchparity.contracts.watch import is_plain
from torchparity.core.errors import one_line
from torchparity.core.result import Kind
from torchparity.core.trial import dtype_name

_DEFAULTS = ({"device": torch.device("cpu")}, {"dtype": torch.float32})


def device(recipe: Recipe, scope: Scope) -> Outcome:
    if outcome := _settled(recipe, "device"):
        return outcome
    outcome = Outcome()
    for place in scope.devices:
        _try(recipe, recipe.plain, "device", {"device": place}, outcome)
    return outcome


def dtype(recipe: Recipe, scope: Scope) -> Outcome:
    if outcome := _settled(recipe, "dtype"):
        return outcome
    outcome = Outcome()
    for place in scope.devices:
        # Leaving `device` out on the CPU lets a class that takes only `dtype` be checked.
        where: dict[str, Any] = {} if place.type == "cpu" else {"device": place}
        try:
            before = recipe.build(**where) if where else recipe.plain
        except RAISED:
            outcome.unchecked[probe_name(where)] = "it cannot be built there: see `device`"
            continue
        for kind in dtypes_on(place, outcome):
            _try(recipe, before, "dtype", where | {"dtype": kind}, outcome)
    return outcome


def dtypes_on(place: torch.device, outcome: Outcome) -> Iterator[torch.dtype]:
    """Those that the device has. MPS, for one, lacks float64."""
    for kind in DTYPES:
        try:
            torch.empty(1, device=place, dtype=kind)
        except (RuntimeError, TypeError) as error:
            outcome.unchecked[probe_name({"device": place, "dtype": kind})] = one_line(error)
        else:
            yield kind


def misplaced(held: Held, options: dict[str, Any], probe: str) -> Iterator[Finding]:
    tensor, place, kind = held.tensor.data, options.get("device"), options.get("dtype")
    if place and (
        tensor.device.type != place.type or place.index not in (None, tensor.device.index or 0)
    ):
        yield about(held, "device", f"is on {tensor.device}, not {place}", probe)
    if kind and tensor.is_floating_point() and tensor.dtype != kind:
        yield about(held, "dtype", f"is {dtype_name(tensor.dtype)}, not {dtype_name(kind)}", probe)


def refusal(recipe: Recipe, keyword: str, tensors: list[Held]) -> list[Finding]:
    detail = f"cannot be given a {keyword}: the constructor takes no `{keyword}`"
    return [about(held, "missing", detail, keyword) for held in tensors]


def _settled(recipe: Recipe, keyword: str) -> Outcome | None:
    """The outcome for a class that need not take the keyword, or does not."""
    created = list(recipe.plain.created().values())
    if not created:
        handed = bool(recipe.plain.held())
        return Outcome(exempt="it is only handed tensors" if handed else "it creates no tensors")
    if not recipe.takes(keyword):
        return Outcome(["signature"], findings=refusal(recipe, keyword, created))
    return None


def _try(
    recipe: Recipe, before: Built, keyword: str, options: dict[str, Any], outcome: Outcome
) -> None:
    probe = probe_name(options)
    outcome.checked.append(probe)
    try:
        after = recipe.build(**options)
    except RAISED as error:
        if isinstance(error, TypeError) and f"unexpected keyword argument '{keyword}'" in str(
            error
        ):
            outcome.findings += refusal(recipe, keyword, list(before.created().values()))
        else:
            outcome.findings.append(about_error(recipe, "__init__", error, probe))
        return
    old, new = before.created(), after.created()
    for name, held in new.items():
        outcome.findings += misplaced(held, {keyword: options[keyword]}, probe)
        if name not in old:
            outcome.findings.append(about(held, "missing", f"exists only with `{keyword}`", probe))
            continue
        was, now = _traits(old[name], keyword), _traits(held, keyword)
        for trait in was.keys() & now.keys():
            if was[trait] != now[trait]:
                kind: Kind = "shape" if trait == "shape" else "value"
                detail = f"passing `{keyword}` changes {trait} from {was[trait]} to {now[trait]}"
                outcome.findings.append(about(held, kind, detail, probe))
    gone = [held for name, held in old.items() if name not in new]
    outcome.findings += [
        about(held, "missing", f"is gone with `{keyword}`", probe) for held in gone
    ]
    if options in _DEFAULTS and (changes := dict(_changes(recipe, before, after, keyword, probe))):
        # Counters and unseeded generators differ between any two builds.
        unstable = dict(_changes(recipe, before, recipe.build(), keyword, probe))
        outcome.findings += [finding for name, finding in changes.items() if name not in unstable]


def _traits(held: Held, keyword: str) -> dict[str, Any]:
    """What passing the keyword must leave alone."""
    tensor = held.tensor.data
    traits: dict[str, Any] = {
        "its role": "parameter" if isinstance(held.tensor, nn.Parameter) else "buffer",
        "requires_grad": held.tensor.requires_grad,
        "shape": "lazy" if held.lazy else tuple(tensor.shape),
    }
    if keyword != "device":
        traits["device"] = tensor.device
    if keyword != "dtype":
        traits["dtype"] = dtype_name(tensor.dtype)
    elif not tensor.is_complex():  # which may follow the precision or not
        traits["dtype"] = "floating" if tensor.is_floating_point() else dtype_name(tensor.dtype)
    return traits


def _changes(
    recipe: Recipe, before: Built, after: Built, keyword: str, probe: str
) -> Iterator[tuple[str, Finding]]:
    """Naming the default must give the same values and settings, from the same seed."""
    old = before.created()
    for name, held in after.created().items():
        if name in old and _values_differ(old[name].tensor, held.tensor):
            yield name, about(held, "value", f"passing `{keyword}` changes its values", probe)
    was, now = _settings(before.module), _settings(after.module)
    for name, value in now.items():
        if name in was and was[name] != value:
            detail = f"passing `{keyword}` changes it from {was[name]} to {value}"
            yield name, about_class(recipe, name, detail, probe)


def _values_differ(a: torch.Tensor, b: torch.Tensor) -> bool:
    if not (is_plain(a) and is_plain(b)) or a.is_meta:
        return False
    if (a.shape, a.dtype, a.device) != (b.shape, b.dtype, b.device):
        return False  # which is a finding already
    return bool(((a != b) & ((a == a) | (b == b))).any())


def _settings(module: nn.Module) -> dict[str, str]:
    return {
        f"{path}.{key}".lstrip("."): repr(value)
        for path, owner in module.named_modules()
        for key, value in vars(owner).items()
        if isinstance(value, bool | int | float | str)
        and "device" not in key
        and "dtype" not in key
    }
