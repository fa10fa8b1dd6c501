"""Each test fails when a private torch API stops doing what the tracer relies on."""

import torch
import torch.utils.checkpoint
from torch import fx, nn
from torch.overrides import TorchFunctionMode

from torchparity._torch import fx as private


class Seen(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.calls.append(func)
        return func(*args, **kwargs or {})


def test_a_code_generator_writes_the_whole_forward():
    class Constant(private.Source):
        def write(self, nodes, verbose):
            return "def forward(self):\n    return answer", {"answer": len(nodes)}

    graph, generator = fx.Graph(), Constant()
    graph.output(None)
    graph.set_codegen(generator)
    module = fx.GraphModule(nn.Module(), graph)
    assert module() == 1 and private.code_generator(graph) is generator
    assert vars(module).keys() >= private.GRAPH_FIELDS - {"_prologue_start"}


def test_checkpoint_advances_its_generator_around_the_function(monkeypatch):
    events = []

    def steps(*args, **kwargs):
        events.append(private.checkpoint_options(args, kwargs))
        yield
        events.append("after")

    checkpoint = torch.utils.checkpoint.checkpoint
    monkeypatch.setattr(torch.utils.checkpoint, private.CHECKPOINT_STEPS, steps)
    checkpoint(events.append, "inside", use_reentrant=False, preserve_rng_state=False)
    assert events == [{"preserve_rng_state": False}, "inside", "after"]


def test_autocast_arguments():
    region = torch.autocast("cpu", torch.float16, cache_enabled=False)
    assert private.autocast_arguments(region) == (("cpu", torch.float16), {"cache_enabled": False})
    assert private.autocast_arguments(torch.autocast("cpu", enabled=False))[1] == {"enabled": False}


def test_calls_are_intercepted_outside_the_hooks():
    module = nn.Identity()
    assert not private.has_forward_hooks(module) and not private.has_backward_hooks(module)
    module.register_forward_hook(lambda _, args, output: output * 2)
    private.intercept_calls(module, lambda _, run, args, kwargs: run(*args) + 1)
    assert module(3) == 7
    module.register_full_backward_hook(print)
    assert private.has_forward_hooks(module) and private.has_backward_hooks(module)


def test_modes_see_grad_mode_switch_and_nothing_under_no_modes():
    with Seen() as mode:
        with private.no_modes():
            torch.ones(2)
        torch.set_grad_enabled(True)
    assert mode.calls == [private.SET_GRAD_ENABLED]


def test_assertions_reach_modes():
    with Seen() as mode:
        torch._assert(True, "")
    assert mode.calls == [private.ASSERT]


def test_the_steps_of_a_function_are_diverted_even_if_apply_was_bound_earlier(monkeypatch):
    class Twice(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)

    bound = Twice.apply
    for row in private.function_steps(lambda cls, name, step, args, kwargs: step(*args) + 1):
        monkeypatch.setattr(*row, raising=False)
    assert bound(torch.ones(())) == 3 and Twice.forward(None, 1) == 2


def test_the_quantized_engine_is_set_through_one_function(monkeypatch):
    seen = []
    monkeypatch.setattr(*private.SET_QUANTIZED_ENGINE, seen.append)
    torch.backends.quantized.engine = "qnnpack"
    assert len(seen) == 1


def test_transformed_tensors_are_recognised():
    seen = []
    torch.vmap(lambda row: seen.append(private.is_transformed(row)) or row)(x := torch.ones(2, 2))
    assert seen == [True] and not private.is_transformed(x)


def test_operators():
    assert isinstance(torch.ops.aten.add, private.OPERATORS)
    assert isinstance(torch.ops.aten.add.Tensor, private.OPERATORS)
