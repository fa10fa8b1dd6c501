"""From a model and its examples to the trial that every target runs."""

from collections.abc import Callable, Collection
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import nn

from torchparity.core import copying
from torchparity.core.errors import UsageError, one_line
from torchparity.core.loan import LARGE, Loan, sharing, weight_bytes
from torchparity.core.measure import is_finite
from torchparity.core.observe import BackwardFailed, Runner, facet_of, observe
from torchparity.core.reference import Reference
from torchparity.core.sites import whereabouts
from torchparity.core.stores import Stores
from torchparity.core.trial import Example, Trial, as_module, is_inexact
from torchparity.verdict.probes.second import second_call


@dataclass
class Plan:
    reference: Reference
    unchecked: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @cached_property
    def neutral(self) -> Reference | None:
        """The reference without random draws, unless some draw cannot be replaced."""
        try:
            reference = Reference(replace(self.reference.trial, neutral=True))
        except Exception:
            return None
        return None if reference.random else reference


def plan(
    model: Callable[..., Any],
    examples: list[Example],
    train: bool | None,
    grad: bool,
    seed: int,
    home: torch.device | None = None,
    stores: Stores | None = None,
) -> Plan:
    """Runs eager, on `home` if that is given."""
    examples = [e.copied(_to_cpu).swapped(lambda _, t: t.requires_grad_(False)) for e in examples]
    module = as_module(model)
    loan = Loan(module) if weight_bytes(module) >= LARGE else None

    def planned(loan: Loan | None) -> Plan:
        notes: list[str] = []
        blank = Trial(module, tuple(examples[:1]), seed, loan=loan, stores=stores)
        blank = replace(blank, home=home or blank.home)
        return _plan(_private(blank, train, notes), examples, grad, notes)

    try:
        found = planned(loan)
    except UsageError:
        if not (loan and loan.broken):
            raise
    return planned(None) if loan and loan.broken else found


def _plan(base: Trial, examples: list[Example], grad: bool, notes: list[str]) -> Plan:
    """Calls without gradients come first, being the cheaper ones to fail on."""
    unchecked = {} if grad else {"gradients": "turned off on request"}
    first, *others = examples
    calls = [first, second_call(first, base.seed), *others]
    try:  # nearly always, eager takes all of it
        whole = _reference(base, calls, _floating(calls) if grad else None)
        if _finite_like_first(whole):
            return Plan(whole, unchecked, notes)
    except (Exception, SystemExit):
        pass

    if grad and not _accepts(base, calls[:1] * 2):
        with suppress(Exception, SystemExit):  # as a model that calls `autograd.grad` itself
            unchecked = {"calls under no_grad": "eager runs only with gradients enabled"}
            return Plan(_reference(base, calls, _floating(calls), False), unchecked, notes)
        unchecked = {}
    for count in range(1, len(examples) + 1):
        try:
            _reference(base, examples[:count])
        except (Exception, SystemExit) as error:
            raise _rejection(error, examples[count - 1]) from error
    if not _accepts(base, calls):
        notes.append(
            "eager rejects other values of the same kind, so the second call repeats the first"
        )
        calls[1] = replace(first, probe="second call")
        if not _accepts(base, calls):
            del calls[1]
            notes[-1] = "eager rejects a second call, so none was made"
    inputs = _differentiable(base, calls, unchecked) if grad else None
    return Plan(_reference(base, calls, inputs), unchecked, notes)


def _private(trial: Trial, train: bool | None, notes: list[str]) -> Trial:
    """With a copy of the module that is ready to run."""
    lent = sharing(trial.module.parameters() if trial.loan else ())
    module = copying.Copier(_to_cpu, lent).copy(trial.module)
    trial = replace(trial, module=module)
    if train is not None:
        module.train(train)
    if any(t.is_meta for t in [*module.parameters(), *module.buffers()]):
        raise UsageError("the model has tensors on the meta device, which hold no values to check")
    for submodule in module.modules():
        if isinstance(submodule, nn.TransformerEncoder):
            # Otherwise eager itself gives padded places zeros or not, depending on `no_grad`.
            submodule.use_nested_tensor = False
    if any(map(nn.parameter.is_lazy, [*module.parameters(), *module.buffers()])):
        try:
            observe(
                Runner(module, module, around=trial.loan.guard if trial.loan else nullcontext),
                trial,
                0,
            )
        except Exception as error:
            raise _rejection(error, trial.examples[0]) from error
        notes.append("lazy parameters were initialised by one call on the first example")
    return trial


def _to_cpu(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.is_meta else tensor.cpu()


def _reference(
    base: Trial,
    calls: list[Example],
    inputs: Collection[str] | None = None,
    no_grad_too: bool = True,
) -> Reference:
    """`inputs` names the arguments to differentiate, if there is to be a backward pass at all."""
    if inputs is not None and (inputs or any(p.requires_grad for p in base.module.parameters())):
        calls = calls * no_grad_too + [call.with_gradients(inputs) for call in calls]
    return Reference(replace(base, examples=tuple(calls)))


def _floating(calls: list[Example]) -> list[str]:
    return list({n: None for call in calls for n, t in call.tensors().items() if is_inexact(t)})


def _finite_like_first(reference: Reference) -> bool:
    first, second = reference.expected[:2]
    outputs = [name for name in first if facet_of(name) == "outputs" and name in second]
    return all(is_finite(second[name]) or not is_finite(first[name]) for name in outputs)


def _accepts(base: Trial, calls: list[Example]) -> bool:
    try:
        return _finite_like_first(_reference(base, calls))
    except (Exception, SystemExit):
        return False


def _differentiable(
    base: Trial, calls: list[Example], unchecked: dict[str, str]
) -> list[str] | None:
    """The most inputs that eager can differentiate. The rest are entered in `unchecked`."""

    def refusal(inputs: list[str]) -> str | None:
        try:
            _reference(base, calls, inputs)
        except Exception as error:
            cause = error.__cause__ if isinstance(error, BackwardFailed) else error
            return f"eager cannot compute it: {one_line(cause or error)}"
        return None

    if refusal(_floating(calls)) is None:
        return _floating(calls)
    if reason := refusal([]):
        unchecked["gradients"] = reason
        return None
    inputs: list[str] = []
    for name in _floating(calls):
        if reason := refusal([*inputs, name]):
            unchecked[f"grad.{name}"] = reason
        else:
            inputs.append(name)
    if not inputs and reason and not any(p.requires_grad for p in base.module.parameters()):
        unchecked["gradients"] = reason
    return inputs


def _rejection(error: BaseException, example: Example) -> UsageError:
    shapes = ", ".join(f"{name} {list(t.shape)}" for name, t in example.tensors().items())
    given = (
        f"with {shapes}"
        if shapes
        else "with no tensor arguments (give some with --shape or --inputs)"
    )
    which = "" if example.probe == "given" else f" on {example.probe}"
    return UsageError(
        f"the model does not run in eager{which}, {given}: {one_line(error)}{whereabouts(error)}"
    )
