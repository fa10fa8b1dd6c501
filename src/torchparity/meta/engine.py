"""Where every op on a data-free tensor arrives.

`dispatch` is the hot path: it looks the call up, and finishes the commonest kinds itself.
"""

from threading import get_ident
from typing import Any

import torch
from torch import get_default_dtype, is_inference_mode_enabled
from torch.nn import Parameter

from torchparity._torch.meta_tensors import (
    has_python_dispatch,
    make_shell,
    share_storage,
    without_torch_function,
)
from torchparity.meta import follow, memo
from torchparity.meta.assignments import watch_containers
from torchparity.meta.memo import PLANS
from torchparity.meta.plan import (
    FRESH,
    GENERAL,
    GRADIENT,
    IN_PLACE,
    SEVERAL,
    VIEW,
    make,
)
from torchparity.meta.real import real_leaf
from torchparity.meta.tensor import MetaTensor, layout_of
from torchparity.meta.watch import LISTENERS, DataFree

is_inference = torch.Tensor.is_inference
_SIMPLE = frozenset([type(None), str, torch.dtype, torch.device, torch.layout, torch.memory_format])


def dispatch(owner: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """`owner` is the class of data-free tensors, or the mode."""
    key = [id(op), get_default_dtype()]
    free = False  # whether some operand is sure to have no values
    for arg in args:
        kind = type(arg)
        if kind is MetaTensor:
            key.append(arg._layout)
            if arg._known is None:
                free = True
        elif kind is int:
            key.append(arg)
        elif kind is list and arg and type(arg[0]) is int:
            key.append(tuple(arg))
        elif kind is bool or kind is float:
            key += kind, arg  # 1, 1.0 and True are equal, but promote differently
        elif _extend(key, arg):
            free = True
    if kwargs:
        for name, arg in kwargs.items():
            key.append(name)
            _extend(key, arg)

    plan = PLANS.get(tuple(key))
    if plan is None:
        if NotImplemented in key:
            return NotImplemented
        with without_torch_function():
            plan = make(op, args, kwargs or {})
        memo.remember(tuple(key), plan)

    how = plan.kind
    if how is GRADIENT:
        how = plan.otherwise if real_leaf() is None else GENERAL
    if how is FRESH and (free or not plan.keeps_values):
        result = make_shell(*plan.shell)
        result._layout = plan.results
    elif (
        how is VIEW
        and type(base := args[0]) is MetaTensor
        and is_inference_mode_enabled() is is_inference(base)
    ):
        result = make_shell(*plan.shell)
        result._layout = plan.results
        share_storage(result, base)
        if not free:
            result._known = base._known
    elif how is IN_PLACE and type(args[0]) is MetaTensor and args[0]._known is None:
        result = args[0]
    elif how is SEVERAL and (free or not plan.keeps_values):
        results = []
        for layout, shell in plan.shell:
            results.append(tensor := layout and make_shell(*shell))
            if layout:
                tensor._layout = layout
        result = tuple(results)
    else:
        with without_torch_function():
            undo = owner.undo if type(owner) is DataFree else None
            result = plan.follow(plan, undo, args, kwargs or {})
        if plan.follow is follow.in_parts:  # and the listeners have heard the parts
            return result
    if LISTENERS:
        for thread, listener in LISTENERS:
            if thread == get_ident():
                listener(plan, result)
    return result


def _extend(key: list[Any], arg: Any) -> bool:
    """Add any argument to the key, and say whether it holds a tensor that has no values."""
    kind = type(arg)
    if kind in _SIMPLE:
        key.append(arg)
    elif kind is Parameter or kind is torch.Tensor:
        with without_torch_function():
            key.append(layout_of(arg))
            if kind is Parameter:
                watch_containers(MetaTensor)
    elif isinstance(arg, MetaTensor):
        key.append(arg._layout)
        return arg._known is None
    elif kind is list or kind is tuple:
        key += list, len(arg)
        return any([_extend(key, part) for part in arg])  # noqa: C419
    elif isinstance(arg, int | float | complex):
        key += kind, arg
    elif isinstance(arg, torch.Tensor):
        with without_torch_function():
            key.append(NotImplemented if has_python_dispatch(arg) else layout_of(arg))
    else:
        key.append(kind)  # a generator, a storage or a process group decides no layout
    return False


MetaTensor.__torch_dispatch__ = classmethod(dispatch)  # type: ignore[assignment, method-assign]
DataFree.__torch_dispatch__ = dispatch  # type: ignore[assignment, method-assign]
