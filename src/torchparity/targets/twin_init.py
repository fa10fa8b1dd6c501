"""A twin beside the model as both are constructed: option values, attributes and seeded state."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from torchparity._torch.modules import MODULE_FIELDS
from torchparity.core import world
from torchparity.core.compare import compare
from torchparity.core.options import Options
from torchparity.core.result import Difference
from torchparity.core.target import Inspection
from torchparity.cpp import recipes
from torchparity.cpp.constructors import plain, same
from torchparity.cpp.tokens import UNKNOWN
from torchparity.targets.twin_names import Matching, parent, tensors_of


def attributes(module: nn.Module) -> dict[str, Any]:
    """A stock module's options, or the public attributes of any other."""
    if recipes.is_stock(type(module)):
        with suppress(AttributeError, IndexError, TypeError):  # it was changed after construction
            return recipes.options(module)
    return {name: value for name, value in vars(module).items() if name not in MODULE_FIELDS}


def given(module: nn.Module, init: Any) -> dict[str, Any]:
    """What --init says, by name."""
    if isinstance(init, Mapping):
        return dict(init)
    return dict(zip(recipes.parameters(type(module)), init or (), strict=False))


def kept(module: nn.Module, init: Any) -> Callable[[str], Any]:
    """Finds a constructor argument in --init, in the model's attributes or among its defaults."""
    cls = type(module)
    defaults = {name: recipes.default(cls, name) for name in recipes.parameters(cls)}
    found = {
        plain(name): value
        for source in (defaults, attributes(module), given(module, init))
        for name, value in source.items()
        if is_plain(value)
    }
    return lambda name: found.get(plain(name), UNKNOWN)


def is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    return isinstance(value, int | float | str | None)


def option_differences(matching: Matching, path: str, init: Any = None) -> list[Difference]:
    """Of the values that both sides keep under one name."""
    module, part = matching.model.get_submodule(path), matching.part(path)
    if part is None or (part.stock and part.stock != type(module).__name__):
        return []
    ours = attributes(module)
    if not path:
        ours = {k: v for k, v in given(module, init).items() if is_plain(v)} | ours
    cls, found = type(module), []
    for name, mine, theirs in _pairs(ours, part.attributes):
        # libtorch works some values out of a None, and writes None for some defaults.
        if part.stock and (mine is None or (theirs is None and same(mine, _default(cls, name)))):
            continue
        if theirs is None and is_plain(mine) and not mine:  # a member that `bias=False` left empty
            continue
        label = _label(path, name)
        if isinstance(mine, torch.Tensor) and isinstance(theirs, torch.Tensor):
            if not part.stock and (difference := compare(theirs, mine)):
                found.append(replace(difference, name=label))
        elif is_plain(mine) and is_plain(theirs) and not same(mine, theirs):
            detail = f"it is {_shown(theirs)} in {matching.layout.language}, and not {_shown(mine)}"
            found.append(Difference(label, "option", detail))
    return found


def _default(cls: type, name: str) -> Any:
    return recipes.default(cls, name) if name in recipes.parameters(cls) else UNKNOWN


def _shown(value: Any) -> str:
    return f"{value:.7g}" if isinstance(value, float) else repr(value)


def _pairs(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """A struct of options stands for attributes that Python keeps on the module itself."""
    spelled = {plain(name): name for name in ours}
    for key, value in theirs.items():
        name = spelled.get(plain(key))
        if isinstance(value, Mapping):
            record = ours[name] if name else ours
            inner = record if isinstance(record, Mapping) else getattr(record, "__dict__", {})
            pairs = _pairs({str(k): v for k, v in inner.items()}, value)
            yield from ((f"{name}.{n}" if name else n, a, b) for n, a, b in pairs)
        elif name:
            yield name, ours[name], value


def options(matching: Matching, settings: Options) -> Inspection:
    found = [
        (path, difference)
        for path in matching.modules
        for difference in option_differences(matching, path, settings.init)
    ]
    return inspection(matching, found)


def unshared(matching: Matching) -> Inspection:
    """The attributes of the user's classes that the twin does not keep, and may have built in."""
    names = []
    for path in matching.modules:
        module, part = matching.model.get_submodule(path), matching.part(path)
        if part and not recipes.is_stock(type(module)):
            ours = {k: v for k, v in attributes(module).items() if is_plain(v) and k[0] != "_"}
            shared = {name for name, _, _ in _pairs(ours, part.attributes)}
            names += [_label(path, name) for name in ours if name not in shared]
    return Inspection(unchecked=dict.fromkeys(names, "the twin has no member of this name"))


def _label(path: str, name: str) -> str:
    return ".".join(filter(None, ["option", path, name]))


def state(matching: Matching, settings: Options) -> Inspection:
    """The model may have been trained or loaded since, so it is constructed again if it can be."""
    if not (found := state_differences(matching, matching.model)):
        return inspection(matching, found)
    if fresh := _constructed_again(matching.model, settings):
        return inspection(matching, state_differences(matching, fresh))
    if ":" in settings.subject:  # it was named, so it was itself built under the seed
        return inspection(matching, found)
    why = "cannot construct the model again under the seed: pass its class, with init"
    return Inspection(unchecked={"seeded init": why})


def state_differences(matching: Matching, fresh: nn.Module) -> list[tuple[str, Difference]]:
    layout, found = matching.layout, []
    tensors = layout.tensors
    for name, tensor in tensors_of(fresh).items():
        if (twin := matching.names.get(name)) is None:
            continue
        if tensor.requires_grad != (twin in layout.trainable):
            detail = f"requires_grad is {not tensor.requires_grad} in {layout.language}"
            found.append((parent(name), Difference(f"init.{name}", "option", detail)))
        elif difference := compare(tensors[twin], tensor):
            detail = f"under the same seed, {difference.detail}"
            found.append((parent(name), replace(difference, name=f"init.{name}", detail=detail)))
    return found


def inspection(matching: Matching, found: list[tuple[str, Difference]]) -> Inspection:
    culprit = matching.culprit(found[0][0], str(found[0][1])) if found else None
    return Inspection(["init"], wrong=[difference for _, difference in found], culprit=culprit)


def _constructed_again(model: nn.Module, settings: Options) -> nn.Module | None:
    cls, find = type(model), kept(model, settings.init)
    arguments = {n: v for n in recipes.parameters(cls) if (v := find(n)) is not UNKNOWN}
    with suppress(Exception):  # it is the user's constructor, on arguments that we guessed
        world.reseed(settings.seed)
        if recipes.is_stock(cls):
            fresh = recipes.Recipe.of(model).construct()
        else:
            inspect.signature(cls).bind(**arguments)
            fresh = cls(**arguments)
        return fresh if is_alike(fresh, model) else None
    return None


def is_alike(fresh: nn.Module, model: nn.Module) -> bool:
    shapes = [{name: t.shape for name, t in tensors_of(m).items()} for m in (fresh, model)]
    return shapes[0] == shapes[1] and repr(fresh) == repr(model)
