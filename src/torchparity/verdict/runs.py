"""The runs of one target, which share captures."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial

from torchparity.core.attempt import Outcome, Rules, attempt
from torchparity.core.errors import Uncheckable
from torchparity.core.observe import Runner, facet_of
from torchparity.core.reference import Reference
from torchparity.core.state import Rewind
from torchparity.core.target import Target
from torchparity.core.trial import Example
from torchparity.verdict.plan import Plan


@dataclass(frozen=True)
class Capture:
    """What to capture on. Runs with the same `key` share one capture, each from its first state."""

    examples: tuple[Example, ...]
    key: Hashable = None


class Runs(ExitStack):
    def __init__(self, target: Target, rules: Rules, announce: Callable[[Example], None]) -> None:
        super().__init__()
        self._target, self._rules, self._announce = target, rules, announce
        self._open: dict[Hashable, tuple[Runner, Rewind] | BaseException] = {}

    def attempt(self, plan: Plan, capture: Capture) -> tuple[Reference, Outcome]:
        """With eager's random draws if the target can make them, and otherwise with none."""
        reference, target = plan.reference, self._target
        if not reference.random:
            return reference, self._run(reference, capture)
        if target.same_draws:
            outcome = self._run(reference, capture)
            # A device may draw inside a fused kernel, or lay the same draws out in another order.
            differing = {facet_of(d.name) for d in outcome.wrong + outcome.unclear}
            if "outputs" not in differing:
                return reference, outcome
            if target.on_cpu and not target.way.draws_otherwise(reference.trial):
                return reference, outcome
        if plan.neutral is None:
            raise Uncheckable("the model's random draws can be neither shared nor replaced")
        return plan.neutral, self._run(plan.neutral, capture)

    def _run(self, reference: Reference, capture: Capture) -> Outcome:
        def announce(index: int) -> None:
            self._announce(reference.trial.examples[index])

        start = partial(self._runner, reference, capture)
        return attempt(reference, self._target, self._rules, before_call=announce, start=start)

    @contextmanager
    def _runner(self, reference: Reference, capture: Capture) -> Iterator[Runner]:
        target, trial = self._target, replace(reference.trial, examples=capture.examples)
        starting = target.start(trial, reference.random)
        if capture.key is None:
            with starting as runner:
                yield runner
            return
        key = capture.key, trial.neutral, reference.random and target.redraws
        if key not in self._open:
            try:
                runner = self.enter_context(starting)
                self._open[key] = runner, Rewind(runner.module, reference.written)
            except Exception as error:
                self._open[key] = error
        if isinstance(known := self._open[key], BaseException):
            raise known
        runner, rewind = known
        rewind()
        yield runner
