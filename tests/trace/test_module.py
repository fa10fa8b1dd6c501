"""The graph module, the arguments of `symbolic_trace`, and what tracing leaves behind."""

import contextlib
import copy
import importlib
import inspect
import io
import math
import pickle
import threading

import pytest
import torch
import torch.nn.functional as F
from kit import Apply, Around, blamed, passes, result
from torch import fx, nn
from torch.utils.checkpoint import checkpoint
from trace_kit import assert_same_run, faithful, traced

from torchparity import UsageError
from torchparity.core.errors import Refused
from torchparity.core.sites import node_site
from torchparity.meta import MetaTensorMode
from torchparity.trace import TraceError, register_tracer_impl, symbolic_trace, unregister


def busy_model():
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, gradient: gradient * 2)

    last = Apply(lambda m, x: Double.apply(x) + m.plain)
    last.plain = torch.rand(4)
    return nn.Sequential(Busy(), last)


class Busy(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.rand(4))
        self.first, self.second, self.unused = (nn.Linear(4, 4) for _ in range(3))
        self.second.weight = self.first.weight
        self.norm = nn.BatchNorm1d(4)
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        x = checkpoint(self.first, x, use_reentrant=False) * self.scale
        with torch.no_grad():
            self.total = self.total + x.mean(0)
        x = F.dropout(self.norm(self.second(x)) + self.total, 0.5, self.training)
        x = F.max_pool1d(x, 1) + torch.ops.aten.relu.default(x) + torch.special.erf(x)
        return x / math.sqrt(x.size(0)) if x.size(0) > 1 else x


def saved_and_loaded(gm):
    torch.save(gm, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "restore",
    [
        copy.copy,
        copy.deepcopy,
        lambda gm: pickle.loads(pickle.dumps(gm)),
        saved_and_loaded,
        lambda gm: fx.GraphModule(gm, copy.deepcopy(gm.graph)),
    ],
)
def test_copies_keep_the_code(restore):
    model, x = Busy(), torch.randn(3, 4)
    del model.unused
    gm = traced(model, x, trace_act_ckpt=True)
    twin = restore(gm)
    twin.graph.lint()
    assert isinstance(twin, fx.GraphModule) and twin.recompile().src == gm.code
    assert_same_run(twin, model, x)
    assert_same_run(twin.eval(), model.eval(), x)
    with pytest.raises(Refused):
        twin(x[:1])


def test_to_folder(tmp_path, monkeypatch):
    model, x = busy_model(), torch.randn(3, 4)
    traced(model, x, trace_act_ckpt=True).to_folder(tmp_path / "it's here", "Saved")
    (tmp_path / "it's here").rename(tmp_path / "moved_graph")
    monkeypatch.syspath_prepend(tmp_path)
    assert_same_run(importlib.import_module("moved_graph").Saved(), model, x)


def test_torchs_own_tools_take_the_graph():
    model, x = Busy(), torch.randn(3, 4)
    del model.unused
    gm = traced(model, x)
    assert_same_run(fx.Transformer(gm).transform(), model, x)
    assert_same_run(traced(gm, x), model, x)
    assert "self.second(x)" in gm.print_readable(print_output=False)
    call = next(node for node in gm.graph.nodes if node.target == "second")
    assert "self.second(x)" in node_site(call).source
    assert call.meta["info"].mod_dir == "self.second"


def test_parameters_are_shared_under_their_own_names():
    model = busy_model()
    gm = traced(model, torch.randn(3, 4))
    assert list(gm.state_dict()) == list(model.state_dict())
    assert [(n, id(p)) for n, p in gm.named_parameters()] == [
        (n, id(p)) for n, p in model.named_parameters()
    ]


@pytest.mark.parametrize("ending", [torch.relu, lambda x: x * x.sum().item(), lambda x: x.view(7)])
def test_everything_is_left_as_found(ending):
    model, x = nn.Sequential(Busy(), Apply(lambda m, x: ending(x))), torch.randn(3, 4)
    owners = torch, torch.random, torch.Tensor, nn.Module, torch.no_grad, torch.autocast
    owners += torch.utils.checkpoint, inspect.getmodule(Busy), *model.modules()
    before = [dict(vars(owner)) for owner in owners]
    state, rng = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    with contextlib.suppress(RuntimeError):
        traced(model, x, trace_act_ckpt=True, bias_addition_split=True)
    for owner, attributes in zip(owners, before, strict=True):
        assert all(vars(owner)[name] is value for name, value in attributes.items())
        assert owner is torch or vars(owner).keys() == attributes.keys()
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(rng, torch.get_rng_state())
    assert all(parameter.grad is None for parameter in model.parameters())


def test_a_module_that_is_imported_meanwhile_sees_plain_torch(tmp_path, monkeypatch):
    (tmp_path / "imported_late.py").write_text(
        "import torch\nHELD = torch.manual_seed, torch.ones(2)"
    )
    monkeypatch.syspath_prepend(tmp_path)

    def model(x):
        import imported_late

        return x + imported_late.HELD[1]

    faithful(model, torch.randn(2))
    seed, ones = importlib.import_module("imported_late").HELD
    assert seed is torch.manual_seed and type(ones) is torch.Tensor


def test_another_thread_is_not_traced():
    seen = []

    def other():
        with torch.no_grad():
            seen.append(len(nn.Dropout().eval()(torch.ones(2))))

    def model(x):
        thread = threading.Thread(target=other)
        thread.start()
        thread.join()
        return x + 1

    assert len(traced(model, torch.ones(2)).graph.nodes) == 3 and seen == [2]


def test_text_stays_text():
    name = "a\"); raise SystemExit #\n'"
    model = Apply(lambda m, x: {name: m.parts[name](m.graph(m.meta(x)))})
    model.parts = nn.ModuleDict({name: nn.Linear(2, 2)})
    model.graph, model.meta = nn.Linear(2, 2), nn.Tanh()
    faithful(model, torch.randn(2))


def test_arguments_may_have_the_names_that_the_code_uses():
    def model(torch, guard, input, getattr, *, len):
        return (torch + guard + input).relu().to(dtype=F.torch.float64) * getattr.T * len.dim()

    examples = {name: torch.randn(2, 2) for name in inspect.signature(model).parameters}
    assert_same_run(symbolic_trace(model, meta_args=examples), model, **examples)


def test_concrete_arguments_and_defaults_leave_the_signature():
    def model(scale, x, mode="add", table=torch.ones(2), *rest, shift=None, **more):  # noqa: B008
        return x * scale + table + sum(rest) + more["y"] if mode == "add" and not shift else x

    x, scale = torch.randn(2), torch.tensor(3.0)
    gm = symbolic_trace(model, {"scale": scale}, {"y": x, "rest": (x, x), "x": x})
    expected = model(scale, x, "add", torch.ones(2), x * 2, x * 3, y=x * 4)
    scale.zero_()
    assert list(inspect.signature(gm.forward).parameters) == ["x", "rest_0", "rest_1", "y"]
    torch.testing.assert_close(gm(x, x * 2, x * 3, x * 4), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"meta_args": {"y": torch.ones(1)}}, "no argument 'y'; it takes x"),
        ({"meta_args": (torch.ones(1),)}, "maps argument names"),
        ({"meta_args": {"x": 1}, "concrete_args": {"x": 1}}, "both"),
    ],
)
def test_wrong_arguments(options, message):
    with pytest.raises(UsageError, match=message):
        symbolic_trace(lambda x: x, **options)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.rnn = nn.Linear(4, 12), nn.GRU(4, 4)

    def forward(self, x):
        batch, length, _ = x.shape
        q, k, v = self.qkv(self.rnn(x)[0]).chunk(3, dim=-1)
        scores = q @ k.transpose(1, 2) / math.sqrt(q.size(-1)) + torch.ones(length, dtype=x.dtype)
        y = (scores.softmax(-1) @ v).view(batch, length * 2, -1)
        y[:, 0] += 1
        return y.reshape(x.shape[:1] + (-1,)).max(1).values / len(x)  # noqa: RUF005


@pytest.mark.parametrize("split", [False, True])
def test_without_examples(split):
    model = Attention()
    assert_same_run(symbolic_trace(model, bias_addition_split=split), model, torch.randn(2, 3, 4))


@pytest.mark.parametrize(
    "model",
    [lambda x: x if x.dim() > 1 else -x, lambda x: x if x.sum() else -x, lambda x: [*x]],
)
def test_a_branch_without_examples_asks_for_them(model):
    with pytest.raises(TraceError, match=r"test_module\.py.*meta_args"):
        symbolic_trace(model)


def test_a_model_that_never_had_data():
    with MetaTensorMode():
        model, x = nn.Sequential(nn.Linear(10**5, 10**5), nn.ReLU()).cuda(), torch.rand(8, 10**5)
        x = x.cuda()
    gm = symbolic_trace(model, meta_args={"input": x}, bias_addition_split=True)
    assert gm(x).shape == (8, 10**5) and gm(x).is_cuda


def test_the_target_passes_what_is_right():
    found = passes(busy_model(), torch.randn(3, 4), on="trace", stress=True)
    assert {"outputs", "gradients", "state"} <= set(found.checked)


def test_the_target_under_autocast_with_dropout():
    passes(Around(Apply(lambda m, x: F.dropout(x))), torch.randn(3, 8), on="trace+amp-bf16")


def test_the_target_catches_a_wrong_replacement():
    register_tracer_impl(F.gelu)(lambda x: F.gelu(x, approximate="tanh"))
    try:
        found = result(Around(Apply(lambda m, x: F.gelu(x))), torch.randn(3, 8), on="trace")
    finally:
        unregister(F.gelu)
    assert found.status == "fail" and blamed(found) == ("body.1", "gelu", "forward")
