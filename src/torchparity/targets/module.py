"""A second Python implementation of the model."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch
from torch import nn

from torchparity.core import copying, world
from torchparity.core.observe import Runner
from torchparity.core.result import Difference
from torchparity.core.sites import Site, is_users
from torchparity.core.target import Inspection, Way
from torchparity.core.trial import Example, as_module
from torchparity.cpp import recipes
from torchparity.cpp.constructors import same
from torchparity.cpp.tokens import UNKNOWN
from torchparity.load import models, objects
from torchparity.targets import twin_init
from torchparity.targets.twin import Twin, placement
from torchparity.targets.twin_names import Layout, Part, Share, tensors_of
from torchparity.targets.twin_watch import Watching

_THERE = "the twin"


def make(name: str) -> Way:
    return PythonTwin(name)


class PythonTwin(Twin):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name
        self._maker = None if name.startswith("hf:") else objects.named(name)
        self._twin = nn.Module()

    def layout(self, module: nn.Module) -> Layout:
        world.reseed(self.options.seed)
        built, _ = models.build(self._name, self._arguments(module))
        self._twin = twin = as_module(built)
        parameters = dict(twin.named_parameters(remove_duplicate=False))
        return Layout(
            _THERE,
            {path: _part(child) for path, child in twin.named_modules(remove_duplicate=False)},
            parameters,
            dict(twin.named_buffers(remove_duplicate=False)),
            [name for name, parameter in parameters.items() if parameter.requires_grad],
        )

    def _arguments(self, module: nn.Module) -> Any:
        """The model's --init if the twin takes it, or else what the model keeps of its own."""
        maker, init = self._maker, self.options.init
        if maker is None or isinstance(maker, nn.Module) or not callable(maker):
            return None
        signature = inspect.signature(maker)
        named = twin_init.given(module, init)
        spellings = [init, named, list(named.values())] if init else []
        if isinstance(maker, type):
            find = twin_init.kept(module, init)
            wanted = [
                n
                for n, p in recipes.parameters(maker).items()
                if n in named or p.default is p.empty
            ]
            spellings.append({name: v for name in wanted if (v := find(name)) is not UNKNOWN})
        for spelling in spellings:
            with suppress(TypeError):
                if isinstance(spelling, Mapping):
                    signature.bind(**spelling)
                else:
                    signature.bind(*spelling)
                return spelling
        return None

    def constructor(self, module: nn.Module) -> Inspection:
        ours, theirs = (recipes.parameters(type(m)) for m in (module, self._twin))
        defaults = [(n, ours[n].default, theirs[n].default) for n in ours if n in theirs]
        wrong = [
            Difference(f"option.{name}", "option", f"its default is {b!r} in {_THERE}, not {a!r}")
            for name, a, b in defaults
            if twin_init.is_plain(a) and twin_init.is_plain(b) and not same(a, b)
        ]
        notes = [f"{_THERE} has no option {name}" for name in ours if name not in theirs]
        return Inspection(["constructor"], wrong=wrong, notes=notes)

    @contextmanager
    def start(
        self, module: nn.Module, share: Share, examples: Sequence[Example], neutral: bool
    ) -> Iterator[Runner]:
        device, cast = placement(module, examples)
        twin, state = copying.clone(self._twin.get_submodule(share.path)), share.state(module)
        twin.to(device)
        for name, tensor in tensors_of(twin).items():
            given = state.get(name)
            dtype = cast if given is None else given.dtype
            if dtype and dtype.is_floating_point and tensor.is_floating_point():
                tensor.data = tensor.data.to(dtype)
            if given is not None:
                tensor.detach().copy_(given.detach())
        for path, training in share.modes(module).items():
            twin.get_submodule(path.removeprefix(share.path).lstrip(".")).train(training)

        def call(*args: Any, **kwargs: Any) -> Any:
            with Watching(self.watch) if self.watch else nullcontext():
                return twin(*args, **kwargs)

        buffers = [name for name, _ in module.named_buffers(remove_duplicate=False)]
        names = {name: share.names[name] for name in buffers if name in share.names}
        yield Runner(call, _Renamed(twin, share.parameters(module), names))


class _Renamed(nn.Module):
    """Shows the twin's tensors under the model's names."""

    def __init__(
        self, twin: nn.Module, parameters: dict[str, str], buffers: dict[str, str]
    ) -> None:
        super().__init__()
        self.twin, self._parameter_names, self._buffer_names = twin, parameters, buffers

    def named_parameters(self, prefix: str = "", recurse: bool = True, **_: Any) -> Iterator[Any]:  # type: ignore[override]
        return self._named(self._parameter_names if recurse else {})

    def named_buffers(self, prefix: str = "", recurse: bool = True, **_: Any) -> Iterator[Any]:  # type: ignore[override]
        return self._named(self._buffer_names if recurse else {})

    def _named(self, names: dict[str, str]) -> Iterator[tuple[str, torch.Tensor]]:
        theirs = tensors_of(self.twin)
        return ((name, theirs[twin]) for name, twin in names.items() if twin in theirs)


def _part(module: nn.Module) -> Part:
    cls = type(module)
    code = getattr(inspect.unwrap(getattr(module, "function", cls.forward)), "__code__", None)
    site = (
        Site(code.co_filename, code.co_firstlineno) if code and is_users(code.co_filename) else None
    )
    stock = cls.__name__ if recipes.is_stock(cls) else None
    return Part(cls.__name__, twin_init.attributes(module), stock, site)
