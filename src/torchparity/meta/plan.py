"""A plan for each distinct call, so that a repeat only has to make its results."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from torchparity._torch.dispatch import RUNNING_STATISTICS
from torchparity._torch.meta_ops import IMPLICIT, schema_of
from torchparity.meta import answers, errors, flops, follow, real, values
from torchparity.meta.layout import CPU, Layout, dense_strides, each, swap
from torchparity.meta.rules.custom import CUSTOM
from torchparity.meta.rules.indexing import BOUNDS
from torchparity.meta.rules.products import is_plain_linear
from torchparity.meta.rules.table import HANDLERS
from torchparity.meta.standins import Call
from torchparity.meta.tensor import MetaTensor, is_small, layout_of, normal_device

FRESH, SEVERAL, VIEW, IN_PLACE, GENERAL = "fresh", "several", "view", "in place", "general"
GRADIENT = "gradient"
"""Autograd may be about to store the result in a real tensor's `.grad`."""

_ALSO_VIEWS = frozenset(["_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"])
_SPECIAL = {
    "lift_fresh": follow.literal,
    "lift": follow.literal,
    "resize_": follow.reshape_in_place,
    "resize_as_": follow.reshape_in_place,
    "set_": follow.reshape_in_place,
    "is_set_to": follow.untouched,
    "is_pinned": follow.untouched,
    "_has_same_storage_numel": follow.untouched,
    "c10d": follow.collective,
    "profiler": follow.untouched,
}
"""By name or namespace."""


@dataclass(eq=False)
class Plan:
    call: Call
    device: torch.device
    follow: Callable[..., Any] = follow.kernel
    """Carries the plan out when the engine's hot path does not apply."""
    kind: str = GENERAL
    otherwise: str = GENERAL
    results: Any = None
    outs: dict[str, Any] = field(default_factory=dict)
    shell: tuple[Any, ...] = ()
    """The arguments that make the only result, or each result's layout and those."""
    written: tuple[str, ...] = ()
    keeps_values: bool = False
    refused: bool = False
    """Whether the call can only run if its operands' values are known."""

    @cached_property
    def flops(self) -> int | None:
        """None if there is no formula for the op."""
        return 0 if self.follow is follow.view else flops.count(self.call, self.results)


def make(op: Any, args: Any, kwargs: dict[str, Any]) -> Plan:
    schema = schema_of(op)
    call = Call(schema, *swap((tuple(args), kwargs), torch.Tensor, layout_of))
    devices = [normal_device(kwargs.get("device") or CPU), *(o.device for o in call.operands)]
    plan = Plan(call, next((device for device in devices if device != CPU), CPU))
    applies, _ = HANDLERS.get(schema.family, (None, None))
    if id(op) in CUSTOM:
        plan.follow = follow.custom
    elif special := _SPECIAL.get(schema.name) or _SPECIAL.get(schema.namespace):
        plan.follow = special
    elif _is_composite(call):
        plan.follow = follow.in_parts
    elif "inplace_view" in schema.tags:
        plan.follow = follow.reshape_in_place
    elif schema.namespace == "aten" and (schema.is_view or schema.name in _ALSO_VIEWS):
        _plan_view(plan, args, kwargs)
    elif applies and applies(call):
        plan.follow = follow.handled
    else:
        _plan_kernel(plan)
    if _is_plain(plan.results):
        plan.shell = _shell(plan.results)
    elif plan.kind is SEVERAL:
        plan.shell = tuple([(r, r and _shell(r)) for r in plan.results])
    if schema.name in real.GRADIENT_OPS and not plan.written:
        plan.kind, plan.otherwise = GRADIENT, plan.kind
    return plan


def _is_composite(call: Call) -> bool:
    """A loop over lists, or what autograd takes apart before we see it but for inference mode."""
    schema = call.schema
    if schema.name.startswith("_foreach_"):
        return schema.explicit_kernel() is not None
    if schema.name == "linear" and not schema.outs and is_plain_linear(*call.named.values()):
        return False
    return schema.has_kernel(IMPLICIT) and not schema.has_kernel("CPU")


def _plan_view(plan: Plan, args: Any, kwargs: dict[str, Any]) -> None:
    results = answers.view(plan.call, args, kwargs)
    plan.results, plan.follow = swap(results, Layout, lambda r: r.on(plan.device)), follow.view
    name = plan.call.schema.name
    if _is_plain(plan.results) and name != "as_strided":
        plan.kind = VIEW


def _plan_kernel(plan: Plan) -> None:
    call, schema = plan.call, plan.call.schema
    plan.written = schema.written
    if "running_mean" in schema.arguments and call.named.get("training"):
        # Batch norm updates these although its schema does not say so.
        plan.written = (*RUNNING_STATISTICS, *schema.outs)
    if schema.name.startswith("_amp_foreach"):
        plan.written = ("self",)  # as if every gradient were finite
    try:
        found = answers.answer(call)
    except (errors.DataDependentError, errors.NoRuleError):
        plan.refused = plan.keeps_values = True
        return
    plan.results, plan.outs = swap((found.results, found.outs), Layout, lambda r: r.on(plan.device))
    made = list(each(plan.results, Layout))
    plan.keeps_values = values.worth_keeping(schema, call.operands, made)
    if schema.family in BOUNDS or values.ignores_operands(schema, made):
        return
    if plan.written == RUNNING_STATISTICS:
        plan.follow = follow.batch_norm
    elif schema.name == "empty" and not plan.keeps_values and _may_be_filled_directly(made[0]):
        plan.follow = follow.scratch
    elif plan.written:
        alone = plan.written == schema.returned == schema.arguments[:1]
        plan.kind = IN_PLACE if alone else GENERAL
    elif _is_plain(plan.results):
        plan.kind = FRESH
    elif type(plan.results) is tuple and all(r is None or _is_plain(r) for r in plan.results):
        plan.kind = SEVERAL


def _may_be_filled_directly(result: Layout) -> bool:
    """`at::tensor(list)` in C++ writes to the memory of an empty vector."""
    return result.ndim == 1 and result.numel > 0 and is_small(result)


def _shell(result: Layout) -> tuple[Any, ...]:
    """Without the arguments that have their default, which are slow to parse."""
    if result.offset or result.dtype != torch.get_default_dtype():
        return MetaTensor, *result.shell
    contiguous = result.strides == dense_strides(result.shape)
    return MetaTensor, *result.shell[: 1 if contiguous else 2]


def _is_plain(results: Any) -> bool:
    return isinstance(results, Layout) and not results.conj and not results.neg
