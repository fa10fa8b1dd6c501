"""What no mode sees, and is replaced while a trace runs."""

import inspect
import math
import sys
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import torch.utils.checkpoint
from torch import nn

from torchparity._torch import fx as private
from torchparity.core.sites import is_users
from torchparity.meta import MetaTensor
from torchparity.trace import conversions, guards, symbols
from torchparity.trace.swaps import Swaps
from torchparity.trace.tracer import Tracer
from torchparity.trace.unknown import Unknown

Call = Callable[..., Any]
_LOCK = threading.RLock()
_REGIONS: dict[str, Callable[[Any], tuple[tuple[Any, ...], dict[str, Any]]]] = {
    "no_grad": lambda _: ((), {}),
    "enable_grad": lambda _: ((), {}),
    "set_grad_enabled": lambda region: ((region.mode,), {}),
    "inference_mode": lambda region: ((region.mode,), {}),
    "autocast": private.autocast_arguments,
}
_SETTINGS: tuple[str, ...] = ("is_grad_enabled", "is_inference_mode_enabled", "is_autocast_enabled")
_SETTINGS += ("get_default_dtype", "get_autocast_dtype")
_SWITCHES = ("set_default_dtype", "set_autocast_enabled", "set_autocast_dtype")
_SEEDS = ("manual_seed", "get_rng_state", "set_rng_state")
_MATH = ("sqrt", "log", "log2", "log10", "exp", "pow", "gcd", "isqrt")


@contextmanager
def patched(tracer: Tracer, converting: dict[tuple[str, type], dict[str, Any]]) -> Iterator[None]:
    """`converting` has the globals in which to shadow `int` or `float`."""
    with _LOCK:
        swaps = _Patches(tracer).swaps
        for (_, kind), scope in converting.items():
            swaps.set(scope, kind.__name__, conversions.shadow(kind, swaps.active))
        with swaps.applied():
            yield


class _Patches:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._tape = tracer, tracer.tape
        self.swaps = Swaps(lambda: not tracer.busy)
        self._open: dict[int, list[Any]] = {}
        self._root_assigned = False
        for name in _REGIONS:
            self.swaps.wrap(getattr(torch, name), "__enter__", partial(self._enter, name))
            self.swaps.wrap(getattr(torch, name), "__exit__", self._leave)
        for name in _SETTINGS:
            self.swaps.wrap(torch, name, self._setting)
        for name in _SWITCHES:
            self.swaps.wrap(torch, name, self._switch)
        self.swaps.wrap(*private.SET_QUANTIZED_ENGINE, self._switch)
        self.swaps.wrap(torch.ScriptObject, "__getattr__", self._packed_method)
        for name in _SEEDS:
            for owner in (torch, torch.random):
                self.swaps.wrap(owner, name, self._seed)
        self.swaps.wrap(torch.utils.checkpoint, private.CHECKPOINT_STEPS, self._checkpoint)
        reentrant = torch.utils.checkpoint.CheckpointFunction
        self.swaps.wrap(reentrant, "apply", lambda _, *args: tracer.call_reentrant(*args))
        for row in private.function_steps(self._function):
            self.swaps.set(*row)
        self.swaps.wrap(torch.jit.ScriptFunction, "__call__", self._script)
        self.swaps.set(nn.Module, "training", property(self._training, self._set_training))
        self._route_methods()
        self._shadow_globals()

    def _enter(self, name: str, original: Call, region: Any) -> Any:
        if name == "set_grad_enabled" and self._tape.ops[-1].target is torch.set_grad_enabled:
            self._tape.ops[-1].kept = False  # its constructor has switched already
        args, kwargs = _REGIONS[name](region)
        entered = self._tape.call(guards.enter_region, name, *args, **kwargs)
        self._open.setdefault(id(region), []).append(entered)
        return self._tracer.quietly(original, region)

    def _leave(self, original: Call, region: Any, *error: Any) -> Any:
        self._tape.call(guards.leave_region, self._open[id(region)].pop())
        return self._tracer.quietly(original, region, *error)

    def _setting(self, original: Call, *args: Any, **kwargs: Any) -> Any:
        args = (*args, *kwargs.values())  # each has one parameter at most
        value = self._tracer.quietly(original, *args)
        if is_users(sys._getframe(2).f_code.co_filename):
            self._tape.guard(guards.guard_setting, original.__name__, args, value, shared=False)
        return value

    def _switch(self, original: Call, *args: Any, **kwargs: Any) -> None:
        self._tape.call(original, *args, **kwargs)
        self._tracer.quietly(original, *args, **kwargs)

    def _seed(self, original: Call, *args: Any, **kwargs: Any) -> Any:
        op = self._tape.call(
            original, *self._tracer.quietly(self._tracer.values.encode, (*args, *kwargs.values()))
        )
        if original.__name__ == "get_rng_state":
            with private.no_modes():
                self._tracer.values.bind(state := original(), op)
            return state
        return torch.default_generator  # the numbers that are drawn while tracing do not matter

    def _checkpoint(self, original: Call, *args: Any, **kwargs: Any) -> Iterator[None]:
        options = private.checkpoint_options(args, kwargs)
        with self._tracer.checkpointed({"use_reentrant": False} | options):
            yield

    def _script(self, original: Call, function: Any, *args: Any, **kwargs: Any) -> Any:
        call, tracer = partial(original, function), self._tracer
        return tracer.quietly(
            tracer.record, "call_method", "__call__", (function, *args), kwargs, call, args
        )

    def _packed_method(self, original: Call, packed: Any, name: str) -> Any:
        """Quantised layers keep their weights in C++ objects."""
        method, tracer = original(packed, name), self._tracer
        if not isinstance(method, torch.ScriptMethod):
            return method
        return lambda *args: tracer.quietly(
            tracer.record, "call_method", name, (packed, *args), {}, method, args
        )

    def _function(self, cls: Any, name: str, step: Call, args: Any, kwargs: dict[str, Any]) -> Any:
        if not self.swaps.active():
            return step(*args, **kwargs)
        if name == "forward":
            return self._tracer.quietly(self._tracer.call_function, cls, step, args, kwargs)
        return self._tracer.quietly(lambda: step(*self._tracer.values.plain(args), **kwargs))

    def _path(self, module: nn.Module) -> str | None:
        return self._tracer.values.paths.get(id(module)) if self.swaps.active() else None

    def _training(self, module: nn.Module) -> bool:
        if "training" not in vars(module):
            raise AttributeError("training")
        value, path, tape = vars(module)["training"], self._path(module), self._tape
        if path or (path == "" and not self._root_assigned):
            op = tape.pure("get_attr", f"{path}.training".removeprefix("."))
            guard = partial(tape.guard, guards.guard_training, op, value)
            self._tracer.flags.read(
                sys._getframe(1), op, value, lambda shared: guard(shared=shared)
            )
        return value

    def _set_training(self, module: nn.Module, value: bool) -> None:
        if path := self._path(module):
            self._tracer.state.store(path, "training", value)
        elif path == "":
            self._root_assigned = True
        vars(module)["training"] = value

    def _route_methods(self) -> None:
        """Show the tracer the methods and properties that bypass `__torch_function__`."""
        tracer = self._tracer

        def route(func: Any, original: Call, *args: Any, **kwargs: Any) -> Any:
            tracer.caller = sys._getframe(2)
            return tracer.quietly(tracer.handle, func, original, args, kwargs)

        for name, member in list(vars(MetaTensor).items()):
            if name in ("__deepcopy__", "__format__") or (
                name[0] != "_" and hasattr(torch.Tensor, name)
            ):
                func = getattr(torch.Tensor, name)
                if isinstance(member, property):
                    read = self.swaps.diverted(member.__get__, partial(route, func.__get__))
                    self.swaps.set(MetaTensor, name, member.getter(read))
                else:
                    self.swaps.wrap(MetaTensor, name, partial(route, func))
        for name in ("set_", "as_subclass"):
            self.swaps.wrap(torch.Tensor, name, partial(route, getattr(torch.Tensor, name)))

    def _shadow_globals(self) -> None:
        """`len` and `math` insist on real numbers, so the model's own files get other ones."""
        replaced = [f for f in self._tracer.replacements if _is_users_function(f)]
        shadows: dict[int, Any] = {id(f): self.swaps.diverted(f, self._replace) for f in replaced}
        shadows[id(math)] = types.SimpleNamespace(**vars(math))
        for name in _MATH:
            shadow = self.swaps.diverted(getattr(math, name), _math)
            shadows[id(getattr(math, name))] = vars(shadows[id(math)])[name] = shadow
        for scope in _scopes(self._tracer.state.modules.values(), replaced):
            for name, value in list(scope.items()):
                if id(value) in shadows:
                    self.swaps.set(scope, name, shadows[id(value)])
            if "len" not in scope:
                self.swaps.set(scope, "len", self.swaps.diverted(len, _len))

    def _replace(self, original: Call, *args: Any, **kwargs: Any) -> Any:
        if original in self._tracer.replacements:
            return self._tracer.replaced(original, args, kwargs)
        return original(*args, **kwargs)


def _scopes(modules: Iterable[nn.Module], functions: list[Any]) -> list[dict[str, Any]]:
    """The globals of these functions, of the modules' own, and of the helpers that those name."""

    def behind(values: Iterable[Any]) -> dict[int, dict[str, Any]]:
        found = {value for value in values if type(value) is types.FunctionType}
        users = filter(_is_users_function, map(inspect.unwrap, found))
        return {id(function.__globals__): function.__globals__ for function in users}

    held = (value for module in modules for value in vars(module).values())
    forwards = (inspect.getattr_static(kind, "forward") for kind in set(map(type, modules)))
    own = behind([*functions, *forwards, *held])
    return list((own | behind(v for scope in own.values() for v in scope.values())).values())


def _is_users_function(function: Any) -> bool:
    return isinstance(function, types.FunctionType) and is_users(function.__code__.co_filename)


def _math(function: Call, *args: Any) -> Any:
    if any(isinstance(arg, symbols.Number) for arg in args):
        return symbols.apply(function, *args)
    return function(*args)


def _len(function: Call, value: Any) -> Any:
    sized = isinstance(value, torch.Tensor) and not (type(value) is Unknown and value.is_size)
    return value.size(0) if sized else function(value)
