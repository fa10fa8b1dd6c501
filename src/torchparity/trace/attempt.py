"""One run of the model under the tracer, and the graph module that is made of it."""

import random
import warnings
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import fx, nn

from torchparity._torch import fx as private
from torchparity._torch.autograd import version
from torchparity.core import copying, nest, world
from torchparity.core.observe import enter_model
from torchparity.core.sites import Site
from torchparity.core.trial import Example
from torchparity.meta import MetaTensorMode
from torchparity.trace import guards, unknown
from torchparity.trace.bindings import Bindings, address
from torchparity.trace.codegen import RegionCodeGen
from torchparity.trace.conversions import can_shadow
from torchparity.trace.info import NodeInfo, mod_dir
from torchparity.trace.module import TracedGraph, assembled
from torchparity.trace.patches import patched
from torchparity.trace.repeating import FirstCall
from torchparity.trace.signature import NO_EXAMPLE, Arguments
from torchparity.trace.standins import StandIns
from torchparity.trace.state import CALL_FIRST, Fingerprint, Place, State
from torchparity.trace.strays import Strays
from torchparity.trace.tape import AS_LEAF, Op, Tape, TraceError, mapped
from torchparity.trace.tracer import Tracer


@dataclass(frozen=True)
class Plan:
    root: nn.Module
    arguments: Arguments
    checkpoints: bool
    split: bool
    device: torch.device
    """What an example on the meta device stands for."""
    real: bool = False
    """Whether to run on copies that hold data."""
    symbolic: bool = True
    counters: frozenset[Place] = frozenset()
    converting: dict[tuple[str, type], dict[str, Any]] = field(default_factory=dict)


class Attempt:
    def __init__(self, plan: Plan) -> None:
        self._plan, self.tape = plan, Tape(plan.symbolic)
        self._stand_ins = StandIns(plan.real, plan.device)

    @world.without_collections()
    def run(self, name: str) -> fx.GraphModule | Plan:
        """The graph module, or a better plan."""
        plan = self._plan
        grad, autocast = torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")
        with ExitStack() as stack:
            stack.enter_context(world.preserved())
            if plan.real and plan.device.type == "cuda":
                stack.enter_context(torch.random.fork_rng([plan.device]))
            stack.callback(torch.set_autocast_dtype, "cpu", torch.get_autocast_dtype("cpu"))
            torch.set_grad_enabled(grad)
            torch.set_autocast_enabled("cpu", autocast)
            self._prepare()
            stack.callback(self._tracer.generators.restore)
            if not plan.real:
                stack.enter_context(MetaTensorMode())
            stack.enter_context(patched(self._tracer, plan.converting))
            stack.enter_context(Strays(self._tracer, plan.real))
            stack.enter_context(self._tracer)
            if counters := self._trace():
                return replace(plan, counters=plan.counters | counters)
        return self.with_conversions() or self._module(name)

    def with_conversions(self) -> Plan | None:
        """A plan in which more calls of `int` and `float` stay symbolic, if there is one."""
        plan, seen = self._plan, self.tape.conversions.items()
        more = {key: scope for key, scope in seen if can_shadow(key[0], key[1].__name__)}
        if more.keys() <= plan.converting.keys():
            return None
        return replace(plan, converting=plan.converting | more)

    def _prepare(self) -> None:
        plan = self._plan
        self._root = self._stand_ins.copy(plan.root)
        self._values = Bindings(self.tape, self._stand_ins, set(dir(plan.root)))
        self._state = State(self._root, self._values, plan.split, plan.counters)
        self._tracer = Tracer(self._values, self._state, plan.checkpoints, plan.split)
        for path, module in self._state.modules.items():
            if path in self._state.leaves and type(module).__call__ is not nn.Module.__call__:
                _intercept_override(module, self._tracer)
            else:
                private.intercept_calls(module, self._tracer.call_module)
        self._fixed = {
            name: nest.replace(value, partial(self._concrete, name))
            if nest.tensors(value)
            else self._stand_ins.copy(value)
            for name, value in plan.arguments.fixed.items()
        }

    def _concrete(self, name: str, _: str, tensor: torch.Tensor) -> torch.Tensor:
        if isinstance(tensor, nn.Parameter):
            return self._stand_ins.copy(tensor)
        stand_in = self._stand_ins.copy(self._values.snapshot(tensor))
        self._tracer.concrete[self._values.constant(stand_in, name).target] = stand_in
        return stand_in

    def _trace(self) -> frozenset[Place]:
        """Returns the counters that it finds, with which the trace must start again."""
        concrete = list(self._tracer.concrete.values())
        versions = list(map(version, concrete))
        changed = self._call()
        if versions != list(map(version, concrete)):
            for op in self._tracer.assumed:
                op.kept = True
        if not (changed or self._tracer.generators.doubtful):
            return frozenset()

        first = FirstCall(self._values)
        self._tracer.generators.repeating = True
        self.tape.forget()
        again = self._call()
        numbers = {int, float}
        counters = {k for k, pair in self._state.changes.items() if {*map(type, pair)} <= numbers}
        if counters:
            return frozenset(counters)
        if not first.repeats():
            what = ", ".join(changed) or "the seed of a generator"
            self.tape.refuse(f"forward changes {what}, and so its next call differs", CALL_FIRST)
        if again:
            message = (
                f"each call changes {', '.join(again)}, which the graph neither does nor reads"
            )
            warnings.warn(message, stacklevel=4)
        return frozenset()

    def _call(self) -> list[str]:
        """Returns the names of the Python state that it changed."""
        tape, state, arguments = self.tape, self._state, self._plan.arguments
        slots = [tape.add("placeholder", name) for name in arguments.inputs]
        state.begin_call()
        inputs = {op.target: self._input(op, op is slots[0]) for op in slots}
        held, given = Fingerprint(state.containers() | self._fixed), Fingerprint(inputs)
        drawn, training = _python_draws(), self._root.training
        self._tracer.busy = False
        try:
            output = enter_model(self._root, Example("", *arguments.call(inputs | self._fixed)))
        finally:
            self._tracer.busy = True
        if failure := tape.failure:
            if isinstance(failure, TraceError):
                raise failure
            what = "the model catches an error, and a graph has no `except`"
            raise TraceError(f"cannot trace: {what}. {AS_LEAF}") from failure
        if drawn != _python_draws():
            tape.refuse("forward draws from `random` or numpy", f"Draw with torch. Or: {AS_LEAF}")
        if training != self._root.training:
            tape.refuse("forward switches the model's mode", CALL_FIRST)
        if names := given.changed():
            tape.refuse(f"forward adds to or replaces parts of its argument {names[0]}", AS_LEAF)
        result = self._values.encode(output)
        state.store_changes(state.modules)
        tape.add("output", "output", (result,))
        return [".".join(filter(None, place)) for place in state.changes] + held.changed()

    def _input(self, op: Op, first: bool) -> Any:
        example = self._plan.arguments.inputs[op.target]
        if not first and (example is NO_EXAMPLE or isinstance(example, torch.Tensor)):
            self.tape.guard(guards.guard_given, op, op.target)  # the model may test for None
        if example is NO_EXAMPLE:
            return unknown.result_of(self.tape, op, "")
        if not isinstance(example, torch.Tensor):  # a private copy of the containers alone
            example = copying.Copier(known={id(t): t for t in nest.tensors(example).values()}).copy(
                example
            )
        example = nest.replace(example, lambda _, tensor: self._stand_ins.argument(tensor))
        self._values.made_unseen.update(filter(None, map(address, nest.tensors(example).values())))
        return self._values.result(op, example)

    def _module(self, name: str) -> fx.GraphModule:
        graph, nodes = TracedGraph(), dict[Op, fx.Node]()
        graph.set_codegen(RegionCodeGen(self.tape.checkpoints))
        trace_of = cache(_stack_trace)
        for op in sorted(self.tape.needed(), key=lambda op: op.kind == "output"):
            # Given the arguments, `create_node` would search them, which takes most of its time.
            node = nodes[op] = graph.create_node(op.kind, op.target)
            node.args = mapped(op.args, nodes.__getitem__)
            if op.kwargs:
                node.kwargs = mapped(op.kwargs, nodes.__getitem__)
            example = op.value if type(op.value) in (bool, int, float) else None
            node.meta["info"] = NodeInfo(mod_dir(op.module), op.region, example)
            if op.site:
                node.meta["stack_trace"] = trace_of(op.site)
        read = {op.target for op in nodes if op.kind == "get_attr"}
        return assembled(vars(self._state.skeleton(self._plan.root, read)), graph, name)


def _intercept_override(module: nn.Module, tracer: Tracer) -> None:
    """The graph will call the leaf's own `__call__`, so the trace must stop before that."""
    kind = type(module)

    def call(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        return tracer.call_module(self, partial(kind.__call__, self), args, kwargs)

    members = {"__call__": call, "__module__": kind.__module__, "stands_for": kind}
    object.__setattr__(module, "__class__", type(kind.__name__, (kind,), members))


def _python_draws() -> Any:
    state: Any = np.random.get_state()
    return random.getstate(), state[1].tobytes(), state[2:]


def _stack_trace(site: Site) -> str:
    return f'  File "{site.file}", line {site.line}, in forward\n    {site.source or ""}\n'
