"""libtorch: its own `torch::nn` classes, or a user's port."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from torchparity.catalog.names import resolve
from torchparity.core import copying, process, world
from torchparity.core.errors import Uncheckable, UsageError
from torchparity.core.observe import Runner
from torchparity.core.options import Options
from torchparity.core.result import Culprit, Difference
from torchparity.core.sites import Site
from torchparity.core.target import Inspection, Way
from torchparity.core.trial import Example, Function, type_name
from torchparity.cpp import building, constructors, headers, recipes, toolchain
from torchparity.cpp.declarations import Declarations, Signature
from torchparity.cpp.errors import CppMisfit
from torchparity.cpp.port import Port, existing
from torchparity.cpp.session import Session
from torchparity.cpp.toolchain import lack
from torchparity.targets import twin_init
from torchparity.targets.twin import Twin, merged, placement
from torchparity.targets.twin_names import Layout, Part, Share
from torchparity.targets.twin_remote import Remote

__all__ = ["lack", "make"]

_DEVICES = ("cpu", "cuda", "xpu")
"""Those that libtorch has by itself. Any other is registered from Python."""


def make(port: str = "") -> Way:
    way = PortTwin(Port.named(port)) if port else StockTwin()
    if reason := lack():
        raise Uncheckable(reason)
    return way


class _CppTwin(Twin):
    _session: Session
    _recipe: Any
    _known = Declarations()
    """The user's classes."""

    def configured(self, options: Options) -> Self:
        if options.device.partition(":")[0] not in _DEVICES:
            raise Uncheckable(f"{options.device} is registered from Python, so C++ cannot use it")
        return super().configured(options)

    def _libraries(self) -> list[Path]:
        return [] if self.options.device == "cpu" else [toolchain.LIBRARIES / "libtorch.so"]

    def _make(self, recipe: Any) -> None:
        seeded = torch.Generator().manual_seed(self.options.seed).get_state()
        self._session.ask("make", recipe=recipe, random=seeded)

    def _described(self) -> Layout:
        self._make(self._recipe)
        found = self._session.ask("describe")
        parts = {path: self._part(**about) for path, about in found["modules"].items()}
        return Layout("C++", parts, found["parameters"], found["buffers"], found["trainable"])

    def _part(self, type: str, fields: Any, unregistered: list[str]) -> Part:
        name = type.replace("(anonymous namespace)::", "")
        stock = re.fullmatch(r"torch::nn::(\w+)Impl", name)
        declared = None if stock else self._known.find(name)
        site = Site(declared.file, declared.line) if declared else None
        shown = name.removesuffix("Impl") if stock else name
        fields = fields if isinstance(fields, dict) else {}
        return Part(shown, fields, stock and stock[1], site, () if stock else unregistered)

    def _overloads(self, part: Part) -> list[Signature]:
        if part.stock:
            return [known.forward] if (known := headers.stock().get(part.stock)) else []
        declared = self._known.find(part.type)
        return self._known.forwards(declared) if declared else []

    def _recipe_for(self, module: nn.Module, examples: Sequence[Example]) -> Any:
        return self._recipe

    @contextmanager
    def start(
        self, module: nn.Module, share: Share, examples: Sequence[Example], neutral: bool
    ) -> Iterator[Runner]:
        part = self.matching.layout.parts[share.path]
        # A port makes up for what a stock class lacks, as by transposing for `batch_first`.
        is_same = (
            self.path and part.stock == type(module).__name__ and part.stock in headers.stock()
        )
        if is_same and constructors.lacking(type(module), twin_init.attributes(module)):
            raise Uncheckable(f"{part.type} lacks an option that the model uses")
        device, cast = placement(module, examples)
        self._make(self._recipe_for(module, examples))
        self._session.ask(
            "load",
            path=share.path,
            device=str(device),
            modes=share.modes(module),
            state=share.state(module),
            cast=cast and torch.empty(0, dtype=cast),
        )
        overloads, is_stock = partial(self._overloads, part), isinstance(self, StockTwin)
        yield Runner(
            Remote(self._session, module, share, device, overloads, self.watch, neutral, is_stock),
            module,
        )


class StockTwin(_CppTwin):
    def configured(self, options: Options) -> Self:
        way = super().configured(replace(options, rename={}, init=None))
        # The catalogue has variants for both modes.
        way.both_modes = "/" not in options.subject or _catalogued(options.subject) is None
        return way

    def prepare(self) -> None:
        self._session = (_lasting if process.in_worker() else _opened)(*self._libraries())

    def _translation(self, module: nn.Module) -> constructors.Translation:
        if isinstance(module, Function):
            raise Uncheckable("libtorch is checked class by class, and this is a function")
        translation = constructors.Translation()
        named = _catalogued(self.options.subject)
        # A lazy module has become another class by now.
        if named and getattr(named, "cls_to_become", None) is type(module):
            translation.missing_class(named.__name__)
        elif recipes.is_stock(type(module)) and not constructors.has_twin(type(module)):
            translation.missing_class(type(module).__name__)
        else:
            self._python = recipes.Recipe.of(module)
            self._recipe = translation.of(self._python)
        return translation

    def layout(self, module: nn.Module) -> Layout:
        if not hasattr(self, "_recipe"):
            self._translation(module)
        if not hasattr(self, "_session"):
            self.prepare()
        return self._described()

    def _inspect(self, module: nn.Module) -> Inspection:
        translation = self._translation(module)
        found = Inspection(["constructor"], notes=list(translation.notes))
        if translation.wrong:
            return _refused(found, module, [*translation.wrong.values()], translation.culprits[0])
        fresh = self._constructed(module)
        try:
            matching = self.match(fresh)
        except CppMisfit as misfit:
            name, _, detail = str(misfit).rpartition(": ")
            return _refused(
                found,
                module,
                [Difference(f"option.{name or type(module).__name__}", "option", detail)],
                "",
            )
        state = twin_init.inspection(matching, twin_init.state_differences(matching, fresh))
        return merged(
            [found, matching.inspection(), twin_init.options(matching, self.options), state]
        )

    def _constructed(self, module: nn.Module) -> nn.Module:
        with world.preserved():
            torch.set_default_dtype(torch.float32)  # as it is in C++
            world.reseed(self.options.seed)
            fresh = self._python.construct()
        if not twin_init.is_alike(fresh, module):
            raise Uncheckable(
                "the model was changed after construction, so C++ cannot make its twin"
            )
        return fresh

    def _recipe_for(self, module: nn.Module, examples: Sequence[Example]) -> Any:
        """Where Python's Upsample takes one size for any number of axes, C++'s needs the number."""
        if not self.path and any(isinstance(m, nn.Upsample) for m in module.modules()):
            probe, example = copying.clone(module), examples[0].copied()
            axes: dict[nn.Module, int] = {}
            for layer in probe.modules():
                if isinstance(layer, nn.Upsample):
                    layer.register_forward_pre_hook(lambda m, x: axes.update({m: x[0].ndim - 2}))
            probe(*example.args, **example.kwargs)
            self._recipe = constructors.Translation(iter(axes.values())).of(self._python)
        return self._recipe


class PortTwin(_CppTwin):
    def __init__(self, port: Port) -> None:
        super().__init__()
        self._port = port
        self._notes: list[str] = []

    def configured(self, options: Options) -> Self:
        way = super().configured(options)
        if not isinstance(options.cpp_args, dict | list | tuple | None):
            raise UsageError(f"--cpp-args must be a JSON list or object, not {options.cpp_args!r}")
        folders = [Path(folder).expanduser().resolve() for folder in options.cpp_includes]
        if absent := [folder for folder in folders if not folder.is_dir()]:
            raise UsageError(f"there is no folder {absent[0]}")
        sources = dict.fromkeys(map(existing, options.cpp_sources))
        way._port = replace(
            self._port,
            sources=tuple(source for source in sources if source != self._port.file),
            flags=(
                *(f"-I{folder}" for folder in folders),
                *filter(toolchain.is_usable, options.cpp_flags),
            ),
        )
        way._known, _ = way._port.known, way._port.root  # which refuses a wrong name at once
        return way

    def prepare(self) -> None:
        building.runner()
        building.prelude()

    def layout(self, module: nn.Module) -> Layout:
        init, candidates = self.options.init, [self.options.cpp_args]
        if self.options.cpp_args is None:
            named = twin_init.given(module, init)
            ordered = list(recipes.parameters(type(module)))[: len(named)]
            in_order = [named[name] for name in ordered] if named.keys() == set(ordered) else init
            candidates = [named or init, in_order, []] if init else [[]]
        library, values, used = self._port.build(candidates, twin_init.kept(module, init))
        if init and not used and self.options.cpp_args is None:
            self._notes = ["the port's constructor was not given --init, which does not fit it"]
        self._session = _opened(*self._libraries(), library)
        self._recipe = {"class": "port", "options": values}
        return self._described()

    def _inspect(self, module: nn.Module) -> Inspection:
        return merged([super()._inspect(module), Inspection(notes=self._notes)])

    def constructor(self, module: nn.Module) -> Inspection:
        """A struct of options must have all of Python's. A plain constructor may build some in."""
        root = self._port.root
        signature = max(root.constructors, key=len, default=()) if root else ()
        kinds = (p.type for each in (root.constructors if root else ()) for p in each)
        record = next(filter(None, map(self._known.find, kinds)), None)
        ours = set(map(constructors.plain, recipes.parameters(type(module))))
        if record and not any(constructors.plain(p.name) in ours for p in signature):
            theirs, faults = constructors.declared(record), ("default", "type", "missing")
        else:
            theirs, faults = list(signature), ("default", "type", "")
        gaps = list(constructors.gaps(type(module), theirs))
        wrong = [
            Difference(f"option.{g.option}", "option", g.detail) for g in gaps if g.what in faults
        ]
        notes = [f"option {gap.option}: {gap.detail}" for gap in gaps if gap.what not in faults]
        culprit = self.matching.culprit("", str(wrong[0])) if wrong else None
        return Inspection(["constructor"], wrong=wrong, notes=notes, culprit=culprit)


def _opened(*libraries: Path) -> Session:
    return Session(building.runner(), libraries)


_lasting = cache(_opened)
"""A worker keeps one runner for all its cases, since starting one costs as much as dozens."""


def _catalogued(subject: str) -> Any:
    group = subject.partition("/")[0]
    return resolve(group) if group.isidentifier() else None


def _refused(
    found: Inspection, module: nn.Module, wrong: list[Difference], path: str
) -> Inspection:
    kind = type_name(module.get_submodule(path))
    culprit = Culprit(path, None, "forward", module_type=kind, detail=str(wrong[0]))
    return replace(found, wrong=wrong, culprit=culprit, runnable=False)
