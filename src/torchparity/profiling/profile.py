"""`profile`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import islice
from typing import Any

import torch

from torchparity.core import world
from torchparity.core.errors import UsageError
from torchparity.core.trial import dtype_name
from torchparity.load.examples import parse_shape
from torchparity.meta import MetaTensorMode
from torchparity.meta.tensor import normal_device
from torchparity.profiling import step, subject, summary
from torchparity.profiling.result import Profile


def profile(
    model: Any,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    inputs: Any = (),
    shape: str | Sequence[str] = (),
    init: Mapping[str, Any] | Sequence[Any] | None = None,
    train: bool | None = None,
    eval: bool = False,
    no_grad: bool = False,
    depth: int | None = None,
    optimizer: str | Callable[..., torch.optim.Optimizer] | None = None,
    loss: Callable[[Any], torch.Tensor] | None = None,
    dtype: str | torch.dtype | None = None,
    autocast: str | torch.dtype | None = None,
    device: str | torch.device | None = None,
) -> Profile:
    """The shapes, FLOPs and memory of each module, from a run on a copy that holds no data.

    It runs forward and backward, and then a step of `optimizer`: a name in `torch.optim`, or a
    function of the parameters. `eval` and `no_grad` ask for inference instead. `loss` maps the
    output to a scalar; by default that is the output's `loss`, or its sum.

    >>> model = torch.nn.Sequential(torch.nn.Linear(100, 50), torch.nn.ReLU())
    >>> found = profile(model, torch.empty(8, 100))
    >>> found["0"].forward_flops, found["1"].output_shapes, found.saved_bytes
    (80000, [(8, 50)], 4800)
    """
    if train and eval:
        raise UsageError("choose train or eval, not both")
    if depth is not None and depth < 0:
        raise UsageError(f"the depth must be 0 or more, not {depth}")
    grad = not (no_grad or eval or train is False) and bool(train or torch.is_grad_enabled())
    if optimizer and not grad:
        raise UsageError("an optimiser needs gradients: leave out eval and no-grad")
    place, low = _device(device), _dtype(autocast)
    if low not in (None, torch.float16, torch.bfloat16):
        raise UsageError(f"autocast takes fp16 or bf16, not {autocast}")
    name = model if isinstance(model, str) else getattr(model, "__name__", type(model).__name__)

    with world.preserved(), world.without_collections():
        loaded = subject.load(model, args, kwargs, inputs, shape, init)
        module, example = subject.copies(*loaded, place, _dtype(dtype))
        if train is not None or eval:
            module.train(bool(train))
        tensors = [*islice(module.parameters(), 1), *example.tensors().values()]
        place = place or (tensors[0].device if tensors else torch.device("cpu"))
        make_optimizer = _optimizer(optimizer, place)
        with MetaTensorMode(), torch.set_grad_enabled(grad):
            casting = torch.autocast(_autocast_kind(place), low) if low else nullcontext()
            record = step.run(module, example, casting, loss, make_optimizer)
        moments = summary.timeline(record)
        modules, by_op = summary.modules(record, depth), summary.flops_by_op(record)

    words = ["forward and backward" if record.had_backward else "inference"]
    if record.optimizer_name:
        words = [f"training step with {record.optimizer_name}"]
    words.append("train mode" if module.training else "eval mode")
    words += sorted(
        {dtype_name(t.dtype) for t in record.parameters or tensors if t.is_floating_point()}
    )
    words += [f"autocast to {dtype_name(low)}"] if low else []
    return Profile(
        name,
        ", ".join([*words, f"on {place}"]),
        modules,
        max(moments, key=lambda moment: moment.memory.total),
        moments,
        *by_op,
    )


def _device(given: str | torch.device | None) -> torch.device | None:
    try:
        return None if given is None else normal_device(given)
    except RuntimeError:
        raise UsageError(f"unknown device {given!r}: try cpu, cuda or cuda:1") from None


def _dtype(given: str | torch.dtype | None) -> torch.dtype | None:
    try:
        dtype = parse_shape(f"1:{given}")[2] if isinstance(given, str) else given
    except UsageError:
        dtype = torch.bool
    if dtype is not None and not dtype.is_floating_point:
        raise UsageError(f"{given!r} is not a floating dtype: try fp32, fp16 or bf16")
    return dtype


def _autocast_kind(device: torch.device) -> str:
    """CUDA's rules are imitated. Any other device gets the CPU's."""
    return "cuda" if device.type == "cuda" else "cpu"


def _optimizer(given: Any, device: torch.device) -> Any:
    if not isinstance(given, str):
        return given
    kinds = {name.lower(): getattr(torch.optim, name) for name in _OPTIMIZERS.split()}
    kinds["momentum"] = partial(torch.optim.SGD, momentum=0.9)
    if given.lower() not in kinds:
        raise UsageError(f"unknown optimiser {given!r}: choose from {', '.join(sorted(kinds))}")
    # On an accelerator torch updates all the parameters at once, which takes more memory.
    return partial(kinds[given.lower()], foreach=device.type != "cpu")


_OPTIMIZERS = "SGD Adam AdamW Adamax Adagrad Adadelta NAdam RAdam RMSprop Rprop ASGD"
