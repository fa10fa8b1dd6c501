"""`symbolic_trace`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import fx, nn

from torchparity._torch.fx import has_backward_hooks
from torchparity.core import nest
from torchparity.core.errors import UsageError
from torchparity.core.trial import Function
from torchparity.meta import DataDependentError, MetaTensor
from torchparity.trace.attempt import Attempt, Plan
from torchparity.trace.signature import NO_EXAMPLE, arguments
from torchparity.trace.standins import holds_data
from torchparity.trace.tape import GIVE_EXAMPLES, TraceError

_ORDINARY = (torch.Tensor, nn.Parameter, MetaTensor)


def symbolic_trace(
    root: nn.Module | Callable[..., Any],
    concrete_args: Mapping[str, Any] | None = None,
    meta_args: Mapping[str, Any] | None = None,
    trace_act_ckpt: bool = False,
    bias_addition_split: bool = False,
) -> fx.GraphModule:
    """An FX graph of `root` that shares its parameters, and is right or raises `Refused`.

    `meta_args` gives an example of each input by name, and `concrete_args` fixes other arguments.
    `trace_act_ckpt` keeps checkpoint regions. `bias_addition_split` makes each bias a `+`.

    >>> def flat(x):
    ...     return x.view(len(x), -1) if x.shape[1] > 1 else x
    >>> gm = symbolic_trace(flat, meta_args={"x": torch.empty(2, 3, 4)})
    >>> gm(torch.ones(5, 6, 7)).shape
    torch.Size([5, 42])
    >>> gm(torch.ones(5, 1, 7))  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    torchparity.core.errors.Refused: ... took a branch that needs 1 > 1. ...
    """
    module = _as_module(root)
    name = getattr(root, "__name__", type(root).__name__)
    given = arguments(module, concrete_args, meta_args)
    weights = [*module.parameters(), *module.buffers()]
    tensors = weights + list(nest.tensors((given.inputs, given.fixed)).values())
    devices = (tensor.device for tensor in tensors if not tensor.is_meta)
    blind = any(example is NO_EXAMPLE for example in given.inputs.values())
    has_data = all(holds_data(t) or nn.parameter.is_lazy(t) for t in tensors)
    # A subclass has behaviour of its own, which a MetaTensor would not show.
    real = has_data and any(type(t) not in _ORDINARY and holds_data(t) for t in tensors)
    device = next(devices, torch.device("cpu"))
    outcome: fx.GraphModule | Plan
    outcome = Plan(module, given, trace_act_ckpt, bias_addition_split, device, real)
    while isinstance(plan := outcome, Plan):
        attempt = Attempt(plan)
        try:
            outcome = attempt.run(name)
        except Exception as error:
            if attempt.tape.needs_plain_sizes and plan.symbolic:
                outcome = replace(plan, symbolic=False)
            elif better := attempt.with_conversions():
                outcome = better
            elif has_data and not plan.real:  # it needs values, or an op that has no rule
                outcome = replace(plan, real=True)
            elif isinstance(error, DataDependentError):
                advice = "To trace this, give the model and meta_args real tensors"
                raise TraceError(f"cannot trace: {error}\n{advice}") from error
            else:
                if blind and not isinstance(error, TraceError):
                    error.add_note(f"It was traced without examples. {GIVE_EXAMPLES}.")
                raise
    return plan


def _as_module(root: Any) -> nn.Module:
    if isinstance(root, type) or not callable(root):
        raise UsageError(f"symbolic_trace takes a module or a function, not {root!r}")
    if not isinstance(root, nn.Module):
        return Function(root)
    wrap = "Wrap it in nn.Sequential, where it becomes one node"
    if isinstance(root, torch.jit.ScriptModule):
        raise TraceError(f"cannot trace a TorchScript module, which has no Python. {wrap}")
    if has_backward_hooks(root):
        raise TraceError(f"cannot trace the backward hooks of the model itself. {wrap}")
    if isinstance(root, nn.modules.lazy.LazyModuleMixin) and root.has_uninitialized_params():
        raise TraceError(f"cannot trace a lazy module before its first call. {wrap}")
    return root
