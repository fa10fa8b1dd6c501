"""The function mode that runs each torch call on stand-ins and writes it to the tape."""

import operator
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch import nn
from torch.autograd import Function
from torch.overrides import TorchFunctionMode

from torchparity._torch import fx as private
from torchparity._torch.autograd import version
from torchparity.core.recorder import call_name
from torchparity.trace import guards, queries, registry, splitting, unknown
from torchparity.trace.bindings import Bindings
from torchparity.trace.calls import callee
from torchparity.trace.flags import Flags
from torchparity.trace.generators import Generators
from torchparity.trace.module import draws, writes
from torchparity.trace.repeating import ancestors
from torchparity.trace.spelling import LITERALS
from torchparity.trace.state import Fingerprint, State
from torchparity.trace.symbols import Number
from torchparity.trace.tape import AS_LEAF, Label, Op

Call = Callable[..., Any]
_CONVERSIONS = {bool, int, float, complex, operator.index}
"""Python accepts nothing but a real number from these."""


class Tracer(TorchFunctionMode):
    def __init__(self, values: Bindings, state: State, checkpoints: bool, split: bool) -> None:
        super().__init__()
        self.values, self.state, self.tape = values, state, values.tape
        self.flags, self.generators = Flags(), Generators(values)
        self.busy = True
        """While it is set, calls are ours or inside one that is recorded, and just run."""
        self.caller: FrameType = sys._getframe()
        self.concrete: dict[str, torch.Tensor] = {}
        """The stand-ins of the tensors in `concrete_args`, by their attribute."""
        self.assumed: list[Op] = []
        """Guards on those, which are needless unless the model writes to them."""
        self.replacements = (splitting.RULES | registry.SPLITS) if split else {}
        self.replacements |= registry.REPLACEMENTS
        self._later = {
            f: splitting.RULES[f] for f in registry.REPLACEMENTS if split and f in splitting.RULES
        }
        self._checkpoints = checkpoints
        self._regions: Counter[Label] = Counter()
        self._device = torch.get_default_device()
        like = next((p for p in state.modules[""].parameters() if p.is_floating_point()), None)
        like = torch.empty(0) if like is None else like
        self._usual = {"dtype": like.dtype, "device": like.device}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.busy:
            return func(*args, **kwargs) if kwargs else func(*args)
        self.caller = sys._getframe(1)
        if func in self.replacements:
            with self:
                return self.replaced(func, args, kwargs or {})
        return self.quietly(self.handle, func, func, args, kwargs or {})

    def quietly(self, function: Call, /, *args: Any, **kwargs: Any) -> Any:
        busy, self.busy = self.busy, True
        try:
            return function(*args, **kwargs)
        finally:
            self.busy = busy

    def replaced(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Trace the replacement. If that calls `func`, it gets the split or `func` itself."""
        replacement = self.replacements.pop(func)
        later = self._later.pop(func, None)
        self.replacements |= {func: later} if later else {}
        try:
            return replacement(*args, **kwargs)
        finally:
            self.replacements[func] = replacement
            self._later |= {func: later} if later else {}

    def handle(self, func: Any, call: Call, args: Any, kwargs: dict[str, Any]) -> Any:
        """`call` makes the call, and `func` is how the model would spell it."""
        spelt = callee(func)
        rule = queries.RULES.get(spelt.name) if spelt.how in ("get", "method") else None
        if rule and type(args[0]) is unknown.Unknown:
            if spelt.name in self._usual:  # torch takes no stand-in for these, so they are guessed
                return rule(self, args[0], spelt.name, lambda: self._usual[spelt.name], ())
        elif rule:
            rest, plain = (*args[1:], *kwargs.values()), self.values.plain
            self.values.encode(args[0])  # which refuses a tensor of unknown origin
            return rule(
                self, args[0], spelt.name, lambda: call(*plain(args), **plain(kwargs)), rest
            )
        if func is private.SET_GRAD_ENABLED:
            self.tape.call(torch.set_grad_enabled, *args)
            return call(*args)
        if func is private.ASSERT and args[0] is True:
            return self.tape.discard_message()
        if spelt.how == "set":
            self.tape.forget()
        kind, target, ordered = spelt.node(args, bool(kwargs))
        if target is int or target is float:
            self.tape.converted(target, self.caller)
        return self.record(kind, target, ordered, kwargs, call, args, func)

    def record(
        self,
        kind: str,
        target: Any,
        args: Any,
        kwargs: dict[str, Any],
        call: Call,
        given: Any,
        func: Any = None,
    ) -> Any:
        """Add the op `target(*args, **kwargs)`, and run it as `call(*given, **kwargs)`."""
        values = self.values
        values.saw_unknown = values.saw_symbols = False
        encoded = [values.encode(arg) for arg in args]
        named = {name: values.encode(arg) for name, arg in kwargs.items()}
        if self.flags.pending and func is not None:
            self.flags.pass_on(self.caller, func, encoded, named)
        while values.generators:
            self.generators.use(values.generators.pop())
        op = self.tape.add(kind, target, tuple(encoded), named)
        if values.saw_unknown:
            name = encoded[1] if target is getattr else call_name(target)
            return unknown.result_of(self.tape, op, name, args)
        if values.saw_symbols:
            given, kwargs = values.plain((tuple(given), kwargs))
        try:
            result = call(*given, **kwargs)
        except Exception as error:
            self.tape.failure = self.tape.failure or error
            raise
        if isinstance(result, torch.Tensor):
            if kind == "call_function" and "device" not in named and not any(op.inputs()):
                self._keep_device(op, result)
        elif func is not None and (result is NotImplemented or type(result) in LITERALS):
            return self._literal(op, result)
        return values.result(op, result, kind != "call_module" and writes(target, named))

    def _keep_device(self, op: Op, made: torch.Tensor) -> None:
        if made.device != self._device:  # under `with torch.device(...)`
            op.kwargs["device"] = made.device

    def _literal(self, op: Op, value: Any) -> Any:
        if value is None and op.target is not getattr:
            return None
        op.kept = False
        if value is NotImplemented or not any(op.inputs()):
            return value
        start = len(self.tape.ops)
        result = self.values.result(op, value)
        if op.target in _CONVERSIONS and isinstance(result, Number):
            result = result.fixed()
        if self.concrete and all(map(self._is_concrete, sources := list(ancestors([op])))):
            self.assumed += self.tape.ops[start:]
            for source in (*sources, *self.tape.ops[start:]):
                source.kept = False
        return result

    def _is_concrete(self, op: Op) -> bool:
        if op.kind == "get_attr":
            return op.target in self.concrete
        written = isinstance(op.value, torch.Tensor) and version(op.value) > 0
        return (
            op.kind not in ("placeholder", "call_module") and not written and not draws(op.target)
        )

    def call_module(self, module: nn.Module, run: Call, args: Any, kwargs: dict[str, Any]) -> Any:
        if self.busy:
            return run(*args, **kwargs)
        outer, self.tape.module = self.tape.module, self.values.paths[id(module)]
        try:
            if self.tape.module in self.state.leaves:
                return self.quietly(self._leaf, module, run, args, kwargs)
            return run(*args, **kwargs)
        finally:
            self.tape.module = outer

    def _leaf(self, module: nn.Module, run: Call, args: Any, kwargs: dict[str, Any]) -> Any:
        path, inside = self.tape.module, self.state.within(module)
        self.state.store_changes(inside)
        if stand_in := registry.LEAF_STAND_INS.get(
            vars(type(module)).get("stands_for", type(module))
        ):
            run = partial(stand_in, module)
        if (
            registry.is_torchs(module)
            and len(inside) == 1
            and not private.has_forward_hooks(module)
        ):
            result = self.record("call_module", path, args, kwargs, run, args)
        else:
            self.state.before_foreign_code(inside)
            result = self.record("call_module", path, args, kwargs, partial(self._whole, run), args)
        self.state.after_foreign_code(inside)
        return result

    def _whole(self, run: Call, /, *args: Any, **kwargs: Any) -> Any:
        """The graph passes its own copies of lists and objects, whose changes would be lost."""
        before = Fingerprint({"": (args, kwargs)})
        result = run(*args, **kwargs)
        if before.changed():
            advice = "Return the new value instead, or let the module be traced"
            self.tape.refuse("this leaf changes a list or object that it is passed", advice)
        return result

    def call_function(self, cls: Any, forward: Call, args: Any, kwargs: dict[str, Any]) -> Any:
        """A custom `autograd.Function` stays one node, so that its own `backward` runs."""
        if any("apply" in vars(kind) for kind in cls.__mro__[: cls.__mro__.index(Function)]):
            self.tape.refuse(f"{cls.__name__} overrides `apply`", AS_LEAF)

        def whole(*given: Any, **named: Any) -> Any:
            before = [(t, version(t)) for t in given if isinstance(t, torch.Tensor)]
            result = self._whole(forward, *given, **named)
            self.values.dirty = [t for t, old in before if version(t) != old]
            return result

        try:
            return self.record("call_method", "apply", (cls, *args), kwargs, whole, args)
        finally:
            self.values.dirty = []

    def call_reentrant(self, function: Call, preserve: bool, *rest: Any) -> Any:
        options = {"use_reentrant": True} | ({} if preserve else {"preserve_rng_state": False})
        tensors = [arg for arg in rest if isinstance(arg, torch.Tensor)]
        passed = self.quietly(self.values.encode, tensors)
        for tensor, op in zip(tensors, passed, strict=True):
            if op.kind == "get_attr":  # from now on it is not read inside the region
                self.values.bind(tensor, op)
        start = len(self.tape.ops)
        with self.checkpointed(options):
            result = function(*rest)
            if self._checkpoints:
                self.quietly(self._match_arguments, passed, self.tape.ops[start:])
        return result

    def _match_arguments(self, passed: list[Op], inside: list[Op]) -> None:
        """A reentrant region has gradients only if one of its arguments has, and the generated
        function takes what it uses."""
        used = {used for op in inside if op.kept for used in op.inputs()}.difference(inside)
        for op in passed:
            if op not in used:
                self.tape.call(guards.keep, op)
        given, reached = (
            any(isinstance(op.value, torch.Tensor) and op.value.requires_grad for op in ops)
            for ops in (passed, used)
        )
        if reached and not given:
            what = "a reentrant checkpoint drops the gradient of a tensor that it closes over"
            self.tape.refuse(what, "Pass that tensor as an argument, or use use_reentrant=False")

    @contextmanager
    def checkpointed(self, options: dict[str, Any]) -> Iterator[None]:
        outer = self.tape.region
        if self._checkpoints:
            self.tape.region = *outer, self._regions[outer]
            self._regions[outer] += 1
            self.tape.checkpoints[self.tape.region] = options
        try:
            yield
        finally:
            self.tape.region = outer
