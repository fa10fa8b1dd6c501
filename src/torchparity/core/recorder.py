"""The recorder of torch calls: what a model ran, on which values, in which module and line.

It records calls to torch's Python functions. Unlike ATen ops, those are the same on every device.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from torchparity._torch.autograd import intercepting_functions, rebound, version
from torchparity.core import copying, loan, nest
from torchparity.core.sites import Site, current_site
from torchparity.core.stores import swapped
from torchparity.core.trial import is_inexact

_READS = {"__bool__", "__int__", "__float__", "item", "tolist", "numpy"}
_WITHOUT_TENSORS = {"__setitem__", "register_hook", *_READS}
"""Calls that matter although they return no tensor."""
_LARGE_WEIGHT = 1 << 18
"""In elements. A model hardly ever writes to such a parameter, so it is not copied."""
_SPELLINGS = {"truediv": "div", "rdiv": "div", "rtruediv": "div", "itruediv": "div_"}
_SPELLINGS |= {f"r{op}": op for op in ("add", "sub", "mul", "pow", "matmul", "mod", "floordiv")}
_SPELLINGS |= {f"i{op}": f"{op}_" for op in ("add", "sub", "mul", "pow", "and", "or", "xor")}


@dataclass(frozen=True)
class Value:
    """A tensor at one moment. `key` identifies the tensor, and `data` is what it held."""

    key: int
    data: torch.Tensor


@dataclass
class Step:
    """One call. Its arguments hold the data that they had before it."""

    func: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: dict[int, Value]
    """By the id of the data that stands in `args` and `kwargs`."""
    module: str
    site: Site | None
    grad: bool
    autocast: tuple[str, torch.dtype] | None
    outputs: dict[str, Value] = field(default_factory=dict)
    """By their path in what the call returned."""
    written: list[int] = field(default_factory=list)
    """The keys of the inputs that it changed."""
    error: BaseException | None = None

    @property
    def op(self) -> str:
        return call_name(self.func)

    @property
    def reads(self) -> bool:
        """Whether it hands a tensor's values to Python."""
        return getattr(self.func, "__name__", "") in _READS

    @property
    def decides(self) -> bool:
        """Whether it turns floats into integers, booleans or whole numbers."""
        given, made = ([v.data for v in part.values()] for part in (self.inputs, self.outputs))
        whole = self.op in ("round", "floor", "ceil", "sign")
        return any(map(is_inexact, given)) and (whole or not all(map(is_inexact, made)))


def call_name(func: Any) -> str:
    owner, name = getattr(func, "__self__", None), getattr(func, "__name__", str(func))
    return op_spelling(owner.__name__ if owner and name in ("__get__", "apply") else name)


def op_spelling(name: str) -> str:
    """One name for an op, whether it was written as an operator, a method or a function."""
    name = name.partition(".")[0]  # the overload, as in `add.Tensor`
    name = name.strip("_") if name.endswith("__") else name.lstrip("_")
    return _SPELLINGS.get(name, name)


class Snapshots:
    """Copies of tensors, made once for each state that a tensor is seen in."""

    def __init__(self) -> None:
        self._taken: dict[tuple[int, int], tuple[torch.Tensor, torch.Tensor]] = {}

    def of(self, tensor: torch.Tensor) -> torch.Tensor:
        key = id(tensor), version(tensor)
        if key not in self._taken:  # the original is kept, so that its id is not reused
            large = isinstance(tensor, nn.Parameter) and tensor.numel() > _LARGE_WEIGHT
            known = loan.sharing([tensor] if large else [])  # type: ignore[list-item]
            self._taken[key] = tensor, copying.Copier(lambda t: t.cpu(), known).copy(tensor)
        return self._taken[key][1]


@contextmanager
def tracking_modules(
    root: nn.Module,
    enter: Callable[[str, tuple[Any, ...], dict[str, Any]], None],
    leave: Callable[[Any], object],
) -> Iterator[None]:
    """Call `enter(path, args, kwargs)` and `leave(output)` around each submodule's call."""

    def after(_: Any, args: Any, output: Any) -> None:
        leave(output)

    with ExitStack() as hooks:
        for path, module in root.named_modules():
            if isinstance(module, torch.jit.ScriptModule) or not path:
                continue

            def before(_: Any, args: Any, kwargs: Any, path: str = path) -> None:
                enter(path, args, kwargs)

            hooks.enter_context(
                module.register_forward_pre_hook(before, prepend=True, with_kwargs=True)
            )
            hooks.enter_context(module.register_forward_hook(after, always_call=True))
        yield


class CallMode(TorchFunctionMode):
    """Subclasses implement `handle`, which gets each outermost torch call inside `watching`."""

    def __init__(self) -> None:
        super().__init__()
        self._modules = [""]
        self._busy = False

    @property
    def module(self) -> str:
        """The path of the submodule that is running."""
        return self._modules[-1]

    @contextmanager
    def watching(self, root: nn.Module) -> Iterator[None]:
        def enter(path: str, *_: Any) -> None:
            self._modules.append(path)

        def leave(_: Any) -> None:
            self._modules.pop()

        with (
            tracking_modules(root, enter, leave),
            intercepting_functions(self._function),
            swapped(root, rebound),
            self,
        ):
            yield

    def handle(self, func: Any, call: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """`call` makes the call, and `func` is how the model would spell it."""
        raise NotImplementedError

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._outermost(func, func, args, kwargs or {})

    def _function(self, cls: Any, call: Any, args: Any, kwargs: Any) -> Any:
        return self._outermost(cls.apply, call, args, kwargs)

    def _outermost(self, func: Any, call: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if self._busy or getattr(func, "__name__", "") in _QUERIES:
            return call(*args, **kwargs)
        self._busy = True
        try:
            return self.handle(func, call, args, kwargs)
        finally:
            self._busy = False


class Recorder(CallMode):
    """Appends a `Step` for each call."""

    def __init__(self, device: str = "cpu") -> None:
        super().__init__()
        self.steps: list[Step] = []
        self._device = device
        self._snapshots = Snapshots()

    def handle(self, func: Any, call: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        tensors = list(nest.tensors((args, kwargs)).values())
        versions = [version(tensor) for tensor in tensors]
        step = self._begin(func, args, kwargs)
        self.steps.append(step)
        try:
            result = call(*args, **kwargs)
        except BaseException as error:
            step.error = error
            raise
        step.outputs = {path: self._value(t) for path, t in nest.tensors(result).items()}
        changed = zip(tensors, versions, strict=True)
        step.written = [id(tensor) for tensor, before in changed if version(tensor) != before]
        if not step.outputs and getattr(func, "__name__", "") not in _WITHOUT_TENSORS:
            self.steps.pop()
        return result

    def _begin(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Step:
        inputs = {}

        def before(_: str, tensor: torch.Tensor) -> torch.Tensor:
            value = self._value(tensor)
            inputs[id(value.data)] = value
            return value.data

        args, kwargs = nest.replace((tuple(args), kwargs), before)
        autocast = None
        if torch.amp.is_autocast_available(self._device) and torch.is_autocast_enabled(
            self._device
        ):
            autocast = self._device, torch.get_autocast_dtype(self._device)
        place = self.module, current_site()
        return Step(func, args, kwargs, inputs, *place, torch.is_grad_enabled(), autocast)

    def _value(self, tensor: torch.Tensor) -> Value:
        return Value(id(tensor), self._snapshots.of(tensor))


_QUERIES = {"size", "dim", "numel", "stride", "is_contiguous", "is_floating_point", "__len__"}
