"""Which argument of a call goes to which input of an ONNX file."""

import inspect
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from torchparity.core import nest
from torchparity.core.errors import Refused, UsageError
from torchparity.core.observe import on_cpu
from torchparity.core.trial import Example, Function, dtype_name, is_inexact, unwrapped
from torchparity.targets.onnx_graph import Port

_OMITTED = {"token_type_ids": 0, "attention_mask": 1}
"""What transformers takes these for when a call omits them. A file has no optional inputs."""


@dataclass(frozen=True, eq=False)
class _Argument:
    name: str
    """As in an observation: `input.0`."""
    label: str
    """As in the signature: `x`, `batch.ids`."""
    value: torch.Tensor
    is_tensor: bool


class Inputs:
    """The pairing for one kind of call: by name, and else by position, dtype and shape."""

    def __init__(
        self, ports: list[Port], module: nn.Module, example: Example, rename: Mapping[str, str]
    ) -> None:
        self._ports, self._parameters = ports, _parameters(module)
        arguments = self._arguments(example)
        pairs = _by_name(ports, arguments, rename)
        rest = [port for port in ports if port not in pairs]
        free = [argument for argument in arguments if argument not in pairs.values()]
        given = {argument.label for argument in arguments}
        optional = (_OMITTED.keys() & self._parameters.keys()) - given if pairs else set()
        self._omitted = [port for port in rest if port.name in optional]
        guessed = _by_form([port for port in rest if port not in self._omitted], free)
        self._names = {port: argument.name for port, argument in (pairs | guessed).items()}

        self.notes = [
            f"the call omits {port.name}, so the file was given {_OMITTED[port.name]} throughout"
            for port in self._omitted
        ]
        if len(guessed) > 1:
            listed = ", ".join(f"{a.label} to {port.name!r}" for port, a in guessed.items())
            self.notes.append(f"inputs were paired by position and shape: {listed}")
        if unused := [a.label for a in free if a.is_tensor and a not in guessed.values()]:
            self.notes.append(f"the file has no input for {', '.join(unused)}")

    def feed(self, example: Example) -> dict[str, torch.Tensor]:
        values = {argument.name: argument.value for argument in self._arguments(example)}
        given = {port: values[name] for port, name in self._names.items()}
        for port in self._omitted:
            given[port] = torch.full_like(next(iter(given.values())), _OMITTED[port.name])
        return {port.name: _fitted(port, given[port]) for port in self._ports}

    def _arguments(self, example: Example) -> list[_Argument]:
        """In the order of the signature, as the exporters list them."""
        names = list(self._parameters)
        positional = [n for n, p in self._parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]
        star = next((n for n, p in self._parameters.items() if p.kind == p.VAR_POSITIONAL), "args")
        labels = itertools.chain(positional, (f"{star}.{i}" for i in itertools.count()))
        parts = [(str(index), next(labels), arg) for index, arg in enumerate(example.args)]
        keywords = sorted(
            example.kwargs, key=lambda k: names.index(k) if k in names else len(names)
        )
        parts += [(key, key, example.kwargs[key]) for key in keywords]
        tensors = example.tensors()
        return [
            _Argument(
                name, label + name.removeprefix(f"input.{key}"), _real(value), name in tensors
            )
            for key, label, part in parts
            for name, value in nest.values(part, f"input.{key}").items()
        ]


def plain(name: str) -> str:
    """One spelling for `past.0.key`, `past_0_key` and `Past[0].key`."""
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def numbered(names: list[str], stem: str, count: int) -> dict[str, int]:
    """The positions among `count` that names such as `output_1` give, from 0 or from 1."""
    found = {n: int(m[1]) for n in names if (m := re.fullmatch(rf"(?:{stem})_?(\d+)", n.lower()))}
    numbers = set(found.values())
    first = 0 if 0 in numbers else 1 if count in numbers else None
    if first is None or max(numbers) - first >= count or len(numbers) < len(found):
        return {}
    return {name: number - first for name, number in found.items()}


def _by_name(
    ports: list[Port], arguments: list[_Argument], rename: Mapping[str, str]
) -> dict[Port, _Argument]:
    tensors = [argument for argument in arguments if argument.is_tensor]
    positions = numbered([port.name for port in ports], "inputs?|args?", len(tensors))
    stems = {port: plain(re.sub(r"\.\d+$", "", port.name)) for port in ports}
    repeated = Counter(stems.values())

    def at(position: str | int | None, argument: _Argument) -> bool:
        return position is not None and argument in tensors[int(position) :][:1]

    def traced_position(port: Port) -> str | None:
        """TorchScript numbers the inputs that it has no name for."""
        found = re.fullmatch(r"(?:\w+::\w+_)?(\d+)", port.name)
        return found[1] if found and len(tensors) == len(arguments) else None

    rules: list[Callable[[Port, _Argument], bool]] = [
        lambda port, a: port.name in (rename.get(a.name), rename.get(a.label)),
        lambda port, a: at(traced_position(port), a),
        # TorchScript borrows the names of inner variables, so `x.1` beside `x` says nothing.
        lambda port, a: (
            plain(port.name) == plain(a.label) and (repeated[stems[port]] == 1 or "." in a.label)
        ),
        lambda port, a: stems[port] == plain(a.label) and repeated[stems[port]] == 1,
        lambda port, a: plain(port.name) in (f"kwargs_{plain(a.label)}", _key(a.label)),
        lambda port, a: at(positions.get(port.name), a),
    ]
    pairs: dict[Port, _Argument] = {}
    for rule in rules:
        for port in (port for port in ports if port not in pairs):
            found = [a for a in arguments if a not in pairs.values() and rule(port, a)]
            if len(found) == 1:
                pairs[port] = found[0]
    return pairs


def _by_form(ports: list[Port], free: list[_Argument]) -> dict[Port, _Argument]:
    """Values are never tried both ways round, which would hide a file that swaps two."""
    tensors = [argument for argument in free if argument.is_tensor]
    free = tensors if len(tensors) >= len(ports) else free  # numbers are usually built in
    in_order = dict(zip(ports, free, strict=True)) if len(ports) == len(free) else None
    for fits in (_fits, _alike):
        if in_order is not None and all(fits(port, a) for port, a in in_order.items()):
            return in_order
        ways = list(itertools.islice(_assignments(ports, free, fits), 2))
        if len(ways) == 1:
            return ways[0]
        if ways:
            port = next(port for port in ports if ways[0][port] is not ways[1][port])
            first, second = (way[port] for way in ways)
            raise UsageError(
                f"the file's input {port.name!r} is ambiguous: it could be {first.label} or "
                f"{second.label}; say which, as in --rename {first.name}={port.name}"
            )
    if in_order is not None:
        return in_order
    wanted = ", ".join(f"{p.name!r} ({dtype_name(p.dtype)} {_sizes(p)})" for p in ports)
    left = ", ".join(argument.label for argument in free)
    raise UsageError(
        f"the file needs {wanted}, and the call has {f'only {left}' if left else 'nothing'} left "
        "to give; pass the model every input that the file has, with --shape or --inputs"
    )


def _assignments(
    ports: list[Port], free: list[_Argument], fits: Callable[[Port, _Argument], bool]
) -> Iterator[dict[Port, _Argument]]:
    options = {port: [argument for argument in free if fits(port, argument)] for port in ports}
    # Without this, many inputs of one form and too few arguments would take factorial time.
    if any(
        sum(set(o) <= set(one) for o in options.values()) > len(one) for one in options.values()
    ):
        return
    if not ports:
        yield {}
        return
    for argument in options[ports[0]]:
        for rest in _assignments(ports[1:], [a for a in free if a is not argument], fits):
            yield {ports[0]: argument, **rest}


def _alike(port: Port, argument: _Argument) -> bool:
    same_rank = port.shape is None or len(port.shape) == argument.value.dim()
    return same_rank and port.dtype.is_floating_point == is_inexact(argument.value)


def _fits(port: Port, argument: _Argument) -> bool:
    same_kind = (port.dtype == torch.bool) == (argument.value.dtype == torch.bool)
    return same_kind and _alike(port, argument) and port.takes(argument.value.shape)


def _fitted(port: Port, value: torch.Tensor) -> torch.Tensor:
    if not port.takes(value.shape):
        raise Refused(
            f"the file's input {port.name!r} was built for the shape {_sizes(port)}, "
            f"not {list(value.shape)}"
        )
    cast = value.to(port.dtype)
    if not port.dtype.is_floating_point and not cast.to(value.dtype).equal(value):
        raise Refused(
            f"the file's input {port.name!r} is {dtype_name(port.dtype)}, which cannot hold "
            "the argument's values"
        )
    return cast


def _parameters(module: nn.Module) -> Mapping[str, inspect.Parameter]:
    model: Any = unwrapped(module)
    try:
        function = model.function if isinstance(model, Function) else model.forward
        return inspect.signature(function).parameters
    except (TypeError, ValueError):  # a builtin, or TorchScript
        return {}


def _key(label: str) -> str | None:
    """`ids` for `batch.ids`."""
    key = label.rpartition(".")[2]
    return None if key.isdigit() else plain(key)


def _real(value: torch.Tensor) -> torch.Tensor:
    value = on_cpu(value)
    return torch.view_as_real(value) if value.is_complex() else value


def _sizes(port: Port) -> str:
    return f"[{', '.join('any' if size is None else str(size) for size in port.shape or ())}]"
