"""Values as bytes, to and from the runner.

A value is a tag and its content. Integers are 8 bytes, and text, lists and dicts begin with their
length. A tensor is its dtype, device, sizes, strides and memory. One that occurs again in the same
message is sent as its number, so that aliases stay aliases.
"""

import struct
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
import torch
from torch.nn.utils.rnn import PackedSequence

from torchparity.core.errors import Uncheckable
from torchparity.cpp.tokens import UNKNOWN

_DTYPES = {  # the numbers of c10::ScalarType, which files on disk rely on too
    **dict(enumerate([torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64])),
    **dict(enumerate([torch.float16, torch.float32, torch.float64], 5)),
    **dict(enumerate([torch.complex32, torch.complex64, torch.complex128, torch.bool], 8)),
    15: torch.bfloat16,
}
_NUMBERS = {dtype: number for number, dtype in _DTYPES.items()}


def encoded(value: Any) -> list[bytes | memoryview]:
    parts: list[bytes | memoryview] = []
    _encode(value, parts, {})
    return parts


def _integers(*numbers: int) -> bytes:
    return struct.pack(f"={len(numbers)}q", *numbers)


def _text(text: str) -> bytes:
    data = text.encode(errors="surrogateescape")
    return _integers(len(data)) + data


def _encode(value: Any, parts: list[bytes | memoryview], sent: dict[int, int]) -> None:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, torch.Tensor):
        if id(value) in sent:
            parts.append(b"r" + _integers(sent[id(value)]))
        else:
            sent[id(value)] = len(sent)
            parts += _tensor(value)
    elif value is None:
        parts.append(b"n")
    elif isinstance(value, int) and -(2**63) <= value < 2**63:
        parts.append((b"b" if isinstance(value, bool) else b"i") + _integers(value))
    elif isinstance(value, float):
        parts.append(b"f" + struct.pack("=d", value))
    elif isinstance(value, str):
        parts.append(b"s" + _text(value))
    elif isinstance(value, list | tuple) and not isinstance(value, PackedSequence):
        parts.append(b"l" + _integers(len(value)))
        for item in value:
            _encode(item, parts, sent)
    elif isinstance(value, Mapping):
        parts.append(b"d" + _integers(len(value)))
        for key, item in value.items():
            parts.append(_text(str(key)))
            _encode(item, parts, sent)
    else:
        raise Uncheckable(f"this {type(value).__name__} cannot be passed to C++")


def _tensor(tensor: torch.Tensor) -> list[bytes | memoryview]:
    if tensor.dtype not in _NUMBERS or tensor.layout != torch.strided or tensor.is_nested:
        raise Uncheckable(f"a {tensor.layout} tensor of {tensor.dtype} cannot be passed to C++")
    tensor = tensor.detach().resolve_conj().resolve_neg()
    sizes, strides = tensor.shape, tensor.stride()
    span = tensor.numel() and 1 + sum((n - 1) * s for n, s in zip(sizes, strides, strict=True))
    head = b"t" + _integers(_NUMBERS[tensor.dtype]) + _text(str(tensor.device))
    memory = tensor.as_strided((span,), (1,)).cpu().view(torch.uint8).numpy()
    return [head + _integers(len(sizes), *sizes, *strides, span), memory.data]


class Reader:
    """Of one message. Raises `EOFError` if the stream ends inside it."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._tensors: list[torch.Tensor] = []

    def value(self) -> Any:
        match self._bytes(1):
            case b"n":
                return None
            case b"o":
                return UNKNOWN
            case b"b":
                return bool(self._integer())
            case b"i":
                return self._integer()
            case b"f":
                return struct.unpack("=d", self._bytes(8))[0]
            case b"s":
                return self._text()
            case b"l":
                return [self.value() for _ in range(self._integer())]
            case b"d":
                return {self._text(): self.value() for _ in range(self._integer())}
            case b"r":
                return self._tensors[self._integer()]
            case b"t":
                self._tensors.append(self._tensor())
                return self._tensors[-1]
        raise EOFError

    def _bytes(self, count: int) -> bytes:
        data = self._stream.read(count)
        if len(data) < count:
            raise EOFError
        return data

    def _integer(self) -> int:
        return struct.unpack("=q", self._bytes(8))[0]

    def _text(self) -> str:
        return self._bytes(self._integer()).decode(errors="replace")

    def _tensor(self) -> torch.Tensor:
        number, device, rank = self._integer(), self._text(), self._integer()
        if number not in _DTYPES:
            raise Uncheckable(f"C++ gave a tensor of an unknown dtype, number {number}")
        *layout, span = struct.unpack(f"={2 * rank + 1}q", self._bytes(16 * rank + 8))
        flat = torch.empty(span, dtype=_DTYPES[number], device="cpu")
        memory = flat.view(torch.uint8).numpy()
        if self._stream.readinto(memory) < len(memory):  # type: ignore[attr-defined]
            raise EOFError
        return flat.as_strided(layout[:rank], layout[rank:]).detach().to(device)
