"""Each test fails when a private torch API stops doing what we rely on."""

import subprocess
import sys

import torch

from torchparity._torch import autograd, dispatch, dynamo, modules, private_use


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x


def test_version_counts_writes_through_views():
    x = torch.zeros(3)
    before = autograd.version(x)
    x[1:].add_(1)
    assert autograd.version(x) > before


def test_leaves_behind():
    a, b = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
    assert set(map(id, autograd.leaves_behind([(a * b.detach()).sin(), b]))) == {id(a), id(b)}


def test_functions_are_intercepted_and_only_meanwhile():
    bound, seen = Twice.apply, []

    def handler(cls, call, args, kwargs):
        seen.append(cls)
        return call(*args, **kwargs)

    with autograd.intercepting_functions(handler):
        assert Twice.apply(torch.ones(())) == 2 and seen == [Twice]
        assert autograd.rebound(bound)(torch.ones(())) == 2
    Twice.apply(torch.ones(()))
    assert len(seen) == 2


def test_what_relus_saved():
    x = torch.tensor([-1.0, 2.0], requires_grad=True)
    for function in (torch.relu, torch.compile(torch.relu, backend="aot_eager")):
        saved = list(autograd.saved_by_relus([function(x).sin()]))
        assert [tensor.tolist() for tensor in saved] == [[0, 2]]
    hidden = torch.utils.checkpoint.checkpoint(torch.relu, x, use_reentrant=False)
    assert not list(autograd.saved_by_relus([hidden]))


def test_the_nodes_and_edges_of_one_call():
    x = torch.ones(2, requires_grad=True).exp()
    first = autograd.next_node()
    y = x.sin().cos()
    last, inner = autograd.nodes_since(first, [y.grad_fn])
    assert last is y.grad_fn and inner.next_functions[0] == autograd.edge(x)


def test_backward_nodes_are_known_by_number():
    x, seen = torch.ones(2, requires_grad=True), []
    number = autograd.next_node()
    y = x.sin()
    y.grad_fn.register_prehook(lambda _: seen.append(autograd.running_node()))
    y.sum().backward()
    assert seen == [number] and autograd.running_node() is None


def test_unobserved_ops_escape_modes():
    class Counting(dispatch.AtenMode):
        calls = 0

        def run(self, op, args, kwargs):
            self.calls += 1
            return op(*args, **kwargs)

    with Counting() as mode:
        torch.ones(1)
        with dispatch.unobserved():
            torch.ones(1)
    assert mode.calls == 1


def test_kernel_tables():
    assert "add.Tensor" in private_use.ops_with_kernel("CPU") and private_use.occupant() is None
    assert dispatch.boxed_positions(dispatch.aten("remainder.Tensor")) == (0, 1)
    assert dispatch.boxed_positions(dispatch.aten("add.Tensor")) == ()
    assert dispatch.written_arguments(dispatch.aten("add.out")) == ["out"]


def test_schema_queries():
    aten = torch.ops.aten
    assert dispatch.op_name(aten.add_.Tensor) == "add_"
    assert dispatch.writes_first_argument(aten.add_.Tensor)
    assert not dispatch.writes_first_argument(aten.add.Tensor)
    assert dispatch.named_arguments(aten.topk.default, (None, 2), {})["dim"] == -1


def test_a_precision_check_does_not_import_dynamo():
    script = (
        "import sys, torch, torchparity;"
        "assert torchparity.check(torch.nn.Linear(4, 4), torch.randn(2, 4), on='bf16');"
        "assert 'torch._dynamo' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_sandbox_sees_graph_breaks_and_forgets_only_its_own_code():
    compiles = []

    def counting(graph, inputs):
        compiles.append(graph)
        return graph.forward

    def broken(x):
        x = x + 1
        torch._dynamo.graph_break()
        return x * 2

    callers = torch.compile(lambda x: x.sin(), backend=counting)
    callers(torch.ones(2))
    sandbox = dynamo.Sandbox()
    with sandbox.entered():
        torch.compile(broken, backend=counting)(torch.ones(2))
    sandbox.close()
    assert sandbox.graph_breaks and len(compiles) == 3
    callers(torch.ones(2))
    assert len(compiles) == 3
    assert not torch._dynamo.eval_frame._debug_get_cache_entry_list(broken.__code__)


def test_what_a_module_keeps_to_itself():
    module = torch.nn.Linear(2, 2)
    module.register_buffer("later", None)
    assert modules.unset_buffers(module) == ["later"]
    assert [list(vars(module)[name]) for name in modules.REGISTRIES] == [
        ["weight", "bias"],
        ["later"],
        [],
    ]
    assert modules.uncompiled(torch.compile(module)) is module
