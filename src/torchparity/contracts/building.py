"""Building a class with or without `device` and `dtype`, and listing the tensors that it holds."""

import inspect
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import nn

from torchparity.contracts.watch import Origin, Watch
from torchparity.core import nest, world
from torchparity.core.observe import enter_model
from torchparity.core.trial import Example

RAISED = (Exception, SystemExit)
"""What a user's constructor may end with."""
_HANDED = "_torchparity_handed"
"""The names that a module held when it was an argument. `copy.deepcopy` carries the mark along."""


@dataclass(frozen=True)
class Held:
    """A parameter or buffer."""

    name: str
    tensor: torch.Tensor
    owner: nn.Module
    origin: Origin
    created: bool
    """False if the constructor was handed it, alone or inside a module."""

    @property
    def lazy(self) -> bool:
        return nn.parameter.is_lazy(self.tensor)


@dataclass(frozen=True)
class Built:
    module: nn.Module
    watch: Watch

    def held(self) -> dict[str, Held]:
        found = {}
        for path, owner in self.module.named_modules(remove_duplicate=False):
            for key, tensor in own_tensors(owner):
                origin = self.watch.origin(tensor) or Origin()
                created = not origin.handed and key not in vars(owner).get(_HANDED, ())
                name = f"{path}.{key}" if path else key
                found[name] = Held(name, tensor, owner, origin, created)
        return found

    def created(self) -> dict[str, Held]:
        return {name: held for name, held in self.held().items() if held.created}


@dataclass(frozen=True)
class Recipe:
    """A class and one set of arguments for it."""

    cls: type[nn.Module]
    arguments: Example

    @cached_property
    def plain(self) -> Built:
        """Built with these arguments alone. Contracts share it, and so must not change it."""
        return self.build()

    def takes(self, keyword: str) -> bool:
        """False only if the signature rules it out."""
        parameters = signature(self.cls).parameters
        open_ended = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        return open_ended or keyword in parameters or "factory_kwargs" in parameters

    def construct(self, **keywords: Any) -> nn.Module:
        """Build it unwatched, which is faster."""
        arguments = self.arguments.copied()
        return enter_model(self.cls, replace(arguments, kwargs=arguments.kwargs | keywords))

    def build(self, *, poison: bool = True, default_meta: bool = False, **options: Any) -> Built:
        """`options` are `device` and `dtype`. Tensors among the arguments are given them too."""
        watch = Watch(poison)
        moved = {"device": torch.device("meta")} if default_meta else options
        arguments = self.arguments.copied(lambda tensor: converted(tensor, moved))
        for _, leaf in nest.leaves((arguments.args, arguments.kwargs)):
            if isinstance(leaf, torch.Tensor):
                watch.note(leaf, Origin(handed=True))
            for owner in leaf.modules() if isinstance(leaf, nn.Module) else ():
                vars(owner)[_HANDED] = [key for key, _ in own_tensors(owner)]
        arguments = self._with(arguments, options)
        world.reseed(0)
        with torch.device("meta") if default_meta else nullcontext(), watch.watching():
            return Built(enter_model(self.cls, arguments), watch)

    def _with(self, arguments: Example, options: dict[str, Any]) -> Example:
        args, kwargs = list(arguments.args), dict(arguments.kwargs)
        parameters = signature(self.cls).parameters
        # Where both exist, `dtype` is the quantised type and not that of the buffers.
        if options and "factory_kwargs" in parameters:
            options = {"factory_kwargs": options}
        positional = [n for n, p in parameters.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
        for key, value in options.items():
            if key in positional[: len(args)]:
                args[positional.index(key)] = value
            else:
                kwargs[key] = value
        return Example("", tuple(args), kwargs)


def converted(tensor: torch.Tensor, options: dict[str, Any]) -> torch.Tensor:
    if tensor.is_quantized:
        return tensor
    dtype = options.get("dtype") if tensor.is_floating_point() else None
    return tensor.to(device=options.get("device"), dtype=dtype)


def own_tensors(module: nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    yield from module.named_parameters(recurse=False, remove_duplicate=False)
    yield from module.named_buffers(recurse=False, remove_duplicate=False)


def signature(cls: type) -> inspect.Signature:
    """That of `__init__`, without `self`."""
    with suppress(TypeError, ValueError):
        whole = inspect.signature(cls.__init__)  # type: ignore[misc]
        return whole.replace(parameters=list(whole.parameters.values())[1:])
    return inspect.signature(lambda *args, **kwargs: None)
