import pytest
import torch
from kit import Apply, Around, Through, blamed, passes, result
from torch import nn
from torch.utils.checkpoint import checkpoint


def test_state_is_followed_through_every_kind_of_update():
    def update(m, x):
        m.count.add_(1)
        m.mean = m.mean * 0.5 + x.detach().mean(0)
        m.scratch.add_(2)
        return m.norm(x) * m.count + m.mean + m.scratch

    model = Apply(update, count=torch.zeros(()), mean=torch.zeros(8), norm=nn.BatchNorm1d(8))
    model.register_buffer("scratch", torch.zeros(8), persistent=False)
    assert "state" in passes(model, torch.randn(4, 8), on="export").checked


def test_a_buffer_that_a_submodule_rebinds():
    def rebind(m, x):
        m.total = m.total + x.detach().sum(0)
        return x.sin()

    model, x = Around(Apply(rebind, total=torch.zeros(8))), torch.randn(4, 8)
    graph = torch.export.export(model, (x,)).module()
    graph(x)
    if graph.get_buffer("body.1.total").any():
        pytest.skip("torch.export now follows buffers that submodules rebind")
    found = result(model, x, on="export")
    assert blamed(found) == ("body.1", "add", "forward")


def test_what_export_refuses_in_the_root_module_is_refused_here_too():
    model, x = torch.ao.nn.quantized.dynamic.GRUCell(4, 4), torch.randn(2, 4)
    try:
        torch.export.export(model, (x,))
    except AttributeError:
        assert result(model, x, on="export").status == "error"
    else:
        pytest.skip("torch.export now takes packed weights")


def test_hooks_on_the_root_run_once():
    model = nn.Linear(4, 4)
    model.register_forward_hook(lambda module, args, output: output * 2)
    model.register_forward_pre_hook(lambda module, args: args[0] + 1)
    passes(model, torch.randn(2, 4), on="export,onnx")


def test_a_shared_submodule_and_a_patched_forward():
    layer = nn.Linear(4, 4)
    model = nn.Sequential(layer, nn.Tanh(), layer)
    passes(model, torch.randn(2, 4), on="export")
    model.forward = lambda x: model[0](x).sin()
    passes(model, torch.randn(2, 4), on="export")


def test_a_python_counter_is_baked_in():
    class Warmup(nn.Module):
        steps = 0

        def forward(self, x):
            self.steps += 1
            return x.sin() * self.steps

    found = result(Around(Warmup()), torch.randn(4, 8), on="export")
    assert blamed(found) == ("body.1", "mul", "forward")
    assert found.differences[0].probe == "second call"


def test_state_that_shows_only_in_a_later_call_is_still_located():
    class Late(nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return x * (2 if self.calls > 2 else 1)

    assert blamed(result(Around(Late()), torch.randn(4, 8), on="export"))[:2] == ("body.1", "mul")


def test_a_custom_backward():
    class Reverse(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 1

        @staticmethod
        def backward(ctx, gradient):
            return -gradient

    model, x = Around(Apply(lambda m, x: Reverse.apply(x).sin())), torch.randn(4, 8)
    runs = model, torch.export.export(model, (x,)).module()
    plain, exported = (torch.autograd.grad(run(x).sum(), model.first.weight)[0] for run in runs)
    if plain.equal(exported):
        pytest.skip("torch.export now keeps custom backward passes")
    found = result(model, x, on="export")
    assert blamed(found) == ("body.1", "Reverse", "backward")
    assert result(model, x, on="export", ignore="grad.*").unchecked["grad.*"]


def test_one_tensor_for_two_arguments():
    model, x = Apply(lambda m, a, b: a.sin() - b), torch.randn(4)
    if torch.export.export(model, (x, x)).module()(x, x + 1).equal(model(x, x + 1)):
        pytest.skip("torch.export now keeps aliased arguments apart")
    assert "input.0 apart from input.1" in passes(model, x, x, on="export").unchecked
    assert result(model, x, x, inputs=[(x, x + 1)], on="export").status == "fail"


def test_a_branch_on_data_is_an_error_at_its_line():
    def guard(m, x):
        x = x.exp()
        if x.max() > 100:
            x = x / 100
        return x

    found = result(Around(Apply(guard)), torch.randn(4, 8), on="export")
    assert (found.status, blamed(found)) == ("error", ("body.1", "bool", "forward"))
    assert found.culprit.source == "if x.max() > 100:"


@pytest.mark.parametrize("on", ["export", "onnx"])
def test_sizes_that_differ_are_dynamic_even_from_one(on):
    model = Around(Apply(lambda m, x: x / x.shape[0]))
    passes(model, torch.randn(1, 5, 8), inputs=[torch.randn(3, 2, 8), torch.randn(4, 9, 8)], on=on)


def test_a_size_that_the_graph_fixes_is_an_error():
    model = Around(Apply(lambda m, x: x / len(x)))
    found = result(model, torch.randn(4, 8), inputs=[torch.randn(6, 8)], on="export")
    assert found.status == "error" and found.culprit.module == "body.1"


def test_examples_with_other_constants_get_their_own_graph():
    found = passes(lambda x, n: x * n, torch.randn(3), 2, inputs=[(torch.randn(3), 5)], on="export")
    assert "captured separately" in found.notes[0]


rounded = Through.apply


class BoundLongAgo(nn.Module):
    def forward(self, x):
        return rounded(x * 4) / 4


def test_a_function_is_named_however_early_its_apply_was_bound():
    before = rounded
    found = result(Around(BoundLongAgo()), torch.randn(5, 8), on="export")
    assert blamed(found) == ("body.1", "Through", "backward")
    assert rounded is before


def test_a_hook_on_a_value_is_named():
    def damped(_, x):
        if x.requires_grad:
            x.register_hook(lambda gradient: gradient / 10)
        return x.sin()

    found = result(Around(Apply(damped)), torch.randn(5, 8), on="export")
    assert blamed(found) == ("body.1", "register_hook", "backward")


def test_statistics_that_a_checkpoint_updates_twice():
    block = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Tanh())
    model = Apply(lambda m, x: checkpoint(m.block, x, use_reentrant=False), block=block)
    assert result(model, torch.randn(6, 8), on="export").culprit.module == "block.1"
