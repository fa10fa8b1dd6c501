"""The submodule calls of a trial, each of which can be a trial of its own."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import nn

from torchparity.core import copying, nest
from torchparity.core.eager import eager
from torchparity.core.observe import observe
from torchparity.core.recorder import Snapshots, tracking_modules
from torchparity.core.sites import Site, current_site
from torchparity.core.trial import Example, Trial


@dataclass(eq=False)
class Invocation:
    """One call of a submodule, with the arguments that eager gave it for each example."""

    path: str
    module: nn.Module
    site: Site | None = None
    """The user's line that called it."""
    examples: list[Example] = field(default_factory=list)
    children: list["Invocation"] = field(default_factory=list)
    outputs: list[torch.Tensor] = field(default_factory=list)
    """What it returned in the last example."""

    @property
    def size(self) -> int:
        """A guess at its number of torch calls."""
        return sum(child.size for child in self.children) + 2

    def finished(self) -> Iterator["Invocation"]:
        """The calls below this one, in the order in which they return."""
        for child in self.children:
            yield from child.finished()
            yield child

    def trial(self, whole: Trial) -> Trial:
        calls = {(example.probe, example.grad) for example in whole.examples}
        examples = tuple(e for e in self.examples if (e.probe, e.grad) in calls)
        return replace(whole, module=self.module, examples=examples)


def invocations(trial: Trial) -> Invocation:
    """The tree of calls in the trial's last example."""
    root = Invocation("", trial.module, None, list(trial.examples))
    runner = eager(trial)
    module = runner.module
    submodules = dict(trial.module.named_modules())
    known: dict[tuple[str, int], Invocation] = {}

    def record(example: Example, /, *args: Any, **kwargs: Any) -> None:
        counts: Counter[str] = Counter()
        snapshots, stack, root.children = Snapshots(), [root], []

        def enter(path: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            counts[path] += 1
            node = known.setdefault((path, counts[path]), Invocation(path, submodules[path]))
            node.site, node.children = current_site(), []
            args, kwargs = _frozen((args, kwargs), snapshots)
            node.examples.append(example.called(args, kwargs))
            stack[-1].children.append(node)
            stack.append(node)

        def leave(output: Any) -> None:
            stack.pop().outputs = [snapshots.of(t) for t in nest.tensors(output).values()]

        with tracking_modules(module, enter, leave):
            module(*args, **kwargs)

    for index, example in enumerate(trial.examples):
        observe(replace(runner, call=partial(record, example)), trial, index)
    return root


def _frozen(arguments: Any, snapshots: Snapshots) -> Any:
    """A copy that later writes cannot reach, of objects such as caches too."""
    tensors = nest.tensors(arguments).values()
    return copying.Copier(known={id(t): snapshots.of(t) for t in tensors}).copy(arguments)
