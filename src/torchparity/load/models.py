"""A model from what the user named."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import nn

from torchparity.core.case import Case
from torchparity.core.errors import UsageError
from torchparity.core.trial import Example
from torchparity.load import examples, objects


def build(
    model: Any, init: Mapping[str, Any] | Sequence[Any] | None
) -> tuple[Callable[..., Any], Example | None]:
    """The model, and the example that came with it if one did."""
    if not isinstance(init, Mapping | list | tuple | None):
        raise UsageError(f"init must be an object or a list of arguments, not {init!r}")
    args, kwargs = ((), dict(init)) if isinstance(init, Mapping) else (tuple(init or ()), {})
    if isinstance(model, str) and model.startswith("hf:"):
        from torchparity.load import hub

        return hub.load(model.removeprefix("hf:"), kwargs)

    if isinstance(model, Case):
        with objects.users_code("building it"):
            return _unpacked(model.id, model.build())

    name = model if isinstance(model, str) else getattr(model, "__name__", "the model")
    value = objects.named(model) if isinstance(model, str) else model
    if not callable(value):
        raise UsageError(f"{name} must be a module or a function, not {type(value).__name__}")
    is_factory = isinstance(model, str) and not isinstance(value, nn.Module)
    if not isinstance(value, type) and not (is_factory and (init or _needs_nothing(value))):
        if init is not None:
            raise UsageError(f"init gives constructor arguments, but {name} is already built")
        return value, None

    hint = " (give constructor arguments with --init)" * (not init and not _needs_nothing(value))
    with objects.users_code(f"building {name}{hint}"):
        return _unpacked(name, value(*args, **kwargs))


def _unpacked(name: str, built: Any) -> tuple[Callable[..., Any], Example | None]:
    parts = built if isinstance(built, tuple | list) else (built,)
    if not 1 <= len(parts) <= 3 or not callable(parts[0]):
        raise UsageError(
            f"{name} must return module, (module, args) or (module, args, kwargs), "
            f"but it returned {type(built).__name__}"
        )
    return parts[0], examples.from_call(*parts[1:]) if parts[1:] else None


def _needs_nothing(function: Callable[..., Any]) -> bool:
    """A function that needs arguments is the model itself; one that needs none builds it."""
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError):
        return False
    return True
