"""Calls that ask a tensor about itself. Each rule is `rule(tracer, tensor, name, ask, args)`, where
`ask()` gives the true answer and `args` are the other arguments."""

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from torchparity.trace import guards
from torchparity.trace.symbols import Number, number
from torchparity.trace.tape import AS_LEAF

if TYPE_CHECKING:
    from torchparity.trace.tracer import Tracer

Ask = Callable[[], Any]
RULES: dict[str, Callable[..., Any]] = {}


def _answers(names: str) -> Callable[[Any], Any]:
    return lambda rule: RULES.update(dict.fromkeys(names.split(), rule)) or rule


@_answers("shape size")
def _size(tracer: "Tracer", tensor: torch.Tensor, name: str, ask: Ask, args: Any) -> Any:
    answer, tape = ask(), tracer.tape
    if isinstance(tensor, nn.Parameter):
        return answer
    source = tracer.values.encode(tensor)
    if type(answer) is int:
        return number(
            tape, tape.pure("call_method", "size", source, *tracer.values.encode(args)), answer
        )
    op = tape.pure("call_method", "size", source)
    if op.value is None:
        tape.guard(guards.guard_attribute, source, "ndim", len(answer))
        parts = (tape.pure("call_function", operator.getitem, op, d) for d in range(len(answer)))
        sizes = [number(tape, part, size) for part, size in zip(parts, answer, strict=True)]
        tracer.values.bind(torch.Size(sizes), op)
    return op.value


@_answers("numel nelement")
def _numel(tracer: "Tracer", tensor: torch.Tensor, name: str, ask: Ask, args: Any) -> Any:
    if isinstance(tensor, nn.Parameter):
        return ask()
    op = tracer.tape.pure("call_method", "numel", tracer.values.encode(tensor))
    return number(tracer.tape, op, ask())


@_answers("__len__")
def _length(tracer: "Tracer", tensor: torch.Tensor, name: str, ask: Ask, args: Any) -> Any:
    size = _size(tracer, tensor, name, ask, (0,))
    return size.fixed() if isinstance(size, Number) else size


@_answers("dim ndim ndimension")
def _rank(tracer: "Tracer", tensor: torch.Tensor, name: str, ask: Ask, args: Any) -> Any:
    return ask() if isinstance(tensor, nn.Parameter) else _fixed(tracer, tensor, "ndim", ask, ())


@_answers("layout requires_grad is_leaf is_nested is_sparse is_quantized itemsize")
@_answers("is_cpu is_cuda is_meta is_mps is_xpu is_xla")
def _fixed(tracer: "Tracer", tensor: torch.Tensor, name: str, ask: Ask, args: Any) -> Any:
    answer = ask()
    tracer.tape.guard(guards.guard_attribute, tracer.values.encode(tensor), name, answer)
    return answer


@_answers("dtype device")
def _flag(tracer: "Tracer", tensor: torch.Tensor, name: str, ask: Ask, args: Any) -> Any:
    answer, tape, source = ask(), tracer.tape, tracer.values.encode(tensor)
    op = tape.pure("call_function", getattr, source, name)
    check = guards.guard_attribute, source, name, answer
    tracer.flags.read(tracer.caller, op, answer, lambda shared: tape.guard(*check, shared=shared))
    return answer


@_answers("grad_fn")
def _history(tracer: "Tracer", tensor: torch.Tensor, name: str, ask: Ask, args: Any) -> Any:
    _fixed(tracer, tensor, "is_leaf", lambda: ask() is None, ())
    return ask()


@_answers("__repr__ __format__ __hash__ __dir__ _version")
def _for_show(tracer: "Tracer", tensor: torch.Tensor, name: str, ask: Ask, args: Any) -> Any:
    return ask()


@_answers("numpy __array__ __dlpack__ __reduce_ex__ data_ptr storage untyped_storage")
def _escapes(tracer: "Tracer", tensor: torch.Tensor, name: str, ask: Ask, args: Any) -> Any:
    tracer.tape.refuse(f"{name} takes a tensor's memory where the tracer cannot follow", AS_LEAF)
