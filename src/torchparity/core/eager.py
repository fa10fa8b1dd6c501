"""Copies of a trial's module, and running one as the reference does."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

from torchparity.core import copying, loan, world
from torchparity.core.draws import Neutralised, Redraw
from torchparity.core.observe import Runner
from torchparity.core.trial import Trial

Context = Callable[[], AbstractContextManager[Any]]


def fresh(trial: Trial, convert: copying.Convert | None = None, lend: bool = False) -> nn.Module:
    """A copy of the trial's module for one run. `lend` shares the parameters' memory."""
    known = loan.sharing(trial.module.parameters() if lend else ())
    module = copying.Copier(convert, known).copy(trial.module)
    return Neutralised(module) if trial.neutral else module


def converted(trial: Trial, convert: Callable[[nn.Module], object]) -> nn.Module:
    """A copy after `convert`, such as `.half()`, with no whole copy in between."""
    module = fresh(trial, lend=True)
    convert(module)
    originals = {loan.address(p) for p in trial.module.parameters()} - {None}
    copier = copying.Copier()
    for parameter in module.parameters():
        if parameter.is_cpu and loan.address(parameter) in originals:
            parameter.data = copier.copy(parameter.data)
    return module


def eager(
    trial: Trial, lend: bool = False, convert: copying.Convert | None = None, *modes: Context
) -> Runner:
    """On the trial's own device. `convert` applies to the arguments and to all that is copied."""
    module = fresh(trial, convert, lend or (trial.loan is not None and convert is None))
    contexts = [*([trial.loan.guard] if trial.loan else []), *modes]
    if trial.home.type == "cpu":
        return Runner(module, module, convert, partial(stacked, contexts))

    def place(tensor: torch.Tensor) -> torch.Tensor:
        return (convert(tensor) if convert else tensor).to(trial.home)

    # Draws stay those of the CPU's generator, which every target is given.
    contexts[:0] = partial(world.on_device, trial.home, False), partial(Redraw, trial.dtype)
    return Runner(module.to(trial.home), module, place, partial(stacked, contexts))


@contextmanager
def stacked(contexts: list[Context]) -> Iterator[None]:
    with ExitStack() as stack:
        for context in contexts:
            stack.enter_context(context())
        yield
