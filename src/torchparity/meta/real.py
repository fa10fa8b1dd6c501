"""Keeping real tensors, and their `.grad`s, as they were."""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch
from torch import nn

from torchparity._torch import meta_tensors
from torchparity._torch.dispatch import unobserved
from torchparity._torch.meta_modes import BATCH_NORM_FORWARD, MODULE_CALL
from torchparity._torch.meta_tensors import storage_id
from torchparity.core import nest
from torchparity.meta.tensor import MetaTensor

GRADIENT_OPS = frozenset(["detach", "clone", "new_empty_strided", "add", "add_"])
"""Autograd stores a gradient with one of these."""


def is_real(tensor: torch.Tensor) -> bool:
    """Whether its memory is a real tensor's, as is that of a view taken inside the mode."""
    return not isinstance(tensor, MetaTensor) or (tensor._known is not None and tensor._known.real)


def real_leaf() -> torch.Tensor | None:
    """The real tensor, if any, whose `.grad` autograd is about to write."""
    leaf = meta_tensors.accumulating_into()
    return None if isinstance(leaf, MetaTensor) else leaf


class PutBack:
    """Restores a leaf's `.grad` when the backward pass ends, or is abandoned."""

    def __init__(self, leaf: torch.Tensor) -> None:
        self._leaf, self._grad = leaf, leaf.grad
        meta_tensors.after_backward(self.__del__)

    def __del__(self) -> None:
        if isinstance(self._leaf.grad, MetaTensor) and not isinstance(self._grad, MetaTensor):
            self._leaf.grad = self._grad


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def is_state(tensor: torch.Tensor) -> bool:
    """Whether this is a buffer or a parameter of a module that is running."""
    wanted = storage_id(tensor)
    for frame in _frames():
        if frame.f_code.co_varnames[:1] == ("self",):
            module = frame.f_locals.get("self")
            if isinstance(module, nn.Module):
                state = (*module.buffers(), *module.parameters())
                if any(t.layout == torch.strided and storage_id(t) == wanted for t in state):
                    return True
    return False


def is_temporary(tensor: torch.Tensor) -> bool:
    """Whether a module is running that made this tensor, as far as its callers' variables show."""
    frames = list(_frames())
    calls = [index for index, frame in enumerate(frames) if frame.f_code is MODULE_CALL]
    if not calls or isinstance(tensor, nn.Parameter) or not meta_tensors.is_only_view(tensor):
        return False
    call = frames[calls[-1]].f_locals
    held = [call["args"], call["kwargs"], *map(vars, call["self"].modules())]
    if any(other is tensor for other in nest.tensors(held).values()):
        return False
    scopes = [frame.f_globals for frame in frames[: calls[-1] + 3]]
    scopes += [frame.f_locals for frame in frames[calls[-1] :]]
    values = [value for scope in scopes for value in scope.values()]
    values += [part for value in values if type(value) in (list, tuple) for part in value]
    values += [part for value in values if type(value) is dict for part in value.values()]
    return all(value is not tensor for value in values)


def uncount_batch(running_mean: torch.Tensor) -> None:
    """Batch norm counts the batch before its op, with only real tensors, so we did not see it."""
    frame = next((f for f in _frames() if f.f_code is BATCH_NORM_FORWARD), None)
    module: Any = frame and frame.f_locals["self"]
    if module and module.running_mean is running_mean and module.num_batches_tracked is not None:
        with unobserved():
            module.num_batches_tracked.sub_(1)


class Undo:
    """The real storages that were written inside a mode, to be restored when it ends."""

    def __init__(self) -> None:
        self._before: list[tuple[torch.Tensor, torch.Tensor]] = []
        self.stale: dict[int, torch.Tensor] = {}
        """Those whose write was dropped, so that their values must not be read."""

    def note(self, tensor: torch.Tensor) -> None:
        with unobserved(), torch.no_grad():
            self._before.append((tensor.detach(), tensor.clone()))

    def restore(self) -> None:
        with unobserved(), torch.inference_mode():
            for tensor, before in reversed(self._before):
                tensor.copy_(before)
        self._before.clear()
        self.stale.clear()
