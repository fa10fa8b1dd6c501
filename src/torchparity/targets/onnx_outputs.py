"""Which output of an ONNX file stands for which of eager's.

Values play no part. A file that returns the logits for the probabilities would otherwise pass.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import torch

from torchparity.core.errors import UsageError
from torchparity.core.observe import Observation
from torchparity.targets.onnx_inputs import numbered, plain


class Outputs:
    """The pairing for one kind of call: by name, and else by position and shape."""

    def __init__(
        self, expected: Observation, produced: Observation, rename: Mapping[str, str]
    ) -> None:
        self._dtypes = {name: tensor.dtype for name, tensor in expected.items()}
        named = _by_name(list(expected), list(produced), rename)
        ours = {n: _form(t) for n, t in expected.items() if n not in named and rename.get(n) != ""}
        theirs = {n: _form(t) for n, t in produced.items() if n not in named.values()}
        guessed = _by_form(ours, theirs, some_named=bool(named))
        self.pairs = named | guessed
        """From eager's names to the file's."""
        self.absent = {n: "the file has no such output" for n in expected if n not in self.pairs}

        self.notes = []
        in_order = list(guessed.items()) == list(zip(expected, produced, strict=False))
        if guessed and not (in_order and len(expected) == len(produced)):
            listed = ", ".join(f"{name} with {other!r}" for name, other in guessed.items())
            self.notes.append(f"outputs were paired by position and shape: {listed}")
        if extra := [name for name in theirs if name not in guessed.values()]:
            self.notes.append(f"eager has nothing to compare with the file's {_listed(extra)}")

    def of(self, produced: Observation) -> Observation:
        """The file's outputs under eager's names."""
        present = {name: other for name, other in self.pairs.items() if other in produced}
        return {n: _restored(produced[other], self._dtypes[n]) for n, other in present.items()}


def _by_name(ours: list[str], theirs: list[str], rename: Mapping[str, str]) -> dict[str, str]:
    positions = numbered(theirs, "outputs?|out", len(ours))
    for name in ours:
        if rename.get(name) and rename[name] not in theirs:
            raise UsageError(f"the file has no output {rename[name]!r}, only {_listed(theirs)}")

    def key(path: str) -> str | None:
        return None if path.replace(".", "").isdigit() else plain(path)

    rules: list[Callable[[str, str], bool]] = [
        lambda name, other: rename.get(name) == other,
        lambda name, other: other == name,
        lambda name, other: plain(other) == key(name.removeprefix("output.")),
        lambda name, other: plain(other) == key(name.rpartition(".")[2]),
        lambda name, other: positions.get(other) == ours.index(name),
    ]
    pairs: dict[str, str] = {}
    for rule in rules:
        names = [name for name in ours if name not in pairs and rename.get(name) != ""]
        others = [other for other in theirs if other not in pairs.values()]
        found = [(name, other) for name in names for other in others if rule(name, other)]
        uses = [Counter(side) for side in zip(*found, strict=True)]
        pairs |= {name: other for name, other in found if uses[0][name] == uses[1][other] == 1}
    return pairs


def _by_form(ours: dict[str, Any], theirs: dict[str, Any], some_named: bool) -> dict[str, str]:
    alike = Counter(ours.values()) == Counter(theirs.values())
    if len(ours) == len(theirs) and not alike and not some_named:
        return dict(zip(ours, theirs, strict=True))  # so that a wrong shape is a failure
    shared = [
        [f for f in a.values() if f in b.values()] for a, b in ((ours, theirs), (theirs, ours))
    ]
    reordered = shared[0] != shared[1]
    pairs: dict[str, str] = {}
    for form in dict.fromkeys(ours.values()):
        names, others = ([n for n, f in side.items() if f == form] for side in (ours, theirs))
        if others and (len(names) != len(others) or (reordered and len(names) > 1)):
            raise _ambiguous(names, others, "they have the same shape, and the names do not match")
        pairs |= zip(names, others, strict=False)
    names = [name for name in ours if name not in pairs]
    others = [other for other in theirs if other not in pairs.values()]
    if names and others:
        raise _ambiguous(names, others, "either the shapes are wrong or they are other values")
    return {name: pairs[name] for name in ours if name in pairs}


def _ambiguous(names: list[str], others: list[str], why: str) -> UsageError:
    return UsageError(
        f"it is ambiguous how the file's {_listed(others)} and eager's {_listed(names)} pair up: "
        f"{why}; say how, as in --rename {names[0]}={others[0]}, or with nothing after the = "
        "for an output that the file lacks"
    )


def _form(tensor: torch.Tensor) -> tuple[tuple[int, ...], bool, bool]:
    tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    return tuple(tensor.shape), tensor.is_floating_point(), tensor.dtype == torch.bool


def _restored(value: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """ONNX holds a complex number as two reals, and many runtimes want int32 for int64."""
    if dtype.is_complex and value.dtype == dtype.to_real() and value.shape[-1:] == (2,):
        return torch.view_as_complex(value)
    return value.long() if (value.dtype, dtype) == (torch.int32, torch.int64) else value


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - 4} more" * (len(names) > 4)
    return ", ".join(map(repr, names[:4])) + more
