"""An entry of the catalogue, and the variants that it expands into."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from torchparity.catalog import tensors
from torchparity.catalog.names import resolve
from torchparity.catalog.pairs import Rule, all_pairs

Axes = Mapping[str, Sequence[Any]]
Arguments = tuple[tuple[Any, ...], dict[str, Any]]

FLAG = (False, True)
ON = (True, False)
LAYOUT: Axes = {"layout": ("contiguous", "noncontiguous")}
BATCH: Axes = {"batch": ("batched", "unbatched")}
PHASE: Axes = {"phase": ("eval", "train")}
SHAPES: Axes = {**BATCH, **LAYOUT}

_SHORT = {"kernel_size": "k", "output_size": "out", "num_layers": "layers"}


@dataclass(frozen=True)
class Made:
    """An option value that is not plain data, such as a tensor. Each build makes a fresh one."""

    label: str
    make: Callable[[], Any]


@dataclass(frozen=True, eq=False)
class Entry:
    """How to build and call one class or function. The first value of each axis is its default."""

    name: str
    options: Axes = field(default_factory=dict)
    """Constructor keywords, or a function's. The option `args` holds the positional arguments."""
    inputs: "Callable[[Variant], tuple[Any, ...]] | None" = None
    """Makes the arguments of a call. A dict in last place holds the keywords."""
    call: Axes = field(default_factory=lambda: LAYOUT)
    """What varies besides the options. `layout` and `phase` act without the help of `inputs`."""
    rules: Sequence[Rule] = ()
    also: Sequence[Mapping[str, Any]] = ()
    """Further variants, each given by the values that differ from the defaults."""
    finish: "Callable[[Any, Variant], nn.Module] | None" = None
    """Turns the constructed module into the one to call, for those that cannot be called bare."""
    mend: Callable[[Any], None] | None = None
    """Initialises what the constructor leaves uninitialised, before anything reads it."""
    construct: "Callable[[Variant], nn.Module] | None" = None
    """Makes the module, where the named class is not one."""
    recent: Sequence[str] = ()
    """Options that an older torch lacks."""
    uncallable: str = ""
    """Why there are no cases."""

    @property
    def subject(self) -> Any:
        """The class or function, or None if the installed torch lacks it."""
        return resolve(self.name)

    @functools.cached_property
    def variants(self) -> "list[Variant]":
        known = inspect.signature(self.subject).parameters if self.recent else {}
        lacking = [name for name in self.recent if name not in known]
        # Options are dropped after the expansion, so that the other ids are those of a newer torch.
        rows = all_pairs({**self.options, **self.call}, self.rules)
        rows += [row for extra in self.also if (row := {**rows[0], **extra}) not in rows]
        variants = (Variant(self, {k: row[k] for k in row if k not in lacking}) for row in rows)
        if lacking:
            return list({variant.id: variant for variant in variants}.values())
        return list(variants)


@dataclass(frozen=True, eq=False)
class Variant:
    """One value for each axis of an entry."""

    entry: Entry
    values: dict[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.values.get(name, default)

    @property
    def id(self) -> str:
        axes = {**self.entry.options, **self.entry.call}
        words = [
            _word(name, value) for name, value in self.values.items() if value != axes[name][0]
        ]
        return f"{self.entry.name}/{'-'.join(words) or 'default'}"

    @property
    def lead(self) -> tuple[int, ...]:
        """The batch dimension, if there is one."""
        return () if self.get("batch") == "unbatched" else (2,)

    @property
    def options(self) -> dict[str, Any]:
        return {name: value for name, value in self.values.items() if name in self.entry.options}

    def arguments(self) -> Arguments:
        """Fresh constructor arguments."""
        made = {k: v.make() if isinstance(v, Made) else v for k, v in self.options.items()}
        return tuple(made.pop("args", ())), made

    def build(self) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        """The model and the arguments of one call, drawn from torch's global generator."""
        if self.entry.inputs is None:
            raise TypeError(f"{self.entry.name} cannot be called: {self.entry.uncallable}")
        model = self._model()
        args = self.entry.inputs(self)
        args, kwargs = (args[:-1], args[-1]) if isinstance(args[-1], dict) else (args, {})
        layout = self.get("layout", "contiguous")
        args = tuple(tensors.laid_out(value, layout) for value in args)
        return model, args, {k: tensors.laid_out(value, layout) for k, value in kwargs.items()}

    def _model(self) -> Any:
        entry = self.entry
        if entry.construct:
            module = entry.construct(self)
        else:
            args, kwargs = self.arguments()
            if not isinstance(entry.subject, type):
                return functools.partial(entry.subject, **kwargs)
            module = entry.subject(*args, **kwargs)
        if entry.mend:
            entry.mend(module)
        tensors.vary_constants(module)
        if entry.finish:
            module = entry.finish(module, self)
        return module.train(self.get("phase") == "train")


def randn(*shape: int, scale: float = 1.0) -> Callable[[Variant], tuple[Any, ...]]:
    """The `inputs` of an entry that takes one tensor, whose shape is given without the batch."""
    return lambda variant: (tensors.normal(*variant.lead, *shape) * scale,)


def _word(name: str, value: Any) -> str:
    if isinstance(value, Made):
        return value.label
    if isinstance(value, bool):
        return name if value else f"no_{name}"
    if value is None or value == "none":
        return f"{name}_none"
    if isinstance(value, str):
        return value
    parts = value if isinstance(value, tuple) else (value,)
    text = "x".join("any" if part is None else f"{part:g}" for part in parts).replace("-", "neg")
    name = _SHORT.get(name, name)
    return f"{name}{text}" if text[:1].isdigit() else f"{name}_{text}"
