"""Tensors without data: torch's FakeTensor, and our MetaTensor."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import nn

from torchparity._torch import fake
from torchparity.core import copying
from torchparity.core.observe import Runner
from torchparity.core.target import Way
from torchparity.core.trial import Example
from torchparity.meta import MetaTensor, MetaTensorMode, data_free


class _DataFree(Way):
    data_free = True
    op_by_op = True
    switches = True


class Fake(_DataFree):
    @contextmanager
    def capture(self, module: nn.Module, examples: Sequence[Example]) -> Iterator[Runner]:
        mode = fake.fake_mode()
        module = _Stripper(mode.from_tensor).copy(module)
        yield Runner(module, module, around=lambda: mode, strip=mode.from_tensor)

    def recipe(self, dynamic: str, spell: Callable[[object], str]) -> list[str]:
        return [fake.NEW_MODE]


class Meta(_DataFree):
    @contextmanager
    def capture(self, module: nn.Module, examples: Sequence[Example]) -> Iterator[Runner]:
        module = data_free(module)
        yield Runner(module, module, around=MetaTensorMode, strip=MetaTensor)

    def recipe(self, dynamic: str, spell: Callable[[object], str]) -> list[str]:
        return ["from torchparity import MetaTensorMode", "MetaTensorMode()"]


class _Stripper(copying.Copier):
    def __init__(self, strip: copying.Convert) -> None:
        super().__init__()
        self._strip = strip

    def _data(self, tensor: torch.Tensor) -> torch.Tensor:
        return self._strip(tensor).detach()
