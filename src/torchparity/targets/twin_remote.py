"""A module in the C++ runner, as a function that autograd can differentiate."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from torchparity.core import copying, nest
from torchparity.cpp import arguments
from torchparity.cpp.declarations import Signature
from torchparity.cpp.session import Session
from torchparity.targets.twin_names import Share, tensors_of
from torchparity.targets.twin_watch import Watch


@dataclass
class Remote:
    """`module` is a private copy of the model: it takes the twin's gradients and state."""

    session: Session
    module: nn.Module
    share: Share
    device: torch.device
    overloads: Callable[[], Sequence[Signature]]
    watch: Watch | None
    neutral: bool
    """Whether dropout is left out."""
    is_stock: bool
    _returns_tensor: bool = field(default=False, init=False)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = arguments.for_forward(self.module.forward, self.overloads(), args, kwargs)
        names = [] if self.is_stock else self._output_names(args, kwargs)
        inputs = list({id(t): t for t in nest.tensors(given).values()}.values())
        differentiated = [t for t in inputs if t.requires_grad and torch.is_grad_enabled()]
        kind = self.device.type
        autocast = torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind)
        reply = self.session.ask(
            "forward",
            arguments=given,
            inputs=inputs,
            differentiated=differentiated,
            grad=torch.is_grad_enabled(),
            random=torch.get_rng_state(),
            autocast=torch.empty(0, dtype=autocast, device=self.device) if autocast else None,
            tf32=kind == "cuda" and torch.backends.cuda.matmul.fp32_precision == "tf32",
            trace=self.watch is not None,
            neutral=self.neutral,
        )
        if self.watch:
            self.watch.values, self.watch.masks = reply["values"], reply["masks"]
        self._write_back(inputs, reply)
        parameters = dict(self.module.named_parameters())
        twins = self.share.parameters(self.module)

        def backward(upstream: Sequence[torch.Tensor | None]) -> list[torch.Tensor | None]:
            found = self.session.ask("backward", upstream=upstream)
            return [*found["inputs"], *map(found["parameters"].get, twins.values())]

        leaves = [*differentiated, *(parameters[name] for name in twins)]
        tensors = _Bridge.apply(reply, backward, *leaves)
        bridged = dict(zip(map(id, reply["tensors"]), tensors, strict=True))
        return _labelled(nest.replace(reply["output"], lambda _, t: bridged[id(t)]), names)

    def _output_names(self, args: Any, kwargs: Any) -> list[str]:
        """Python may return a dict or a dataclass where C++ has only tuples."""
        if self._returns_tensor:
            return []
        module, args, kwargs = copying.clone((self.module, args, kwargs))
        with torch.random.fork_rng(devices=[]):
            output = module(*args, **kwargs)
        self._returns_tensor = isinstance(output, torch.Tensor)
        return list(nest.values(output, "output"))

    def _write_back(self, inputs: list[torch.Tensor], reply: Mapping[str, Any]) -> None:
        for tensor, written in zip(inputs, reply["written"], strict=True):
            if written is not None:
                tensor.data = written
        for name, tensor in tensors_of(self.module).items():
            if (changed := reply["changed"].get(self.share.names.get(name))) is not None:
                tensor.data = changed.clone()


class _Bridge(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, reply: Mapping[str, Any], backward: Any, *_: torch.Tensor) -> Any:
        ctx.remote_backward = backward
        ctx.set_materialize_grads(False)
        pairs = zip(reply["tensors"], reply["differentiable"], strict=True)
        ctx.mark_non_differentiable(*(tensor for tensor, flag in pairs if not flag))
        return tuple(reply["tensors"])

    @staticmethod
    def backward(ctx: Any, *upstream: torch.Tensor) -> Any:
        return None, None, *ctx.remote_backward(upstream)


def _labelled(output: Any, names: list[str]) -> Any:
    """The values under Python's names, in order, unless they have those names already."""
    values = nest.values(output, "output")
    if len(values) != len(names) or values.keys() == set(names):
        return output
    if names == ["output"]:
        return next(iter(values.values()))
    return {n.removeprefix("output."): v for n, v in zip(names, values.values(), strict=True)}
