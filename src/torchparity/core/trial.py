"""A trial: a module and the calls to make on it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import nn

from torchparity._torch.modules import REGISTRIES, uncompiled
from torchparity.core import copying, nest
from torchparity.core.loan import Loan
from torchparity.core.stores import Stores

HALVES = (torch.float16, torch.bfloat16)


@dataclass(frozen=True)
class Example:
    """One call. With `grad`, a backward pass follows, to each tensor that requires it."""

    probe: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    grad: bool = False
    train: bool | None = None
    """The mode to switch to first."""
    dynamic: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """The dimensions that the user marked, by input name."""
    loose: bool = False
    """Whether anything goes where eager gives NaN, and NaN goes for an infinity."""
    derived: bool = False
    """Whether it is one of the probes that follow the user's own examples."""
    typical: Mapping[str, float] = field(default_factory=dict)
    """The least size to measure an output's errors against, by name."""

    def called(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Self:
        """The same occasion, as a part of the model sees it."""
        return replace(self, args=args, kwargs=kwargs, dynamic={}, typical={})

    def with_gradients(self, inputs: Collection[str]) -> Self:
        def wanted(name: str, tensor: torch.Tensor) -> torch.Tensor:
            return tensor.requires_grad_() if name in inputs and is_inexact(tensor) else tensor

        return replace(self.copied().swapped(wanted), grad=True)

    def without_gradients(self) -> Self:
        return replace(self.copied().swapped(lambda _, t: t.requires_grad_(False)), grad=False)

    def tensors(self) -> dict[str, torch.Tensor]:
        return nest.tensors(self.args, "input") | nest.tensors(self.kwargs, "input")

    def swapped(self, swap: Callable[[str, torch.Tensor], Any]) -> Self:
        args, kwargs = (nest.replace(part, swap, "input") for part in (self.args, self.kwargs))
        return replace(self, args=args, kwargs=kwargs)

    def copied(self, convert: copying.Convert | None = None) -> Self:
        args, kwargs = copying.clone((self.args, self.kwargs), convert)
        return replace(self, args=args, kwargs=kwargs)


@dataclass(frozen=True)
class Trial:
    """Every run makes these calls in order on one fresh copy of `module`, so state carries over."""

    module: nn.Module
    examples: tuple[Example, ...]
    seed: int = 0
    neutral: bool = False
    """Whether random ops are replaced by fixed patterns."""
    narrow: bool = False
    """Whether the module names a half precision although none of the tensors has one."""
    loan: Loan | None = None
    """Set if the parameters are in the caller's own memory."""
    home: torch.device = field(default_factory=lambda: torch.device("cpu"))
    """Where the reference runs."""
    stores: Stores | None = None
    """What the model's code kept outside the model before eager ran."""

    @cached_property
    def dtypes(self) -> set[torch.dtype]:
        """The floating types of the weights and arguments."""
        tensors = [*self.module.parameters(), *self.module.buffers()]
        tensors += [t for example in self.examples for t in example.tensors().values()]
        return {t.dtype.to_real() for t in tensors if is_inexact(t)}

    @property
    def dtype(self) -> torch.dtype:
        """The type that limits the precision of eager."""
        return coarsest(self.dtypes or [torch.get_default_dtype()])


class Wrapper(nn.Module):
    """A module of ours that stands in for the user's, with its very parameters and children.

    Holding it as a child would change names, and `torch.export` treats the root's buffers apart.
    """

    wrapped: nn.Module

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        shared = (*REGISTRIES, "_non_persistent_buffers_set")
        vars(self).update({name: getattr(module, name) for name in shared}, wrapped=module)
        self.training = module.training

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        self.wrapped._apply(fn)
        return self

    def train(self, mode: bool = True) -> Self:
        self.training = self.wrapped.train(mode).training
        return self

    def region(self) -> AbstractContextManager[Any]:
        """What to enter around a graph that cannot record it."""
        return nullcontext()


class Bundle(nn.Module):
    """Several modules that are captured as one. Argument `i` is `(args, kwargs)` for member `i`."""

    members: nn.ModuleList


class Function(nn.Module):
    """A plain function as a module, whose children are the modules that it closes over."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function
        self.constants: list[torch.Tensor] = []
        for name, value in copying.captured(function).items():
            name = name.replace(".", "_").strip("_") or "held"
            name += "_" * hasattr(self, name)
            if isinstance(value, nn.Module | nn.Parameter):
                setattr(self, name, value)
            else:
                self.constants.append(value)
        self.training = any(child.training for child in self.children())

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        # The function holds these very objects, so `.to()` must change them in place.
        for constant in self.constants:
            torch.utils.swap_tensors(constant, fn(constant.detach()).clone())
        return super()._apply(fn, recurse)


def as_module(model: Callable[..., Any]) -> nn.Module:
    model = uncompiled(model)
    return model if isinstance(model, nn.Module) else Function(model)


def wrappers(module: nn.Module) -> Iterator[Wrapper]:
    """From the outermost inwards."""
    while isinstance(module, Wrapper):
        yield module
        module = module.wrapped


def unwrapped(module: nn.Module) -> nn.Module:
    return [module, *(wrapper.wrapped for wrapper in wrappers(module))][-1]


def type_name(module: nn.Module) -> str | None:
    """The user's class, which a plain function does not have."""
    module = unwrapped(module)
    return None if isinstance(module, Function) else type(module).__name__


def is_torchs(module: nn.Module) -> bool:
    return type(module).__module__.startswith("torch.")


def is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def coarsest(dtypes: Iterable[torch.dtype]) -> torch.dtype:
    return max((dtype.to_real() for dtype in dtypes), key=lambda dtype: torch.finfo(dtype).eps)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
