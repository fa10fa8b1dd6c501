"""Finding out what a call returns."""

import math
from typing import Any

import torch

from torchparity._torch.dispatch import unobserved
from torchparity._torch.meta_ops import Schema
from torchparity._torch.meta_tensors import without_torch_function
from torchparity.core.errors import one_line
from torchparity.meta import errors, standins
from torchparity.meta.layout import CPU, Layout, each, read, swap
from torchparity.meta.rules.scale_free import CHECK_VALUES, NEED_ONES
from torchparity.meta.rules.table import RESTRIDES, RULES, SCALE_FREE
from torchparity.meta.standins import Answer, Call
from torchparity.meta.tensor import blank
from torchparity.meta.watch import inside_op

SMALL = 1 << 14
"""A call without a rule runs at its true size if its operands have no more elements than this."""
_AFFORDABLE = 1 << 30
"""The bytes of untouched zeros that we allocate so that the CPU kernel can word an error."""
_READ_MEMORY = ("conv", "_grid_sampler", "_philox", "_pin_memory", "_test", "linalg_lstsq")
"""Parts of the names of kernels that are registered as made of other ops, but are not."""
_DATA_DEPENDENT = frozenset(["data_dependent_output", "dynamic_output_shape"])


def view(call: Call, tensors: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A view's kernel reads no data, so it can run on the data-free tensors themselves."""
    with without_torch_function(), unobserved():
        return swap(call.schema.call(tensors, kwargs), torch.Tensor, read)


def answer(call: Call) -> Answer:
    """The first source that knows: a rule, a miniature, the op's parts, the kernels."""
    schema = call.schema
    try:
        found = _by_rule(call) or _by_miniature(call)
    except Exception as error:
        if isinstance(error, NotImplementedError) and schema.family in RULES:
            raise errors.no_rule(_title(schema), str(error)) from None
        if isinstance(error, NotImplementedError) and any(o.device != CPU for o in call.operands):
            return _by_meta_kernel(call)  # accelerators take dtypes that the CPU does not
        raise _as_the_cpu_words_it(call, error) from None
    if found is not None:
        return found
    if _DATA_DEPENDENT & schema.tags:
        raise errors.needs_data("item" if schema.name == "_local_scalar_dense" else schema.name)
    key = schema.explicit_kernel() if schema.namespace == "aten" else None
    if key and not any(part in schema.name for part in _READ_MEMORY):
        try:
            with inside_op():
                return standins.ask(call, blank, CPU, key)
        except errors.DataDependentError:
            pass  # it checks its operands' values, which the other kernels can do without
    try:
        if schema.namespace == "aten" and schema.name not in CHECK_VALUES and _is_small(call):
            return standins.on_cpu(call)
        return _by_meta_kernel(call)
    except NotImplementedError as error:
        raise errors.no_rule(_title(schema), one_line(error).partition(": ")[2]) from None


def _by_rule(call: Call) -> Answer | None:
    schema = call.schema
    if schema.family not in RULES:
        return None
    values = [value for name, value in call.named.items() if name not in schema.outs]
    results = RULES[schema.family](call, *values)
    if results is NotImplemented:
        return None
    outs = {}
    for name, result in zip(schema.outs, each(results, Layout), strict=False):
        given = call.kwargs[name]
        outs[name] = given if given.shape == result.shape else result
    return Answer(results, outs)


def _by_miniature(call: Call) -> Answer | None:
    schema = call.schema
    pointwise = "pointwise" in schema.tags and schema.namespace == "aten"
    if (schema.family not in SCALE_FREE and not pointwise) or schema.name == "equal":
        return None
    if "indices" in schema.arguments and any(
        index.dtype in (torch.bool, torch.uint8) for index in each(call.named["indices"], Layout)
    ):
        return None
    ones = schema.family in NEED_ONES or pointwise or schema.family == "floor_divide"
    try:
        return standins.in_miniature(call, SCALE_FREE.get(schema.family, ()), ones)
    except standins.TooLarge:
        return None


def _is_small(call: Call) -> bool:
    """Numbers among the arguments count too, as they may be the sizes of the results."""
    numbers = math.prod(max(abs(n), 1) for n in each((call.args, call.kwargs), int))
    return sum(operand.extent for operand in call.operands) < SMALL and numbers < SMALL // 8


def _by_meta_kernel(call: Call) -> Answer:
    schema = call.schema
    try:
        found = standins.on_meta(call)
    except NotImplementedError:
        raise
    except Exception as error:
        if schema.namespace == "aten":
            raise _as_the_cpu_words_it(call, error) from None
        if "fake impl" in str(error) or "data-dependent" in str(error):
            raise NotImplementedError("it has no meta kernel that works without data") from None
        raise
    if schema.family in RESTRIDES and not schema.outs:
        return Answer(RESTRIDES[schema.family](call, found.results), {})
    return found


def _as_the_cpu_words_it(call: Call, error: Exception) -> Exception:
    """Kernels check their arguments before they touch data, so a bad call fails at once."""
    if isinstance(error, errors.DataDependentError | errors.NoRuleError):
        return error
    nbytes = sum(operand.extent * operand.dtype.itemsize for operand in call.operands)
    if call.operands and nbytes <= _AFFORDABLE:
        try:
            standins.on_cpu(call)
        except Exception as real:
            return real.with_traceback(None)
    return error


def _title(schema: Schema) -> str:
    return schema.name if schema.namespace == "aten" else schema.family
