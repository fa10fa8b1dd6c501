"""Making one call of a trial, and naming everything that it produced."""

import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from torchparity._torch.autograd import leaves_behind
from torchparity._torch.dispatch import unobserved
from torchparity.core import copying, nest, world
from torchparity.core.trial import Example, Trial

Observation = dict[str, torch.Tensor]
"""Values by name: `output.logits`, `grad.fc.weight`, `grad.input.0`, `buffer.bn.running_mean`,
`input.0` (after the call), and `param.weight` for a parameter that `forward` changes."""

Peek = Callable[[Example], dict[str, list[torch.Tensor]]]
"""The values that the target computes for an example, by the path of the submodule."""

FACETS = ("outputs", "gradients", "state")


def facet_of(name: str) -> str:
    return {"output": "outputs", "grad": "gradients"}.get(name.partition(".")[0], "state")


@dataclass(frozen=True)
class Runner:
    """A model that is ready to be called."""

    call: Callable[..., Any]
    module: nn.Module
    """Where the parameters and buffers are that `call` uses."""
    place: copying.Convert | None = None
    """Brings an argument to the runner's device and precision."""
    around: Callable[[], AbstractContextManager[Any]] = nullcontext
    """Entered for each call and its backward pass."""
    notes: list[str] = field(default_factory=list)
    """What the user should know about how it ran."""
    absent: dict[str, str] = field(default_factory=dict)
    """The names of the values that it does not produce, each with the reason."""
    strip: copying.Convert | None = None
    """Takes the data out of an argument, for a way that has none."""
    switch: Callable[[bool], object] | None = None
    """Sets the training mode, if `module.train` does not."""
    peek: Peek | None = None
    """Optional, to shorten a search. It is called at most once, after the last call."""


class BackwardFailed(Exception):
    """The forward pass ran and the backward pass raised this error's cause."""


def observe(
    runner: Runner,
    trial: Trial,
    index: int,
    written: Collection[str] = (),
    before_backward: Callable[[list[torch.Tensor]], object] = lambda outputs: None,
) -> Observation:
    """Make call `index` of the trial. `written` names the parameters to read afterwards."""
    example, inputs = adopted(trial.examples[index].copied(runner.place))
    if example.train is not None:
        (runner.switch or runner.module.train)(example.train)
    world.reseed(trial.seed + index)
    # Inside a caller's autocast, weights that were cast under `no_grad` would be used again.
    torch.clear_autocast_cache()
    with runner.around(), torch.set_grad_enabled(example.grad):
        outputs = nest.values(enter_model(runner.call, example), "output")
        outputs = {name: _padded(tensor) for name, tensor in outputs.items()}
        seen = {name: _snapshot(tensor) for name, tensor in outputs.items()}
        parameters = dict(runner.module.named_parameters())
        if example.grad:
            before_backward(list(outputs.values()))
            leaves = {name: p for name, p in parameters.items() if p.requires_grad} | inputs
            with unobserved():  # or a variant of eager would widen or redraw them
                roots = (pair for pair in outputs.items() if pair[1].requires_grad)
                upstream = {name: _upstream(name, output, trial.seed) for name, output in roots}
            for name, found in gradients_of(runner.module, outputs, upstream, leaves).items():
                seen[f"grad.{name}"] = _zeros(leaves[name]) if found is None else on_cpu(found)

    buffers = runner.module.named_buffers(remove_duplicate=False)
    seen |= {f"buffer.{name}": _snapshot(buffer) for name, buffer in buffers}
    seen |= {f"param.{name}": _snapshot(p) for name, p in parameters.items() if name in written}
    return seen | {name: _snapshot(tensor) for name, tensor in example.tensors().items()}


def enter_model(call: Callable[..., Any], example: Example) -> Any:
    """The one frame between us and the model: source attribution looks no further out."""
    try:
        return call(*example.args, **example.kwargs)
    except SystemExit as leaving:
        error = RuntimeError(f"the model raised SystemExit({leaving.code!r})")
        raise error.with_traceback(leaving.__traceback__) from None


def adopted(example: Example) -> tuple[Example, Observation]:
    """The example as the model should get it, and the arguments that collect its gradients."""
    inputs = {name: t for name, t in _distinct(example.tensors()).items() if t.requires_grad}
    if not example.grad:
        return example.swapped(lambda _, tensor: tensor.requires_grad_(False)), {}
    with torch.enable_grad():
        stand_ins = {id(t): _Adopt.apply(t) for t in inputs.values()}
    return example.swapped(lambda _, t: stand_ins.get(id(t), t)), inputs


class _Adopt(torch.autograd.Function):
    """The same memory as a non-leaf, which a model may write in place."""

    @staticmethod
    def forward(ctx: Any, leaf: torch.Tensor) -> torch.Tensor:
        return leaf.detach()

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> torch.Tensor:
        return gradients[0]


def gradients_of(
    module: nn.Module, outputs: Observation, upstream: Observation, leaves: Observation
) -> dict[str, torch.Tensor | None]:
    """A backward pass from the outputs that `upstream` names."""
    roots = [outputs[name] for name in upstream]
    with _empty_grads([*leaves.values(), *leaves_behind(roots)]):
        try:
            # Not `autograd.grad`, which reentrant checkpointing refuses.
            torch.autograd.backward(roots, list(upstream.values()))
        except Exception as error:
            raise BackwardFailed from error
        _cut_history(module)
        return {name: leaf.grad for name, leaf in leaves.items()}


@contextmanager
def _empty_grads(leaves: list[torch.Tensor]) -> Iterator[None]:
    """A model can reach tensors that were not copied with it. They keep their `.grad`."""
    before = [leaf.grad for leaf in leaves]
    for leaf in leaves:
        leaf.grad = None
    try:
        yield
    finally:
        for leaf, gradient in zip(leaves, before, strict=True):
            leaf.grad = gradient


def _cut_history(root: nn.Module) -> None:
    """State that a model keeps must not lead the next backward pass into this one's graph."""
    for module in root.modules():
        for name, value in [*vars(module).items(), *module.named_buffers(recurse=False)]:
            if isinstance(value, torch.Tensor) and value.grad_fn is not None:
                setattr(module, name, value.detach())


def _upstream(name: str, output: torch.Tensor, seed: int) -> torch.Tensor:
    """Random, since a constant gives zero gradients through softmax and the norms."""
    generator = torch.Generator().manual_seed(zlib.crc32(f"{seed} {name}".encode()))
    shape = (*output.shape, 2) if output.is_complex() else output.shape
    draws = torch.randn(shape, generator=generator, dtype=torch.float32)
    if draws.numel() == 1:
        draws = draws.sign() + draws / 4  # a loss must not be scaled to nothing
    draws = draws.bfloat16().float()  # the same numbers in every precision
    if output.is_complex():
        draws = torch.view_as_complex(draws)
    return draws.to(output.dtype).to(output.device)


def _zeros(like: torch.Tensor) -> torch.Tensor:
    return torch.zeros((), dtype=like.dtype).expand(_padded(like.detach()).shape)


def _padded(tensor: torch.Tensor) -> torch.Tensor:
    return torch.nested.to_padded_tensor(tensor, 0.0) if tensor.is_nested else tensor


def _distinct(tensors: Observation) -> Observation:
    names = {id(tensor): name for name, tensor in reversed(tensors.items())}
    return {name: tensor for name, tensor in tensors.items() if names[id(tensor)] == name}


def on_cpu(tensor: torch.Tensor) -> torch.Tensor:
    """The same numbers as a dense CPU tensor."""
    tensor = _padded(tensor.detach().cpu())
    if tensor.dtype == torch.complex32:  # which hardly any op takes
        return tensor.to(torch.complex64)
    if tensor.is_quantized:
        return tensor.dequantize()
    return tensor.to_dense().resolve_conj().resolve_neg()


def _snapshot(tensor: torch.Tensor) -> torch.Tensor:
    return on_cpu(tensor).clone(memory_format=torch.contiguous_format)
