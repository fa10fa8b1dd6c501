"""The pieces of a model that hold a culprit, and the smallest form of one that still fails."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import torch

from torchparity.core import copying
from torchparity.core.errors import OutOfTime, root_cause
from torchparity.core.observe import facet_of
from torchparity.core.result import Culprit
from torchparity.core.target import Target
from torchparity.core.trial import Trial
from torchparity.core.world import Deadline
from torchparity.locate.asking import CLEAR, Answer, Asker
from torchparity.locate.modules import invocations
from torchparity.locate.repro import literals
from torchparity.locate.strays import STRAY
from torchparity.locate.tape import Tape

_MOST_CALLS = 4
"""Of one op on one line, as in a loop."""
_SHRINKING = 60
"""Seconds."""
_WINDOWS: tuple[Callable[[int], tuple[int, int]], ...] = (
    lambda n: (0, 1),
    lambda n: (0, (n + 1) // 2),
    lambda n: (n // 2, n - n // 2),
    lambda n: (0, n - 1),
    lambda n: (1, n - 1),
)
"""The start and the length of the part of a dimension to keep."""


@dataclass(frozen=True)
class Piece:
    trial: Trial
    target: Target
    answer: Answer


def failing_pieces(culprit: Culprit, trial: Trial, target: Target, asker: Asker) -> Iterator[Piece]:
    """The culprit's ops alone, then its module, then each module around that."""
    for part, on in _pieces(culprit, trial, target):
        answer = asker.one(part, on)
        if answer.error or answer.wrong:
            yield Piece(part, on, answer)


def _pieces(culprit: Culprit, trial: Trial, target: Target) -> Iterator[tuple[Trial, Target]]:
    root = invocations(trial)
    around = [
        n for n in [*root.finished(), root] if f".{culprit.module}.".startswith(f".{n.path}.")
    ]
    around = sorted([*around, root] if root not in around else around, key=lambda n: -len(n.path))
    # A tensor that was left on the CPU is a fault of the module, not of the op that met it.
    for node in around[: 0 if is_misplaced(culprit) else _MOST_CALLS]:
        if node.path == around[0].path:
            tape = Tape(node.trial(trial), target)
            for start, stop in list(_runs(culprit, tape))[:_MOST_CALLS]:
                yield tape.slice(range(start, stop)), replace(target, lowers=False)
    for node in around:
        yield node.trial(trial), target


def is_misplaced(culprit: Culprit) -> bool:
    return STRAY in (culprit.detail or "")


def _runs(culprit: Culprit, tape: Tape) -> Iterator[tuple[int, int]]:
    ops = culprit.span or [culprit.op or ""]
    for start in range(len(tape.steps)):
        steps = tape.steps[start : start + len(ops)]
        lines = {step.site.line if step.site else culprit.line for step in steps}
        if [step.op for step in steps] == ops and culprit.line in lines:
            yield start, start + len(ops)


def shrunk(piece: Piece, asker: Asker) -> Piece:
    """With fewer calls, smaller tensors and shorter numbers, as far as it fails in the same way."""
    clock = Deadline(min(_SHRINKING, asker.deadline.left() / 2))

    def improve(trial: Trial) -> bool:
        nonlocal piece
        clock.enforce()
        answer = asker.one(trial, piece.target)
        if same := _alike(answer, piece.answer):
            piece = Piece(trial, piece.target, same)
        return bool(same)

    with suppress(OutOfTime):
        calls = piece.trial.examples
        fewer = [(call,) for call in calls] + [(calls[0], call) for call in calls[1:]]
        any(improve(replace(piece.trial, examples=f)) for f in fewer if len(f) < len(calls))
        for axis in _axes(piece.trial):
            while any(map(improve, _narrowed(piece.trial, axis))):
                pass
        for simplify in (literals.drawn, literals.rounded):
            if (simpler := _changed(piece.trial, lambda _, t, f=simplify: f(t))) is not None:  # type: ignore[misc]
                improve(simpler)
    return piece


def _alike(answer: Answer, first: Answer) -> Answer | None:
    if first.error or answer.error:
        kinds = {
            type(root_cause(error)) if error else None for error in (first.error, answer.error)
        }
        return answer if len(kinds) == 1 and answer.backward == first.backward else None
    kind, least = (facet_of(first.wrong[0].name), first.wrong[0].kind), first.wrong[0].ratio or 0
    wrong = [
        d
        for d in answer.wrong
        if (facet_of(d.name), d.kind) == kind and (d.ratio or CLEAR) >= min(CLEAR, least)
    ]
    return Answer(wrong) if wrong else None


Axis = Callable[[str, torch.Tensor, int], bool]
"""Whether a dimension of a named tensor is among those to cut together."""


def _axes(trial: Trial) -> Iterator[Axis]:
    """A dimension of all arguments, then of everything counted from the end, then of one tensor."""
    tensors = trial.examples[0].tensors() | dict(trial.module.state_dict())
    rank = max((tensor.dim() for tensor in tensors.values()), default=0)
    many = len(tensors) > 1
    for at in range(rank):
        yield partial(lambda at, name, _, d: name.startswith("input") and d == at, at)
    for at in range(rank * many):
        yield partial(lambda at, _, tensor, d: tensor.dim() - 1 - d == at, at)
        yield partial(lambda at, name, _, d: not name.startswith("input") and d == at, at)
    for name, tensor in tensors.items() if many and len(tensors) < 4 else ():
        for at in range(tensor.dim()):
            yield partial(lambda place, name, _, d: (name, d) == place, (name, at))


def _narrowed(trial: Trial, axis: Axis) -> Iterator[Trial]:
    tried = []
    for window in _WINDOWS:
        cuts: list[tuple[int, int]] = []

        def cut(
            name: str, tensor: torch.Tensor, window: Callable = window, cuts: list = cuts
        ) -> torch.Tensor:
            part = tensor
            for d, size in enumerate(tensor.shape):
                if size > 1 and axis(name, tensor, d):
                    cuts.append(window(size))
                    part = part.narrow(d, *cuts[-1])
            return tensor if part is tensor else literals.packed(part, tensor)

        smaller = _changed(trial, cut)
        if smaller is not None and cuts not in tried:
            tried.append(cuts)
            yield smaller


def _changed(trial: Trial, change: Callable[[str, torch.Tensor], torch.Tensor]) -> Trial | None:
    """With `change` made to each argument, parameter and buffer. `None` if that is no change."""
    made: dict[int, torch.Tensor] = {}
    named = [pair for example in trial.examples for pair in example.tensors().items()]
    for name, tensor in [*named, *trial.module.named_parameters(), *trial.module.named_buffers()]:
        data = tensor.detach()
        if id(tensor) in made or tensor.layout != torch.strided:
            continue
        if (new := change(name, data)) is not data:
            is_parameter = isinstance(tensor, torch.nn.Parameter)
            new = torch.nn.Parameter(new, False) if is_parameter else new
            made[id(tensor)] = new.requires_grad_(tensor.requires_grad)
    if not made:
        return None
    examples = tuple(e.swapped(lambda _, t: made.get(id(t), t)) for e in trial.examples)
    return replace(
        trial, module=copying.Copier(known=dict(made)).copy(trial.module), examples=examples
    )
