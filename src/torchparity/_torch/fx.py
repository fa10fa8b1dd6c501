"""The parts of `torch.fx` and of torch's Python that the tracer has to reach into."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any

import torch
import torch.utils.checkpoint
from torch import fx, nn
from torch.autograd.function import FunctionCtx, FunctionMeta, _SingleLevelFunction
from torch.fx.graph import CodeGen, PythonCode

OPERATORS = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)
SET_QUANTIZED_ENGINE = torch._C, "_set_qengine"
"""What assigning `torch.backends.quantized.engine` calls."""
ASSERT = torch._assert
SET_GRAD_ENABLED = torch._C._set_grad_enabled
"""What a function mode sees of `torch.set_grad_enabled`."""
CHECKPOINT_STEPS = next(
    name
    for name in (
        "_checkpoint_without_reentrant_generator_impl",  # since torch 2.14
        "_checkpoint_without_reentrant_generator",
    )
    if hasattr(torch.utils.checkpoint, name)
)
"""The generator that a non-reentrant `checkpoint` advances before and after its function."""
_CHECKPOINT_SIGNATURE = inspect.signature(getattr(torch.utils.checkpoint, CHECKPOINT_STEPS))
GRAPH_FIELDS = frozenset({"_graph", "_code", "_lineno_map", "_prologue_start"})
"""What a `GraphModule` derives from its graph."""


class Source(CodeGen):
    """A code generator whose subclasses implement `write`."""

    def write(self, nodes: list[fx.Node], verbose: bool) -> tuple[str, dict[str, Any]]:
        """The source of `forward`, and its globals."""
        raise NotImplementedError

    def _gen_python_code(self, nodes: Any, *_: Any, **options: Any) -> PythonCode:
        return PythonCode(*self.write(list(nodes), options.get("verbose", False)), {})


def code_generator(graph: fx.Graph) -> CodeGen:
    return graph._codegen


def checkpoint_options(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The keywords of `checkpoint`, less defaults, that led to this call of `CHECKPOINT_STEPS`."""
    given = _CHECKPOINT_SIGNATURE.bind(*args, **kwargs).arguments
    defaults = {name: p.default for name, p in _CHECKPOINT_SIGNATURE.parameters.items()}
    return {k: v for k, v in given.items() if defaults[k] not in (inspect.Parameter.empty, v)}


def autocast_arguments(region: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Arguments for `torch.autocast` that make an equal region."""
    options = {} if region._cache_enabled else {"cache_enabled": False}
    if region._enabled:
        return (region.device, region.fast_dtype), options
    return (region.device,), {"enabled": False}


def intercept_calls(module: nn.Module, handler: Callable[..., Any]) -> None:
    """Make `module(*args, **kwargs)` call `handler(module, run, args, kwargs)` from now on.

    `run` runs the hooks and `forward`, uncompiled even after `module.compile()`.
    """

    def intercepted(run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return handler(module, run, args, kwargs)

    vars(module)["_compiled_call_impl"] = partial(intercepted, module._call_impl)


def function_steps(handler: Callable[..., Any]) -> list[tuple[type, str, property]]:
    """Attributes to set, after which `Function.apply` calls
    `handler(cls, name, step, args, kwargs)` in place of `step(*args, **kwargs)`.

    Since torch 2.14 `apply` is C code, which a model may have bound long ago. But it looks up
    `forward` and `setup_context` on the class, where a property of the metaclass comes first.
    """

    def lookup(name: str, cls: Any) -> Any:
        member = next(vars(kind)[name] for kind in cls.__mro__ if name in vars(kind))
        step = member.__get__(None, cls)
        if step is vars(_SingleLevelFunction)[name].__func__:
            return step

        @wraps(step)
        def diverted(*args: Any, **kwargs: Any) -> Any:
            if torch._C._is_fwd_grad_enabled():  # so it is not `apply` that calls
                return step(*args, **kwargs)
            if args and isinstance(args[0], FunctionCtx):
                return handler(cls, name, partial(step, args[0]), args[1:], kwargs)
            return handler(cls, name, step, args, kwargs)

        return diverted

    return [(FunctionMeta, n, property(partial(lookup, n))) for n in ("forward", "setup_context")]


def has_forward_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def has_backward_hooks(module: nn.Module) -> bool:
    return bool(module._backward_hooks or module._backward_pre_hooks)


def is_transformed(tensor: torch.Tensor) -> bool:
    """Whether it belongs to a running `torch.vmap` or `torch.func.grad`."""
    return torch._C._functorch.is_functorch_wrapped_tensor(tensor)


@contextmanager
def no_modes() -> Iterator[None]:
    """Ops in this block run on real data, and no mode sees them."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield
