"""The runs of eager that every target is judged against. Each is made once, and only if needed."""

import copy
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import nn

from torchparity.core import copying
from torchparity.core.blocks import identical
from torchparity.core.draws import Redraw
from torchparity.core.eager import Context, eager
from torchparity.core.noise.decisions import Decisions, Kinks
from torchparity.core.noise.jitter import Jitter
from torchparity.core.noise.lower import Rounding, RoundOperands, RoundResults, RoundWeights
from torchparity.core.noise.shake import Shake
from torchparity.core.noise.steer import Signs, Steer
from torchparity.core.noise.tables import Counting, Tables
from torchparity.core.noise.widen import widened, widening
from torchparity.core.observe import Observation, Runner, enter_model, facet_of, observe, on_cpu
from torchparity.core.trial import HALVES, Example, Trial
from torchparity.core.world import setting


class Reference:
    """Raises what eager raises. `wide` runs half precisions in float32, to judge a lower one."""

    def __init__(self, trial: Trial, wide: bool = False) -> None:
        self.trial = trial
        self._wide = wide and bool(trial.narrow or trial.dtypes & set(HALVES))
        self._runs: dict[Hashable, tuple[Runner | None, list[Observation]]] = {}
        self._alone: dict[int, bool] = {}
        self._read_only = False
        self._steering: list[Context] = []
        self._counting = Counting()
        self.kinks = Kinks()
        self.random = False
        """Whether the model draws from torch's generator."""
        self.written: set[str] = set()
        """The parameters that `forward` changes."""
        self.expected: list[Observation] = []

        self._observe_all(watch_parameters=False)
        if self.written:  # which is rare, so comparing them after each call would be a waste
            self.written.clear()
            self._observe_all(watch_parameters=True)
        self._read_only = not self.written

    def _observe_all(self, watch_parameters: bool) -> None:
        trial, runner = self.trial, self._runner()
        initial = dict(trial.module.named_parameters())
        self.expected = []
        for index in range(len(trial.examples)):
            self.expected.append(seen := observe(runner, trial, index))
            untouched = torch.Generator().manual_seed(trial.seed + index).get_state()
            self.random |= not torch.equal(torch.get_rng_state(), untouched)
            if watch_parameters or index == len(trial.examples) - 1:
                for name, parameter in runner.module.named_parameters():
                    if name in initial and _differs(parameter, initial[name]):
                        self.written.add(name)
                        seen[f"param.{name}"] = on_cpu(parameter).clone()

    @property
    def widened(self) -> "Reference":
        """The reference for a target of lower precision."""
        narrow = self.trial.narrow or self.trial.dtypes & set(HALVES)
        return self._wide_twin if narrow and not self._wide else self

    @cached_property
    def _wide_twin(self) -> "Reference":
        return Reference(self.trial, wide=True)

    def repeated(self, index: int) -> Observation:
        """Eager once more."""
        if self._stands_alone(index):
            return self.expected[index]
        return self._cached("again", self._runner, index)

    def exact(self, index: int) -> Observation:
        """Eager in float64, with the same random draws."""
        if self._steering:
            return self._only(partial(self._runner, torch.float64), index)
        return self._cached("exact", partial(self._runner, torch.float64), index)

    def rounded(self, precision: torch.dtype, index: int) -> Observation:
        """Eager with the roundings that `precision` cannot avoid."""
        seen = self._cached(precision, partial(self._lowered, precision, Jitter(0, 0)), index)
        if not self._counting.retract():
            return seen
        del self._runs[precision]
        return self.rounded(precision, index)

    def shaken(
        self, precision: torch.dtype | None, jitter: Jitter, index: int, every_op: bool = False
    ) -> Observation:
        """One more sample of rounding noise. Samples are many, so they are not kept."""
        start = partial(self._lowered, precision, every_op=every_op) if precision else self._shaken
        if self._stands_alone(index):
            return self._only(partial(start, jitter), index)
        seen = self._cached(jitter, partial(start, jitter), index)
        del self._runs[jitter]
        return seen

    @property
    def changes_state(self) -> bool:
        """Whether a call writes to a parameter or a buffer."""
        named = self.trial.module.named_buffers(remove_duplicate=False)
        buffers = {f"buffer.{name}": buffer for name, buffer in named}
        return bool(self.written) or any(
            name not in buffers or not value.equal(on_cpu(buffers[name]))
            for name, value in self.expected[0].items()
            if name.startswith("buffer.")
        )

    def outputs_for(
        self,
        example: Example,
        watch: Callable[[nn.Module], AbstractContextManager[Any]] = nullcontext,
    ) -> Any:
        """One forward pass of eager on any example, within `watch`. Raises what eager raises."""
        runner = self._runner()
        module, example = runner.module, example.copied(runner.place)
        if example.train is not None:
            module.train(example.train)
        with runner.around(), watch(module), torch.set_grad_enabled(example.grad):
            return enter_model(module, example)

    def steered(self, index: int, signs: Signs) -> "Reference | None":
        """For this call alone, with the target's side of each doubtful ReLU.

        `None` if the call's outputs depend on the calls before it.
        """
        alone = self._only(self._runner, index) if index else self.expected[index]
        outputs = [pair for pair in self.expected[index].items() if facet_of(pair[0]) == "outputs"]
        if not all(name in alone and identical(alone[name], value) for name, value in outputs):
            return None
        twin = copy.copy(self)
        twin._steering, twin._alone, twin._runs = [partial(Steer, signs)], {index: True}, {}
        twin.expected = [twin._only(twin._runner, index)] * len(self.expected)
        return twin

    def needs_only(self, calls: list[int]) -> bool:
        """Whether the last of these calls gives the same outputs without the other calls."""
        runner, expected = self._runner(), self.expected[calls[-1]]
        try:
            seen = [observe(runner, self.trial, index) for index in calls][-1]
        except Exception:
            return False
        return all(
            seen[n].equal(t) for n, t in expected.items() if facet_of(n) == "outputs" and n in seen
        )

    def _stands_alone(self, index: int) -> bool:
        """Whether the call gives the very same values without the calls before it."""
        if index not in self._alone:
            seen, expected = self._only(self._runner, index), self.expected[index]
            self._alone[index] = all(
                n in seen and identical(seen[n], t) for n, t in expected.items()
            )
        return self._alone[index]

    def _only(self, start: Callable[[], Runner], index: int) -> Observation:
        try:
            return observe(start(), self.trial, index, self.written)
        except Exception:
            return {}

    def _cached(self, key: Hashable, start: Callable[[], Runner], index: int) -> Observation:
        """Empty if the variant cannot run, as when an op has no float64 kernel."""
        if key not in self._runs:
            self._runs[key] = start(), []
        runner, seen = self._runs[key]
        try:
            while runner and len(seen) <= index:
                seen.append(observe(runner, self.trial, len(seen), self.written))
        except Exception:
            runner = None
        except BaseException:
            del self._runs[key]  # interrupted halfway through a call
            raise
        self._runs[key] = runner if len(seen) < len(self.trial.examples) else None, seen
        return seen[index] if index < len(seen) else {}

    def _runner(
        self,
        least: torch.dtype | None = None,
        place: copying.Convert | None = None,
        *modes: Context,
    ) -> Runner:
        contexts = [*self._steering, *modes]
        widen: copying.Convert | None = None
        if least is not None and self.random:
            contexts.append(partial(Redraw, self.trial.dtype))
        if least := least or (torch.float32 if self._wide else None):
            contexts.append(partial(widening, least))
            widen = partial(widened, least=least)
        # Without gradients, the mode can widen lent weights one op at a time.
        lend = self._read_only and (widen is None or self._sparing)
        runner = eager(self.trial, lend, widen, *contexts)
        first = runner.place
        return replace(
            runner, place=(lambda t: place(first(t))) if place and first else place or first
        )

    @property
    def _sparing(self) -> bool:
        """Whether variants work on the caller's own weights, instead of on changed copies."""
        return self.trial.loan is not None and not any(e.grad for e in self.trial.examples)

    def _shaken(self, jitter: Jitter) -> Runner:
        modes = partial(Decisions, jitter.seed, self.kinks), partial(Shake, jitter)
        runner = self._runner(None, jitter, *modes)
        for parameter in runner.module.parameters():
            # Results are shaken anyway. This is for a first layer whose input is whole numbers.
            if parameter.numel() <= 1 << 16:
                parameter.data = jitter(parameter.data)
        return runner

    def _lowered(self, precision: torch.dtype, jitter: Jitter, every_op: bool = False) -> Runner:
        rounding = Rounding(precision, jitter, Tables(self._counting), self._sparing)
        modes: list[Context] = [partial(RoundResults if every_op else RoundOperands, rounding)]
        if rounding.sparing:
            modes.insert(0, partial(RoundWeights, rounding))
        if every_op and any(isinstance(m, nn.LSTM) for m in self.trial.module.modules()):
            # oneDNN runs a float32 LSTM as one op, with nothing inside to round.
            modes.append(partial(setting, torch.backends.mkldnn, "enabled", False))
        if jitter.amplitude:
            modes.append(partial(Decisions, jitter.seed, self.kinks, rounding.tying))
        # An argument that the cast flushes to zero can flip a ReLU, and that is nobody's fault.
        runner = self._runner(None, rounding.underflowing if jitter.amplitude else rounding, *modes)
        rounding.install(runner.module)
        return runner


def _differs(now: torch.Tensor, before: torch.Tensor) -> bool:
    if now.layout != torch.strided or now.is_quantized or (now.is_cpu and now.is_set_to(before)):
        return False
    return not torch.equal(now.cpu(), before.to(now.dtype))
