"""Matching the names of a model's parameters, buffers and submodules to those of its twin."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import nn

from torchparity.core.errors import Uncheckable
from torchparity.core.result import Culprit, Difference
from torchparity.core.sites import Site
from torchparity.core.target import Inspection
from torchparity.core.trial import type_name


@dataclass(frozen=True)
class Part:
    """One module of a twin."""

    type: str
    attributes: Mapping[str, Any] = field(default_factory=dict)
    stock: str | None = None
    """Its name in `torch.nn`, if it is one of torch's own."""
    site: Site | None = None
    unregistered: Collection[str] = ()
    """Its members that are modules, and that the twin does not know as submodules."""


@dataclass(frozen=True)
class Layout:
    """A twin as it was constructed. A tensor with several names is one object."""

    language: str
    parts: Mapping[str, Part]
    parameters: Mapping[str, torch.Tensor]
    buffers: Mapping[str, torch.Tensor]
    trainable: Collection[str]

    @property
    def tensors(self) -> dict[str, torch.Tensor]:
        return {**self.parameters, **self.buffers}


@dataclass(frozen=True)
class Share:
    """The twin of one submodule. Names are relative to it, on both sides."""

    path: str
    """Where it is in the twin."""
    names: dict[str, str]
    """From each of the model's tensors to the twin's."""
    computed: Collection[str]
    """The buffers that are no part of a state dict, so that the twin must make its own."""
    absent: Collection[str]
    modules: dict[str, str]
    """From each of the model's submodules to the twin's whole path."""

    def state(self, module: nn.Module) -> dict[str, torch.Tensor]:
        """What to load, under the twin's names."""
        loaded = (item for item in tensors_of(module).items() if item[0] not in self.computed)
        return {self.names[name]: tensor for name, tensor in loaded if name in self.names}

    def modes(self, module: nn.Module) -> dict[str, bool]:
        """The calls of `train` to make, in order. One on the root must reach the rest by itself."""
        ours = dict(module.named_modules())
        return {
            self.modules[path]: child.training
            for path, child in ours.items()
            if path in self.modules and (not path or child.training != ours[parent(path)].training)
        }

    def parameters(self, module: nn.Module) -> dict[str, str]:
        """The twin's name for each distinct parameter, which it may have under any of its names."""
        theirs: dict[int, str] = {}
        for name, parameter in module.named_parameters(remove_duplicate=False):
            if name in self.names:
                theirs.setdefault(id(parameter), self.names[name])
        return {name: theirs[id(p)] for name, p in module.named_parameters() if id(p) in theirs}


def tensors_of(module: nn.Module) -> dict[str, torch.Tensor]:
    parameters = module.named_parameters(remove_duplicate=False)
    return dict([*parameters, *module.named_buffers(remove_duplicate=False)])


def parent(name: str) -> str:
    return name.rpartition(".")[0]


def renamed(name: str, rename: Mapping[str, str], known: Collection[str]) -> str:
    """A rule replaces whole words: wherever they are, or else only at the start.

    >>> renamed("layer.0.down.weight", {"down": "skip", "layer": "stage"}, ())
    'stage.0.skip.weight'
    >>> renamed("block.fc.weight", {"fc": "head"}, {"block.fc.weight"})
    'block.fc.weight'
    """
    if not rename:
        return name
    words = "|".join(map(re.escape, sorted(rename, key=len, reverse=True)))
    spellings = [
        ".".join(filter(None, re.sub(pattern, lambda m: rename[m[0]], name).split(".")))
        for pattern in (rf"(?<![^.])({words})(?![^.])", rf"^({words})(?![^.])")
    ]
    return next((spelling for spelling in spellings if spelling in known), spellings[0])


class Matching:
    def __init__(self, model: nn.Module, layout: Layout, rename: Mapping[str, str]) -> None:
        self.model, self.layout = model, layout
        self._rename = {old.strip("."): new.strip(".") for old, new in rename.items()}
        self._ours, self._theirs = tensors_of(model), layout.tensors
        self._wanted = {name: renamed(name, self._rename, self._theirs) for name in self._ours}
        self.names = {ours: name for ours, name in self._wanted.items() if name in self._theirs}
        paths = [path for path, _ in model.named_modules(remove_duplicate=False)]
        moved = {path: renamed(path, self._rename, layout.parts) if path else "" for path in paths}
        self.modules = {ours: path for ours, path in moved.items() if path in layout.parts}
        self._computed = {
            f"{path}.{name}".lstrip(".")
            for path, module in model.named_modules(remove_duplicate=False)
            for name in module._non_persistent_buffers_set
        }

    def part(self, path: str) -> Part | None:
        return self.layout.parts[self.modules[path]] if path in self.modules else None

    def share(self, path: str) -> Share:
        if path not in self.modules:
            raise Uncheckable(f"the twin has no submodule {path}")
        ours, theirs = (f"{prefix}." * bool(prefix) for prefix in (path, self.modules[path]))

        def inside(names: Collection[str]) -> list[str]:
            return [name.removeprefix(ours) for name in names if name.startswith(ours)]

        names = {name: self.names[ours + name] for name in inside(self.names)}
        if not all(name.startswith(theirs) for name in names.values()):
            raise Uncheckable(f"the twin keeps some tensors of {path} outside it")
        return Share(
            self.modules[path],
            {name: twin.removeprefix(theirs) for name, twin in names.items()},
            inside(self._computed),
            inside(
                [name for name in self._ours if name not in self.names and self._is_buffer(name)]
            ),
            {"": self.modules[path]}
            | {p: self.modules[ours + p] for p in inside(self.modules) if p},
        )

    def culprit(self, path: str, detail: str) -> Culprit:
        """At the class of the twin that holds this submodule, or should."""
        holders = (
            self.part(".".join(path.split(".")[:n])) for n in range(path.count(".") + 1, -1, -1)
        )
        site = next((part.site for part in holders if part and part.site), None)
        file, line, source = (site.file, site.line, site.source) if site else (None, None, None)
        kind = type_name(self.model.get_submodule(path))
        return Culprit(path, None, "forward", file, line, kind, source, detail=detail)

    def inspection(self) -> Inspection:
        found = [*self._mismatches(), *self._extras()]
        return Inspection(
            wrong=[difference for _, difference in found],
            notes=list(self._remarks()),
            culprit=self.culprit(found[0][0], str(found[0][1])) if found else None,
            runnable=all(d.kind == "missing" and d.name.startswith("buffer.") for _, d in found),
        )

    def _is_buffer(self, name: str) -> bool:
        return not isinstance(self._ours[name], nn.Parameter)

    def _unmatched(self) -> list[str]:
        used = {id(self._theirs[name]) for name in self.names.values()}
        return [name for name, tensor in self._theirs.items() if id(tensor) not in used]

    @cached_property
    def _likely(self) -> dict[str, str]:
        """A guess at what each missing tensor is called: the next spare one of its shape."""
        spare, guesses = self._unmatched(), {}
        for name in filter(lambda name: name not in self.names, self._ours):
            alike = [n for n in spare if self._theirs[n].shape == self._ours[name].shape]
            named = [n for n in alike if n.rpartition(".")[2] == name.rpartition(".")[2]]
            if alike:
                guesses[name] = (named or alike)[0]
                spare.remove(guesses[name])
        return guesses

    def _mismatches(self) -> Iterator[tuple[str, Difference]]:
        there = self.layout.language
        matched = {id(self._ours[name]) for name in self.names}
        takers: dict[int, str] = {}
        for name, tensor in self._ours.items():
            label = f"{'buffer' if self._is_buffer(name) else 'param'}.{name}"
            if name not in self.names:
                if id(tensor) not in matched and name not in self._computed:
                    path, why = self._why_missing(name)
                    yield path, Difference(label, "missing", why)
                continue
            twin = self._theirs[self.names[name]]
            first = takers.setdefault(id(twin), name)
            if twin.shape != tensor.shape and name not in self._computed:
                shapes = f"its shape is {list(twin.shape)} in {there}, and not {list(tensor.shape)}"
                flipped = sorted(twin.shape) == sorted(tensor.shape)
                yield parent(name), Difference(label, "shape", shapes + ": transposed?" * flipped)
            elif self._ours[first] is not tensor:
                detail = f"it is one tensor with {first} in {there}, and not in the model"
                yield parent(name), Difference(label, "option", detail)

    def _why_missing(self, name: str) -> tuple[str, str]:
        """The outermost submodule that the twin lacks, and what to do about it."""
        there, path = self.layout.language, parent(name)
        while path not in self.modules and parent(path) not in self.modules:
            path = parent(path)
        absent = f"{there} has no {self._wanted[name]}"
        if path not in self.modules and (holder := self.part(parent(path))):
            word = renamed(path, self._rename, ()).rpartition(".")[2]
            if word in {member.strip("_") for member in holder.unregistered}:
                return path, f"{holder.type} never passes its member {word} to register_module"
        if near := self._likely.get(name):
            return path, f"{absent}, but it has {near}: try --rename {_rule(name, near)}"
        call = "buffer" if self._is_buffer(name) else "parameter"
        call = call if path in self.modules else "module"
        return path, absent + f": is a call of register_{call} missing?" * (there == "C++")

    def _extras(self) -> Iterator[tuple[str, Difference]]:
        paths = {theirs: ours for ours, theirs in reversed(self.modules.items())}
        for name in self._unmatched():
            if name in self.layout.parameters:
                path = parent(name)
                while path not in paths:
                    path = parent(path)
                detail = f"only {self.layout.language} has it, so nothing can be loaded into it"
                yield paths[path], Difference(f"param.{name}", "missing", detail)

    def _remarks(self) -> Iterator[str]:
        there = self.layout.language
        if buffers := [name for name in self._unmatched() if name in self.layout.buffers]:
            yield f"only {there} has these buffers, so they are not loaded: {', '.join(buffers)}"
        first: dict[int, str] = {}
        for name, twin in self.names.items():
            other = first.setdefault(id(self._ours[name]), name)
            if self._theirs[twin] is not self._theirs[self.names[other]]:
                yield f"{name} is tied to {other} in the model, and not in {there}"
        for path, part in self.layout.parts.items():
            for member in part.unregistered:
                name = f"{path}.{member.strip('_')}".lstrip(".")
                yield f"{name} is not registered in {there}, so eval() and to() do not reach it"
        paths = [path for path, _ in self.model.named_modules(remove_duplicate=False)]
        for old in self._rename:
            if not any(f".{old}." in f".{name}." for name in [*self._ours, *paths]):
                yield f"the model has nothing called {old} to rename"


def _rule(ours: str, theirs: str) -> str:
    """The shortest rule that turns one name into the other."""
    a, b = ours.split("."), theirs.split(".")
    while a[1:] and b[1:] and a[-1] == b[-1]:
        del a[-1], b[-1]
    return f"{'.'.join(a)}={'.'.join(b)}"
