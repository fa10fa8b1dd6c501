"""The calls of one trace, in order. Only those that turn out to be needed become nodes."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any, NoReturn

import torch.fx.proxy

from torchparity.core.sites import Site, current_site
from torchparity.trace import guards

Label = tuple[int, ...]
"""A checkpoint region: `(0, 1)` is the second region inside the first."""


class TraceError(torch.fx.proxy.TraceError):
    """The model does something that a graph cannot do faithfully."""


@dataclass(eq=False, repr=False, slots=True)
class Op:
    """A node to be. Its arguments are ops, literals, and plain containers of them."""

    kind: str
    target: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    module: str
    region: Label
    site: Site | None
    kept: bool
    """False for one that is dropped unless a kept op uses it."""
    value: Any = None
    """What it gave while tracing."""

    def inputs(self) -> Iterator["Op"]:
        return ops_in((self.args, self.kwargs) if self.kwargs else self.args)


def ops_in(value: Any) -> Iterator[Op]:
    kind = type(value)
    if kind is Op:
        yield value
    elif kind is slice:
        yield from ops_in((value.start, value.stop, value.step))
    elif kind in (tuple, list, dict):
        for part in value.values() if kind is dict else value:
            if type(part) is Op:
                yield part
            elif type(part) in (tuple, list, dict, slice):
                yield from ops_in(part)


def mapped(value: Any, swap: Callable[[Op], Any]) -> Any:
    """`value` with `swap(op)` for each op."""
    kind = type(value)
    if kind is Op:
        return swap(value)
    if kind in (tuple, list):
        return kind([mapped(part, swap) for part in value])
    if kind is dict:
        return {key: mapped(part, swap) for key, part in value.items()}
    if kind is slice:
        return slice(*mapped((value.start, value.stop, value.step), swap))
    return value


class Tape:
    def __init__(self, symbolic: bool) -> None:
        self.ops: list[Op] = []
        self.module = ""
        """The path of the module that is running."""
        self.region: Label = ()
        self.checkpoints: dict[Label, dict[str, Any]] = {}
        """The keywords of each region's `checkpoint` call."""
        self.symbolic = symbolic
        """False makes every size a plain number with a guard."""
        self.needs_plain_sizes = False
        self.failure: Exception | None = None
        """The first error in a recorded call, kept in case the model catches it."""
        self.conversions: dict[tuple[str, type], dict[str, Any]] = {}
        """The globals of each file in which `int` or `float` has forced a guard."""
        self._shared: dict[Any, Op] = {}

    def add(self, kind: str, target: Any, args: Any = (), kwargs: Any = None) -> Op:
        op = Op(kind, target, args, kwargs or {}, self.module, self.region, current_site(), True)
        self.ops.append(op)
        return op

    def call(self, function: Any, *args: Any, **kwargs: Any) -> Op:
        return self.add("call_function", function, args, kwargs)

    def pure(self, kind: str, target: Any, *args: Any) -> Op:
        """A reading without effects, made once and only if it is used."""
        # A region that was handed a parameter would have an argument that it lacks in eager.
        key = target, args, tuple(map(type, args)), self.region if kind == "get_attr" else None
        if (op := self._shared.get(key)) is None:
            op = self._shared[key] = Op(
                kind, target, args, {}, self.module, self.region, None, False
            )
            self.ops.append(op)
        return op

    def forget(self) -> None:
        """After a write that may change what earlier readings would give."""
        self._shared.clear()

    def guard(self, check: Callable[..., None], *args: Any, shared: bool = True) -> Op:
        """Calls `check(*args, site)` at run time."""
        key = check, *[arg if type(arg) is Op else repr(arg) for arg in args]
        if (op := self._shared.get(key) if shared else None) is None:
            op = self.call(check)
            self._shared.update({key: op} if shared else {})
            op.args = *args, _short(op.site) or self.module or "forward"
        return op

    def converted(self, kind: type, frame: FrameType) -> None:
        if kind.__name__ in frame.f_code.co_names and kind.__name__ not in frame.f_globals:
            self.conversions[frame.f_code.co_filename, kind] = frame.f_globals

    def discard_message(self) -> None:
        """The sizes that were just made text went into the message of an assertion that held."""
        for op in reversed(self.ops):
            if op.kept and op.target is not guards.guard_text:
                break
            op.kept = False

    def refuse(self, what: str, advice: str) -> NoReturn:
        site = current_site()
        where = f" at {site.file}:{site.line} ({site.source})" if site else ""
        where += f" in {self.module}" if self.module else ""
        error = TraceError(f"cannot trace{where}: {what}. {advice}")
        self.failure = self.failure or error
        raise error

    def needed(self) -> list[Op]:
        for op in reversed(self.ops):
            if op.kept:
                for used in op.inputs():
                    used.kept = True
        return [op for op in self.ops if op.kept]


def _short(site: Site | None) -> str | None:
    return f"{os.path.basename(site.file)}:{site.line}" if site else None


AS_LEAF = "Keep the module that does this whole, with register_leaf_module"
GIVE_EXAMPLES = "Give meta_args an example of each argument"
