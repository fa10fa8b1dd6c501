"""Carrying out a plan in every case that the engine's hot path leaves.

Each function takes the plan, the mode's record of writes if there is a mode, and the arguments.
"""

from typing import TYPE_CHECKING, Any

import torch

from torchparity._torch.dispatch import unobserved
from torchparity._torch.meta_ops import IMPLICIT, finished_work
from torchparity._torch.meta_tensors import storage_id
from torchparity.meta import answers, errors, real, reshaping, values
from torchparity.meta.layout import Layout, each, swap
from torchparity.meta.real import Undo
from torchparity.meta.rules.custom import CUSTOM
from torchparity.meta.rules.indexing import BOUNDS
from torchparity.meta.rules.table import HANDLERS, require
from torchparity.meta.tensor import Known, MetaTensor, backed, blank, has_values, imitate, is_small
from torchparity.meta.watch import inside_op

if TYPE_CHECKING:
    from torchparity.meta.plan import Plan

_SENDING = frozenset(["send", "barrier", "monitored_barrier_", "check_for_nan"])


def kernel(plan: "Plan", undo: Undo | None, args: Any, kwargs: dict[str, Any]) -> Any:
    schema = plan.call.schema
    if schema.name in real.GRADIENT_OPS and (leaf := real.real_leaf()) is not None:
        if plan.written:
            return args[0]
        real.PutBack(leaf)
    named = schema.bind(args, kwargs) if plan.written else {}
    written = list(each([named[name] for name in plan.written], torch.Tensor))
    operands = list(each((args, kwargs), torch.Tensor))
    known = plan.keeps_values and all(_is_known(t, plan, undo) for t in operands)
    if any(map(real.is_real, written)):
        known = _guard(plan, undo, named, operands, known)
    if known:
        return values.compute(schema, args, kwargs, plan.device)
    if plan.refused:
        answers.answer(plan.call)  # raises anew, with this call's line
    if plan.keeps_values and values.ignores_operands(schema, [*each(plan.results, Layout)]):
        return values.compute(schema, args, kwargs, plan.device)
    if schema.family in BOUNDS:
        BOUNDS[schema.family](*args)
    for tensor in each(written, MetaTensor):
        _forget(tensor)
    for name, wanted in plan.outs.items():
        for out, layout in zip(each(named[name], torch.Tensor), each(wanted, Layout), strict=True):
            if isinstance(out, MetaTensor) and out.shape != layout.shape:
                reshaping.relayout(out, layout)
    if not any(schema.returned):
        return swap(plan.results, Layout, blank)
    if len(schema.returned) == 1:
        return named[schema.returned[0]]  # type: ignore[index]
    pairs = zip(schema.returned, plan.results, strict=True)
    return tuple(named[name] if name else swap(result, Layout, blank) for name, result in pairs)


def batch_norm(plan: "Plan", undo: Undo | None, args: Any, kwargs: dict[str, Any]) -> Any:
    """In training. It is `kernel` for a common op that writes, without the cases that it lacks."""
    first = plan.call.schema.arguments.index("running_mean")
    for statistic in args[first : first + 2]:
        if statistic is None:
            continue
        if not real.is_real(statistic):
            _forget(statistic)
        elif undo:
            undo.stale[storage_id(statistic)] = statistic
        elif statistic is args[first]:
            real.uncount_batch(statistic)
    return tuple([blank(result) for result in plan.results])


def scratch(plan: "Plan", undo: Undo | None, args: Any, kwargs: dict[str, Any]) -> Any:
    with unobserved():
        return backed(plan.results, torch.empty(plan.results.shape, dtype=plan.results.dtype), None)


def _forget(tensor: MetaTensor) -> None:
    if tensor._known is not None and not tensor._known.real:
        tensor._known.valid = False


def _is_known(tensor: torch.Tensor, plan: "Plan", undo: Undo | None) -> bool:
    if not has_values(tensor) or (undo and undo.stale and storage_id(tensor) in undo.stale):
        return False
    return plan.refused or not tensor.requires_grad  # weights are not worth computing with


def _guard(plan: "Plan", undo: Undo | None, named: Any, operands: list[Any], known: bool) -> bool:
    """Decide on a write to real tensors: make it (true), drop it (false) or refuse it."""
    for name in plan.written:
        for tensor in filter(real.is_real, each(named[name], torch.Tensor)):
            if undo and known:
                undo.note(tensor)
                continue
            harmless = undo and all(map(has_values, operands))
            if harmless or real.is_state(tensor):
                known = False
            elif not known:
                raise errors.writes_real(plan.call.schema.name)
            if undo:
                undo.stale[storage_id(tensor)] = tensor
    return known


def view(plan: "Plan", undo: Undo | None, args: Any, kwargs: dict[str, Any]) -> Any:
    base, name = args[0], plan.call.schema.name
    if name in real.GRADIENT_OPS and real.real_leaf() is not None:
        return None  # which autograd stores as "no gradient"
    if name == "as_strided":
        answers.view(plan.call, args, kwargs)  # checks the storage's size, which is not in the key
    if isinstance(base, MetaTensor):
        known = base._known
    elif base.is_cpu:
        known = Known(real=True)
    else:
        base, known = blank(plan.call.args[0]), None
    # A view is an inference tensor exactly if its base is one.
    with torch.inference_mode(args[0].is_inference()):
        return swap(plan.results, Layout, lambda layout: backed(layout, base, known))


def reshape_in_place(plan: "Plan", undo: Undo | None, args: Any, kwargs: dict[str, Any]) -> Any:
    return reshaping.in_place(plan.call.schema, args, kwargs)


def literal(plan: "Plan", undo: Undo | None, args: Any, kwargs: dict[str, Any]) -> Any:
    """`torch.tensor(...)` and `torch.from_numpy(...)` show the mode their finished result."""
    made, layout = args[0], plan.call.args[0]
    if isinstance(made, MetaTensor):
        return made
    if made.is_cpu and is_small(layout) and made.untyped_storage().resizable():  # not numpy's
        return backed(layout, made, Known())
    return imitate(made, None, values=True)


def untouched(plan: "Plan", undo: Undo | None, args: Any, kwargs: dict[str, Any]) -> Any:
    with unobserved():
        return plan.call.schema.call(args, kwargs)


def in_parts(plan: "Plan", undo: Undo | None, args: Any, kwargs: dict[str, Any]) -> Any:
    schema = plan.call.schema
    key = IMPLICIT if schema.has_kernel(IMPLICIT) else schema.explicit_kernel()
    with inside_op(undo, heard=True):
        return schema.call(args, kwargs, key)


def handled(plan: "Plan", undo: Undo | None, args: Any, kwargs: dict[str, Any]) -> Any:
    schema = plan.call.schema
    with inside_op(undo):
        return HANDLERS[schema.family][1](schema.op, *args, **kwargs)


def custom(plan: "Plan", undo: Undo | None, args: Any, kwargs: dict[str, Any]) -> Any:
    schema = plan.call.schema
    given = CUSTOM[id(schema.op)]
    with inside_op(undo):
        if given.flops:
            plan.flops = int(given.flops(*args, **kwargs))
        results = given.rule(*args, **kwargs)
    require(results is not None or not schema.returned, f"the rule for {schema.op} returned None")
    named = schema.bind(args, kwargs)
    for tensor in each([named[name] for name in schema.written], MetaTensor):
        _forget(tensor)
    return results


def collective(plan: "Plan", undo: Undo | None, args: Any, kwargs: dict[str, Any]) -> Any:
    """Sends nothing. The first argument would receive other ranks' values, so it loses its own."""
    schema = plan.call.schema
    for tensor in each(() if schema.name in _SENDING else args[0], MetaTensor):
        _forget(tensor)
    if not schema.returned:
        return None
    return finished_work() if len(schema.returned) == 1 else (args[0], finished_work())
