"""What the ways that run a second implementation share: matching it to the model, and its parts."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any, Self

import torch
from torch import nn

from torchparity.core.draws import Neutralised
from torchparity.core.eager import fresh
from torchparity.core.errors import Uncheckable
from torchparity.core.observe import Runner, enter_model
from torchparity.core.options import Options
from torchparity.core.target import Inspection, Way
from torchparity.core.trial import Example, Trial, Wrapper, unwrapped
from torchparity.targets import twin_init
from torchparity.targets.twin_names import Layout, Matching, Share
from torchparity.targets.twin_watch import Watch, Watching


class Twin(Way):
    """One object serves one check, since it keeps what it learnt about the model."""

    twin = True
    same_draws = True
    both_modes = True

    def __init__(self) -> None:
        self.options = Options()
        self.path = ""
        """The model's submodule that this way stands for."""
        self.watch: Watch | None = None
        self._inspected: tuple[nn.Module, Inspection] | None = None
        self._matching: Matching | None = None

    def configured(self, options: Options) -> Self:
        way = copy.copy(self)
        way.options = options
        return way

    def at(self, path: str, watch: Watch | None = None) -> Self:
        """The way that runs only the twin of one submodule."""
        way = copy.copy(self)
        way.path, way.watch = path, watch
        return way

    def layout(self, module: nn.Module) -> Layout:
        """Construct the twin of this model under the seed, and describe it."""
        raise NotImplementedError

    def start(
        self, module: nn.Module, share: Share, examples: Sequence[Example], neutral: bool
    ) -> AbstractContextManager[Runner]:
        """A fresh twin of `module`, with its state and modes, that shows them under its names."""
        raise NotImplementedError

    def constructor(self, module: nn.Module) -> Inspection:
        """How the twin's constructor differs from the model's."""
        raise NotImplementedError

    def match(self, module: nn.Module) -> Matching:
        self._matching = Matching(module, self.layout(module), self.options.rename)
        return self._matching

    @property
    def matching(self) -> Matching:
        assert self._matching, "the model must be inspected first"
        return self._matching

    def inspect(self, module: nn.Module, device: torch.device) -> Inspection:
        """The same model comes again in its other mode."""
        if not self._inspected or not twin_init.is_alike(self._inspected[0], module):
            self._inspected = module, self._inspect(module)
        return self._inspected[1]

    def draws_otherwise(self, trial: Trial) -> bool:
        """Whether the twin has the model's dropout, on values that it keeps in another order."""
        ours, theirs, example = Watch(), Watch(), trial.examples[0]
        with torch.no_grad():
            module = fresh(trial)
            with Watching(ours):
                enter_model(module, example.copied())
            with self.at("", theirs).capture(fresh(trial), [example]) as runner:
                enter_model(runner.call, example.copied())
        return ours.lays_out_otherwise(theirs)

    def _inspect(self, module: nn.Module) -> Inspection:
        matching = self.match(module)
        if not (names := matching.inspection()).runnable:
            return names
        found = [self.constructor(module), twin_init.options(matching, self.options)]
        found += [twin_init.state(matching, self.options), twin_init.unshared(matching)]
        return merged([names, *(found if self.options.strict_init else map(_as_notes, found))])

    @contextmanager
    def capture(self, module: nn.Module, examples: Sequence[Example]) -> Iterator[Runner]:
        model = unwrapped(module)
        share = (self._matching or self.match(model)).share(self.path)
        if type(model) is not type(self.matching.model.get_submodule(self.path)):
            raise Uncheckable("a second implementation can run only the model or its submodules")
        with self.start(model, share, examples, _is_neutral(module)) as runner:
            absent = {f"buffer.{name}": "the twin has no such buffer" for name in share.absent}
            yield replace(runner, call=_rewrapped(module, runner.call), absent=absent)


def merged(parts: Sequence[Inspection]) -> Inspection:
    return Inspection(
        checked=list(dict.fromkeys(facet for part in parts for facet in part.checked)),
        unchecked={name: why for part in parts for name, why in part.unchecked.items()},
        wrong=[difference for part in parts for difference in part.wrong],
        notes=[note for part in parts for note in part.notes],
        culprit=next((part.culprit for part in parts if part.culprit), None),
        runnable=all(part.runnable for part in parts),
    )


def _as_notes(found: Inspection) -> Inspection:
    """A port loads its weights, so how it is constructed matters only if a run shows it."""
    notes = []
    if found.wrong:
        more = f", and {len(found.wrong) - 1} more like it" if found.wrong[1:] else ""
        notes.append(f"{found.wrong[0]}{more} (--strict-init makes this a failure)")
    return Inspection(notes=notes)


def _is_neutral(module: nn.Module) -> bool:
    return isinstance(module, Neutralised) or (
        isinstance(module, Wrapper) and _is_neutral(module.wrapped)
    )


def _rewrapped(module: nn.Module, call: Callable[..., Any]) -> Callable[..., Any]:
    """`call` inside the same wrappers as the model, such as the one for autocast."""
    if not isinstance(module, Wrapper):
        return call
    wrapper = copy.copy(module)
    vars(wrapper)["wrapped"] = _rewrapped(module.wrapped, call)
    return wrapper


def placement(
    module: nn.Module, examples: Sequence[Example]
) -> tuple[torch.device, torch.dtype | None]:
    """Where the model runs, and the one floating type that it was cast to, if it was."""
    state = [*module.parameters(), *module.buffers()]
    arguments = [tensor for example in examples for tensor in example.tensors().values()]
    device = next((t.device for t in state + arguments if not t.is_cpu), torch.device("cpu"))
    dtypes = {tensor.dtype for tensor in state if tensor.is_floating_point()}
    return device, dtypes.pop() if len(dtypes) == 1 and torch.float32 not in dtypes else None
