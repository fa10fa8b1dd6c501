"""The conformance test for a way of running that another package adds."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from torchparity.core import world
from torchparity.core.observe import Runner
from torchparity.core.result import Result
from torchparity.core.target import Target, Way
from torchparity.core.trial import Example, Trial
from torchparity.targets import names
from torchparity.verdict.decide import Settings, decide
from torchparity.verdict.plan import plan

_MARK = 7
"""The width of the one layer that gets a fault."""


def assert_conforms(target: str) -> None:
    """Raises `AssertionError`, with each broken rule, unless checks on `target` can be trusted.

    >>> assert_conforms("fx")
    """
    __tracebackhide__ = True
    parsed, broken = names.parse(target), []
    for rule in _RULES:
        with world.preserved(), world.silenced():
            torch.manual_seed(0)
            complaint = rule(parsed)
        if complaint:
            broken.append(f"{rule.__doc__}\n    {complaint}")
    if broken:
        raise AssertionError("\n".join([f"{target} does not conform:", *broken]))


def _mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, _MARK), nn.Linear(_MARK, 2))


def _verdict(target: Target, module: nn.Module, *examples: Example) -> Result:
    given = list(examples) or [Example("given", (torch.randn(3, 4),))]
    return decide(plan(module, given, None, True, 0), target, Settings())


def _unless_passed(result: Result) -> str | None:
    return None if result.status == "pass" else "\n    ".join(result.explanation())


def _runs(target: Target) -> str | None:
    """A healthy model passes, in every facet that is not declared `missing`."""
    return _unless_passed(_verdict(target, _mlp()))


class _Nested(nn.Module):
    def forward(self, x: torch.Tensor, y: torch.Tensor, flip: bool) -> dict[str, torch.Tensor]:
        return {"sum": x + y, "product": (x * y).flip(0) if flip else x * y}


def _nests(target: Target) -> str | None:
    """It takes keywords and plain values, and returns outputs under their own names."""
    example = Example("given", (torch.randn(3, 4),), {"y": torch.randn(3, 4), "flip": True})
    return _unless_passed(_verdict(target, _Nested(), example))


def _sizes(target: Target) -> str | None:
    """It runs every example that `capture` was shown."""
    examples = (Example(f"batch of {n}", (torch.randn(n, 4),)) for n in (3, 5))
    return _unless_passed(_verdict(target, _mlp(), *examples))


def _state(target: Target) -> str | None:
    """`Runner.module` holds the buffers that its calls update."""
    if "state" in target.way.missing:
        return None
    return _unless_passed(_verdict(target, nn.Sequential(nn.BatchNorm1d(4))))


def _draws(target: Target) -> str | None:
    """It sets `same_draws` only if it draws eager's random numbers."""
    if not target.way.same_draws:
        return None
    return _unless_passed(_verdict(target, nn.Sequential(nn.Linear(4, 32), nn.Dropout())))


class _Planted(Way):
    def __init__(self, way: Way) -> None:
        self._way, self.missing, self.op_by_op = way, way.missing, way.op_by_op

    @contextmanager
    def capture(self, module: nn.Module, examples: Sequence[Example]) -> Iterator[Runner]:
        for parameter in module.parameters():
            if parameter.shape == (_MARK,):
                parameter.data += 1
        with self._way.capture(module, examples) as runner:
            yield runner


def _locates(target: Target) -> str | None:
    """It captures the module that it is given, each time, so that a fault is found and placed."""
    result = _verdict(replace(target, way=_Planted(target.way)), _mlp())
    if result.status == "fail" and result.culprit and result.culprit.module == "2":
        return None
    return f"with a wrong bias in layer 2: {_unless_passed(result) or 'a pass'}"


def _is_not_eager(target: Target) -> str | None:
    """It sets `op_by_op` exactly if each call runs the model's Python."""
    calls: list[None] = []

    class Counting(nn.Module):
        def forward(self, x: torch.Tensor) -> torch.Tensor:
            if not (torch.jit.is_scripting() or torch.compiler.is_compiling()):
                self.count()
            return x + 1

        @torch.jit.unused
        def count(self) -> None:
            calls.append(None)

    example = Example("given", (torch.randn(3, 4),))
    with target.start(Trial(Counting(), (example,))) as runner, runner.around(), torch.no_grad():
        runner.call(*example.copied(runner.place).args)
        calls.clear()
        runner.call(*example.copied(runner.place).args)
    if bool(calls) == target.way.op_by_op:
        return None
    return "a call ran `forward` as plain eager" if calls else "a call did not run `forward`"


def _leaves_torch_alone(target: Target) -> str | None:
    """It puts back the settings of torch that it changes."""

    def settings() -> dict[str, Any]:
        return {
            "the default dtype": torch.get_default_dtype(),
            "the default device": torch.get_default_device(),
            "the number of threads": torch.get_num_threads(),
            "grad mode": torch.is_grad_enabled(),
            "deterministic algorithms": torch.are_deterministic_algorithms_enabled(),
            "the precision of matrix products": torch.get_float32_matmul_precision(),
        }

    before = settings()
    _verdict(target, _mlp())
    changed = [name for name, value in settings().items() if value != before[name]]
    return f"it changed {', '.join(changed)}" if changed else None


_RULES: list[Callable[[Target], str | None]] = [
    _leaves_torch_alone,
    _runs,
    _nests,
    _sizes,
    _state,
    _draws,
    _locates,
    _is_not_eager,
]
