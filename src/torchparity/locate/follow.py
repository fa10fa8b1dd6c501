"""Whose op is this? Traces each ATen call, forward or backward, to a module, a call and a line."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from torch import nn

from torchparity._torch import autograd
from torchparity._torch.dispatch import AtenMode, op_name
from torchparity.core.eager import stacked
from torchparity.core.observe import observe
from torchparity.core.recorder import CallMode, call_name
from torchparity.core.result import Culprit
from torchparity.core.sites import Site, current_site
from torchparity.core.target import Target
from torchparity.core.trial import Trial, type_name


@dataclass(frozen=True)
class Place:
    module: str
    op: str | None
    site: Site | None
    backward: bool = False

    def culprit(self, root: nn.Module, detail: str | None = None, op: Any = None) -> Culprit:
        """`op` is the ATen op at fault, if that is known."""
        return Culprit(
            module=self.module,
            op=self.op,
            phase="backward" if self.backward else "forward",
            file=self.site.file if self.site else None,
            line=self.site.line if self.site else None,
            module_type=type_name(root.get_submodule(self.module)),
            source=self.site.source if self.site else None,
            kernel=op and op_name(op),
            detail=detail,
        )


class Follower(AtenMode):
    """Subclasses implement `handle`, which gets each ATen call that the model makes."""

    def __init__(self) -> None:
        super().__init__()
        self.module = nn.Module()
        """The target's copy of the model."""
        self._calls = _Calls()

    def follow(self, trial: Trial, target: Target, calls: list[int]) -> None:
        with target.start(trial) as runner:
            self.module = runner.module

            def call(*args: Any, **kwargs: Any) -> Any:
                with self._calls.watching(runner.module):
                    return runner.call(*args, **kwargs)

            around = partial(stacked, [runner.around, lambda: self])
            for index in calls:
                with suppress(Exception):  # what was seen up to then still counts
                    observe(replace(runner, call=call, around=around), trial, index)

    def run(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        node = autograd.running_node()
        place = self._calls.current if node is None else self._calls.of_node.get(node)
        return op(*args, **kwargs) if place is None else self.handle(place, op, args, kwargs)

    def handle(self, place: Place, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


class _Calls(CallMode):
    def __init__(self) -> None:
        super().__init__()
        self.current: Place | None = None
        self.of_node: dict[int, Place] = {}

    def handle(self, func: Any, call: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        self.current = Place(self.module, call_name(func), current_site())
        first = autograd.next_node()
        try:
            return call(*args, **kwargs)
        finally:
            nodes = range(first, autograd.next_node())
            self.of_node |= dict.fromkeys(nodes, replace(self.current, backward=True))
            self.current = None


def trail(trial: Trial, target: Target, tell: Callable[[Culprit], None]) -> None:
    """Tell of each op before it runs, so that another process knows where this one died."""

    class Announcer(Follower):
        def handle(self, place: Place, op: Any, args: Any, kwargs: Any) -> Any:
            tell(place.culprit(self.module, "this op was running", op))
            result = op(*args, **kwargs)
            tell(
                replace(place, op=None).culprit(self.module, "this line was the last to run an op")
            )
            return result

    tell(Place("", None, None).culprit(trial.module, "no op of the model had begun"))
    Announcer().follow(trial, target, list(range(len(trial.examples))))
