"""Shorthands for the tests of the tracer."""

import torch

from torchparity.core import copying, nest
from torchparity.core.trial import Function
from torchparity.trace import symbolic_trace
from torchparity.trace.signature import by_name


def traced(model, *args, **options):
    module = model if isinstance(model, torch.nn.Module) else Function(model)
    return symbolic_trace(model, meta_args=by_name(module, args, {}), **options)


def run(model, args, kwargs, fixed, calls):
    """All that some calls of a copy produce: outputs, gradients, state and changed arguments."""
    model, seen = copying.clone(model), {}
    module = model if isinstance(model, torch.nn.Module) else torch.nn.Module()
    for call in range(calls):
        torch.manual_seed(call)
        given = copying.clone((args, kwargs))
        outputs = nest.values(model(*given[0], **given[1], **fixed or {}), f"output{call}")
        seen |= {name: output.detach().clone() for name, output in outputs.items()}
        roots = [output for output in outputs.values() if output.requires_grad]
        torch.autograd.backward(roots, [torch.randn(r.shape).to(r.dtype) for r in roots])
        inputs = nest.tensors(given, f"input{call}")
        seen |= inputs | {f"grad.{name}": tensor.grad for name, tensor in inputs.items()}
    seen |= {f"grad.{name}": parameter.grad for name, parameter in module.named_parameters()}
    return seen | module.state_dict()


def assert_same_run(gm, model, /, *args, fixed=None, calls=2, **kwargs):
    actual, expected = run(gm, args, kwargs, None, calls), run(model, args, kwargs, fixed, calls)
    assert any(name.startswith("output") for name in expected)
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-5)  # a split bias sums apart


def faithful(model, *args, **options):
    """The graph module, once it has been seen to match."""
    gm = traced(model, *args, **options)
    assert_same_run(gm, model, *args)
    return gm
