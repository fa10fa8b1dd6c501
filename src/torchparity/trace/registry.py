"""What users have said about modules and functions. It holds for every later trace."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import nn

from torchparity._torch.fx import has_backward_hooks
from torchparity.core.errors import UsageError
from torchparity.trace import splitting

Kind = TypeVar("Kind", bound=type[nn.Module])
Function = TypeVar("Function", bound=Callable[..., Any])

LEAVES: dict[type, bool] = {}
LEAF_STAND_INS: dict[type, Callable[..., Any]] = {}
REPLACEMENTS: dict[Any, Callable[..., Any]] = {}
SPLITS: dict[Any, Callable[..., Any]] = {}
_TABLES = {"_custom_impl": REPLACEMENTS, "_bias_addition_impl": SPLITS}


def register_leaf_module(module: Kind) -> Kind:
    """Make each module of this class one `call_module` node, whose Python runs on every call.

    >>> from torchparity.trace import symbolic_trace
    >>> @register_leaf_module
    ... class Clip(nn.Module):
    ...     def forward(self, x):
    ...         return x / 2 if x.max() > 1 else x
    >>> gm = symbolic_trace(nn.Sequential(Clip()), meta_args={"input": torch.ones(2)})
    >>> gm(torch.full((2,), 4.0))
    tensor([2., 2.])
    """
    LEAVES[_module_class(module)] = True
    return module


def register_non_leaf_module(module: Kind) -> Kind:
    """Trace the inside of each module of this class, although it is one of torch's."""
    LEAVES[_module_class(module)] = False
    return module


def register_leaf_module_impl(module: type[nn.Module]) -> Callable[[Function], Function]:
    """Decorates `impl(module, *args, **kwargs)`, which gives this leaf's output while tracing.

    It is for a leaf that cannot run without data. The graph still calls the module itself.
    """
    return _entering(LEAF_STAND_INS, register_leaf_module(module))


def register_tracer_impl(
    func: Callable[..., Any], name: str = "_custom_impl"
) -> Callable[[Function], Function]:
    """Decorates a function that is traced in place of `func`, and may itself call `func`.

    With `name="_bias_addition_impl"` it applies only under `bias_addition_split`.
    """
    if name not in _TABLES:
        raise UsageError(f"name must be one of {', '.join(_TABLES)}, not {name!r}")
    if not callable(func):
        raise UsageError(f"register_tracer_impl takes the function to replace, not {func!r}")
    return _entering(_TABLES[name], func)


def unregister(subject: Any) -> None:
    """Undo every registration for a module class or a function."""
    for table in (LEAVES, LEAF_STAND_INS, REPLACEMENTS, SPLITS):
        table.pop(subject, None)


def _entering(table: dict[Any, Any], key: Any) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        table[key] = function
        return function

    return register


def _module_class(module: Any) -> type:
    if not (isinstance(module, type) and issubclass(module, nn.Module)):
        raise UsageError(f"expected a subclass of nn.Module, not {module!r}")
    return module


def is_torchs(module: nn.Module) -> bool:
    return type(module).__module__.startswith(("torch.nn.", "torch.ao."))


def is_leaf(module: nn.Module, split: bool) -> bool:
    if (marked := LEAVES.get(type(module))) is not None:
        return marked
    if isinstance(module, torch.jit.ScriptModule) or has_backward_hooks(module):
        return True
    if not is_torchs(module) or isinstance(module, nn.Sequential | nn.ModuleList | nn.ModuleDict):
        return False
    if isinstance(module, nn.modules.lazy.LazyModuleMixin):
        return True
    if split and splitting.has_bias(module):
        return False
    # One of torch's containers may hold what has to be opened. A parametrisation is never called.
    children = (child for name, child in module.named_children() if name != "parametrizations")
    return all(_is_whole(child, split) for child in children)


def _is_whole(module: nn.Module, split: bool) -> bool:
    if type(module) in (nn.Sequential, nn.ModuleList, nn.ModuleDict):
        return all(_is_whole(child, split) for child in module.children())
    return is_leaf(module, split)
