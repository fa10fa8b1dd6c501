"""The model's own Python, on the target's device and in its precision."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from torch import nn

from torchparity.core.observe import Runner
from torchparity.core.target import Way
from torchparity.core.trial import Example


class Eager(Way):
    same_draws = True
    op_by_op = True
    switches = True

    def recipe(self, dynamic: str, spell: Callable[[object], str]) -> list[str]:
        return ["call = model"]

    @contextmanager
    def capture(self, module: nn.Module, examples: Sequence[Example]) -> Iterator[Runner]:
        yield Runner(module, module)
