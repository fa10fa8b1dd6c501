"""Watching a constructor: where each tensor comes from, and what fresh memory holds."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from traceback import walk_stack, walk_tb
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn
from torch.nn.modules import module as plumbing

from torchparity._torch.dispatch import AtenMode, op_name, unobserved, writes_first_argument
from torchparity.core import nest
from torchparity.core.observe import enter_model
from torchparity.core.sites import Site, is_users
from torchparity.core.trial import is_inexact

_TORCH = os.path.dirname(torch.__file__)
_LAYERS = tuple(os.path.join(_TORCH, *path, "") for path in [("nn", "modules"), ("ao",)])
_EMPTY = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_SPELLING = {"lift_fresh": "tensor", "_to_copy": "to"}


@dataclass(frozen=True)
class Origin:
    op: str | None = None
    site: Site | None = None
    handed: bool = False
    """It is an argument of the constructor, or was computed from one."""


class Watch(AtenMode):
    """Knows tensors by their storage, which `nn.Parameter` shares with what it wraps."""

    def __init__(self, poison: bool = True) -> None:
        super().__init__()
        self._poison = poison
        self._origins: WeakKeyDictionary[torch.UntypedStorage, Origin] = WeakKeyDictionary()

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as stack:
            # These catch tensors that no ATen op made, such as those of `torch.from_numpy`.
            stack.enter_context(plumbing.register_module_parameter_registration_hook(self._adopt))
            stack.enter_context(plumbing.register_module_buffer_registration_hook(self._adopt))
            with self:
                yield

    def origin(self, tensor: torch.Tensor) -> Origin | None:
        storage = _storage(tensor)
        return None if storage is None else self._origins.get(storage)

    def note(self, tensor: torch.Tensor, origin: Origin) -> None:
        if (storage := _storage(tensor)) is not None:
            self._origins.setdefault(storage, origin)

    def poison(self, tensor: torch.Tensor) -> None:
        """Fill it with NaN or 1; or with something harmless, for a run to compare with."""
        if is_plain(tensor) and not tensor.is_meta:
            # Not a float zero, which normalising would turn into a NaN as well.
            mark, harmless = (float("nan"), 0.5) if is_inexact(tensor) else (1, 0)
            with unobserved():
                tensor.data.fill_(mark if self._poison else harmless)

    def run(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = op_name(op)
        first = args[0] if args and type(args[0]) in (torch.Tensor, nn.Parameter) else None
        if first is None or not first.is_meta:
            result = op(*args, **kwargs)
        else:
            result = _on_meta(op, first, args, kwargs)
        if name in _EMPTY:
            self.poison(result)
        # `copy.deepcopy` fills a storage that no op made.
        if name == "copy_" and isinstance(args[1], torch.Tensor) and (of := self.origin(args[1])):
            self.note(result, of)
        if result is not first or name == "lift_fresh":
            for tensor in nest.tensors(result).values():
                self.note(tensor, self._derive(name, tensor, args))
        return result

    def _derive(self, name: str, made: torch.Tensor, args: tuple[Any, ...]) -> Origin:
        """An op that keeps its argument's device and dtype is not the one that chose them."""
        sources = [(t, origin) for t in nest.tensors(args).values() if (origin := self.origin(t))]
        if any(origin.handed for _, origin in sources):
            return Origin(handed=True)
        if not name.startswith("new_") and not name.endswith("_like"):
            for source, origin in sources:
                if (source.device, source.dtype) == (made.device, made.dtype):
                    return origin
        return Origin(_SPELLING.get(name, name), _here())

    def _adopt(self, module: nn.Module, name: str, tensor: torch.Tensor | None) -> None:
        if tensor is not None and not self.origin(tensor):
            op = "register_parameter" if isinstance(tensor, nn.Parameter) else "register_buffer"
            self.note(tensor, Origin(op, _here()))


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether its elements can be written and read one by one."""
    return not nn.parameter.is_lazy(tensor) and (
        tensor.layout == torch.strided and not tensor.is_quantized
    )


def raised_at(error: BaseException) -> Site | None:
    return _innermost(reversed(list(walk_tb(error.__traceback__))))


def _here() -> Site | None:
    return _innermost(walk_stack(sys._getframe()))


def _innermost(frames: Iterable[tuple[FrameType, int]]) -> Site | None:
    """The user's line if there is one, and otherwise the line in one of torch's layers."""
    layer = None
    for frame, line in frames:
        file = frame.f_code.co_filename
        if frame.f_code is enter_model.__code__:
            break
        if is_users(file):
            return Site(file, line)
        if layer is None and file.startswith(_LAYERS) and file != plumbing.__file__:
            layer = Site(file, line)
    return layer


def _on_meta(op: Any, first: torch.Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Avoids the meta kernels that are written in Python, whose first use imports Dynamo."""
    if writes_first_argument(op) and torch.Tag.inplace_view not in op.tags:
        return first  # it has no values to change
    if op_name(op) in ("empty_like", "clone") and first.is_contiguous() and is_plain(first):
        options = {key: kwargs.get(key) or getattr(first, key) for key in ("device", "dtype")}
        return torch.empty(first.shape, **options)
    return op(*args, **kwargs)


def _storage(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    with suppress(RuntimeError), unobserved():  # sparse tensors have none
        return tensor.data.untyped_storage()
    return None
