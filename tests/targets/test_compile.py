import pytest
import torch
import torch._inductor.config
from kit import Apply, Around, backend, blamed, passes, result
from torch import nn


def test_an_inductor_fault_is_located_even_after_a_healthy_compile():
    model, x = Around(nn.ReLU()), torch.randn(4, 8)
    assert passes(model, x, on="compile").checked == ["outputs", "gradients", "state"]
    with torch._inductor.config.patch({"cpp.inject_relu_bug_TESTING_ONLY": "accuracy"}):
        found = result(model, x, on="compile")
    assert blamed(found) == ("body.1", "relu", "forward")
    assert found.culprit.stage == "Inductor"
    assert found.culprit.source == "return self.last(self.body(self.first(x)))"


def test_a_branch_that_only_dynamo_takes():
    def branch(m, x):
        x = x.sin()
        if torch.compiler.is_compiling():
            x = x * 1.001
        return x.cos()

    found = result(Around(Apply(branch)), torch.randn(4, 8), on="compile=aot_eager")
    assert blamed(found) == ("body.1", "mul", "forward")
    assert (found.culprit.stage, found.culprit.source) == ("Dynamo", "x = x * 1.001")


def test_a_fault_of_tracing_is_laid_to_aot_autograd():
    @torch.library.custom_op("torchparity_tests::halve", mutates_args=())
    def halve(x: torch.Tensor) -> torch.Tensor:
        return x / 2

    def backward(ctx, gradient):
        return gradient / (2 if type(gradient) is torch.Tensor else 3)  # traced tensors differ

    halve.register_fake(torch.empty_like)
    halve.register_autograd(backward)
    found = result(Around(Apply(lambda m, x: halve(x))), torch.randn(4, 8), on="compile=aot_eager")
    assert blamed(found) == ("body.1", "halve", "backward")
    assert found.culprit.stage == "AOTAutograd"


def test_a_buffer_shifted_through_a_clone():
    def shift(m, x):
        m.queue[2:] = m.queue[:-2].clone()
        return x * m.queue.sum(0)

    def make():
        torch.manual_seed(1)
        return Around(Apply(shift, queue=torch.randn(9, 32)), 32)

    x, plain, compiled = torch.randn(4, 32), make(), make()
    with torch.no_grad():
        plain(x), torch.compile(compiled)(x)
    torch._dynamo.reset()
    broken = not plain.body[1].queue.equal(compiled.body[1].queue)
    found = result(make(), x, on="compile", no_grad=True)
    assert found.status == ("fail" if broken else "pass")
    if broken:
        assert blamed(found) == ("body.1", "setitem", "forward")
        assert found.culprit.span == ["getitem", "clone", "setitem"]


def test_graph_breaks_are_reported():
    def broken(x):
        x = x.sin()
        return x * 2 if x.sum() > 0 else x

    assert "graph break" in passes(broken, torch.rand(4), on="compile=eager").notes[0]


def test_running_as_plain_eager_is_not_a_pass():
    found = result(torch.compiler.disable(lambda x: x.sin()), torch.ones(3), on="compile=eager")
    assert (found.status, found.checked) == ("skip", [])


def test_the_recompile_limit_hides_nothing():
    class Power(nn.Module):
        def __init__(self, name):
            super().__init__()
            self.name = name

        def forward(self, x):
            torch._dynamo.graph_break()
            return x.sinh() if self.name == "l" else x * 0.9

    def swap(node):
        if node.target == "sinh":
            node.target = "cosh"

    model = nn.Sequential(*map(Power, "abcdefghijkl"))
    found = result(model, torch.randn(4), on=backend(swap), no_grad=True)
    assert blamed(found) == ("11", "sinh", "forward")


def test_a_backend_that_raises():
    def refuse(node):
        if node.target == "erf":
            raise NotImplementedError("no erf here")

    found = result(
        Around(Apply(lambda m, x: x.exp().erf() + 1)), torch.randn(4, 8), on=backend(refuse)
    )
    assert (found.status, blamed(found)) == ("error", ("body.1", "erf", "forward"))
    assert "no erf here" in found.reason


@pytest.mark.parametrize(("sizes", "dynamic"), [([4, 4], False), ([4, 7], True)])
def test_only_sizes_that_differ_are_dynamic(sizes, dynamic):
    symbolic = []

    def note(node):
        symbolic.append(isinstance(node.meta.get("example_value"), torch.SymInt))

    note.__name__ += str(dynamic)
    first, other = (torch.randn(size, 8) for size in sizes)
    passes(Around(nn.Identity()), first, inputs=[other], on=backend(note))
    assert any(symbolic) == dynamic


def test_running_statistics_of_a_long_sum_are_no_false_alarm():
    model = nn.Sequential(nn.Conv2d(4, 16, 1), nn.BatchNorm2d(16, momentum=1.0))
    passes(model, torch.randn(1, 4, 56, 56).relu() + 3, on="compile", no_grad=True)


def test_a_mean_that_dwarfs_the_spread_is_no_false_alarm():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8))
    first, *others = (torch.randn(4, 3, 24, 24) + offset for offset in (10, 30, 10, 30))
    passes(model, first, on="compile", no_grad=True, inputs=[(x,) for x in others])


def test_a_wrong_epsilon_still_shows_beside_such_a_mean():
    def wider_epsilon(node):
        if node.target is torch.nn.functional.batch_norm:
            node.args = (*node.args[:-1], 1e-4)

    x = torch.randn(16, 8, 32, 32) + 3
    assert result(nn.BatchNorm2d(8), x, on=backend(wider_epsilon), no_grad=True).status == "fail"
