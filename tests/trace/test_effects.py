"""Where torch's own tracer is silently wrong."""

import random
from collections import defaultdict, deque
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from kit import Apply
from torch import nn
from trace_kit import assert_same_run, faithful, traced

from torchparity.core.errors import Refused
from torchparity.trace import TraceError

OFFSET = torch.arange(4.0)


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x.view_as(x), x.round()

    @staticmethod
    def backward(ctx, gradient, rounded):
        return (gradient + rounded) * -ctx.factor, None


class Doubled(torch.autograd.Function):
    """In place, and in the newer style."""

    @staticmethod
    def forward(x, factor=2):
        return x.mul_(factor)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.mark_dirty(inputs[0])

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 5, None


class Flip(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x)
    backward = staticmethod(lambda ctx, gradient: -gradient)


flip = Flip.apply


def view_added(m, x):
    y = m.fc(x)
    first = y[..., :2]
    first += m.fc.bias[:2]
    y[0] *= 2
    y[1, 1] = 0
    return y


def without_grad(m, x):
    with torch.no_grad():
        scale = m.fc(x).abs()
        with torch.enable_grad():
            inner = m.fc(x)
    with torch.set_grad_enabled(False):
        shift = m.fc(x)
    torch.set_grad_enabled(False)
    frozen = m.fc(x)
    torch.set_grad_enabled(True)
    return x * scale + inner + shift + frozen + torch.no_grad()(m.fc)(x)


def mixed(m, x):
    with torch.autocast("cpu", torch.bfloat16):
        low = m.fc(x)
        with torch.autocast("cpu", enabled=False):
            high = m.fc(x)
    return low, high, m.fc(x)


def made_inside(m, x):
    made = [torch.zeros(4), torch.tensor([1.0, 2, 3, 4]), torch.Tensor([1, 2, 3, 4])]
    made += [torch.from_numpy(np.ones(4, "f")), torch.as_tensor(np.ones(4, "f"))]
    made += [torch.FloatTensor(4).zero_()]
    return [tensor.add_(x[0].detach()) for tensor in made]


def buffers(m, x):
    old = m.mean
    m.mean = 0.9 * m.mean + 0.1 * x.detach().mean(0)
    m.count += 1
    m.count.data.mul_(2)
    return x - m.mean * m.count + old


def drawn(m, x):
    return x + torch.randn(4) + torch.rand_like(x) + torch.empty(4).uniform_() + F.dropout(x)


def seeded(m, x):
    noise = torch.randn(4, generator=torch.Generator().manual_seed(1))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(5)
        fixed = torch.randn(4)
    return x + noise + fixed + torch.randn(4)


def hooked(m, x):
    y = m.fc(x)
    y.register_hook(lambda gradient: gradient * 3)
    return y


def differentiated(m, x):
    (slope,) = torch.autograd.grad(m.fc(x).tanh().sum(), x, create_graph=True)
    return slope


def changes_input(m, x):
    x.data[0] = 1
    return m.fc(x)


def frozen_norm(m, x):
    m.norm.eval()
    before, m.drop.p = m.drop.p, 0.9
    y = m.drop(m.norm(x))
    m.drop.p = before
    return y + m.drop(x)


def switched(m, x):
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    wide = torch.ones(4)
    torch.set_default_dtype(before)
    return x + wide


CASES = [switched, view_added, without_grad, mixed, made_inside, buffers, drawn, seeded, hooked]
CASES += [differentiated, changes_input, frozen_norm]
CASES += [
    lambda m, x: sum(Reverse.apply(m.fc(x), x.size(0))),
    lambda m, x: Doubled.apply(y := m.fc(x)) + y + Doubled.forward(x * 1),
    lambda m, x: flip(y := m.fc(x)) + y * 3,
    lambda m, x: torch.func.functional_call(m.fc, {"weight": m.fc.weight * 2}, x) + m.fc(x),
    lambda m, x: deque([x + 1, SimpleNamespace(y=x * 2), defaultdict(list, z=x * 3)]),
    lambda m, x: m.norm(x) + OFFSET,
    lambda m, x: (-2) ** x.round() + 1 / x - (1 - x).clamp(max=float("inf")).T.mT,
    lambda m, x: torch.autograd.Variable(x) + torch.ops.aten.relu.default(x),
    lambda m, x: {"top": x.max(1), "pooled": F.max_pool1d(x, 2), "norm": torch.linalg.norm(x)},
]


def holder(forward):
    held = {"fc": nn.Linear(4, 4), "norm": nn.BatchNorm1d(4), "drop": nn.Dropout(0.1)}
    return Apply(forward, mean=torch.zeros(4), count=torch.zeros(()), **held)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("forward", CASES)
def test_matches_eager_on_every_call(forward, nested):
    model = nn.Sequential(holder(forward)) if nested else holder(forward)
    gm = faithful(model, torch.randn(3, 4, requires_grad=True))
    gm.graph.eliminate_dead_code()
    gm.recompile()
    assert_same_run(gm, model, torch.randn(5, 4, requires_grad=True))


@pytest.mark.parametrize("forward", [without_grad, mixed])
def test_regions_hold_in_an_interpreter_and_in_any_outer_mode(forward):
    model, x = holder(forward), torch.randn(3, 4)
    with torch.no_grad():
        gm = traced(model, x)
    torch.testing.assert_close(torch.fx.Interpreter(gm).run(x), model(x))
    assert_same_run(gm, model, x)
    with torch.autocast("cpu", torch.float16, cache_enabled=False):
        assert_same_run(gm, model, x)


def test_a_generator_of_the_model_advances():
    model = Apply(lambda m, x: x + torch.randn(3, generator=m.generator))
    model.generator = torch.Generator().manual_seed(3)
    gm = traced(model, torch.zeros(3))
    assert_same_run(gm, model, torch.zeros(3))


def counting(m, x):
    m.step += 1
    return x * m.step if m.step < 4 else x


@pytest.mark.parametrize("nested", [False, True])
def test_a_python_counter_keeps_counting(nested):
    inner = Apply(counting)
    inner.step = 0
    gm = traced(nn.Sequential(inner) if nested else inner, torch.ones(()))
    assert [gm(torch.ones(())).item() for _ in range(3)] == [1, 2, 3] and inner.step == 0
    with pytest.raises(Refused):
        gm(torch.ones(()))


def stateful(forward, **attributes):
    model = holder(forward)
    vars(model).update(attributes)
    return model


def cached(m, x):
    if m.table is None:
        m.table = torch.arange(x.size(1))
    m.last = x
    return x + m.table


def test_a_cache_is_computed_again_for_the_same_sizes_only():
    model = stateful(cached, table=None)
    gm = faithful(model, torch.randn(3, 4))
    assert_same_run(gm, model, torch.randn(5, 4))
    with pytest.raises(Refused):
        gm(torch.randn(3, 5))


def previous(m, x):
    y = x if m.held is None else x + m.held
    m.held = x.detach()
    return y


def first_input(m, x):
    m.held = x.detach() if m.held is None else m.held
    return x - m.held


def initialises(m, x):
    if m.held is None:
        m.fc.weight.data.fill_(1)
        m.held = True
    return m.fc(x)


def tallies(m, x):
    m.held = torch.zeros(2) if m.held is None else m.held
    m.held[0] += 1
    return x * m.held[0]


@pytest.mark.parametrize("forward", [previous, first_input, initialises, tallies])
def test_a_first_call_that_differs_is_refused_until_it_has_been_made(forward):
    model, x = stateful(forward, held=None), torch.randn(3, 4)
    with pytest.raises(TraceError, match="changes held"):
        traced(model, x)
    model(x)
    faithful(model, torch.randn(3, 4))


def test_a_log_gets_a_warning_and_a_growing_history_an_error():
    with pytest.warns(UserWarning, match="each call changes log"):
        faithful(stateful(lambda m, x: m.log.append(x) or x + 1, log=[]), torch.ones(2))
    with pytest.raises(TraceError, match="changes log"):
        traced(stateful(lambda m, x: m.log.append(x) or sum(m.log), log=[]), torch.ones(2))


def catches(m, x):
    try:
        return x.view(5)
    except RuntimeError:
        return x


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda m, x: x * random.random(), "draws from `random`"),
        (lambda m, x: x * np.random.rand(), "draws from `random`"),
        (lambda m, x: torch.from_numpy(x.numpy() * 2), r"test_effects\.py.*numpy takes"),
        (lambda m, x: torch.vmap(torch.sum)(x), "vmap|not Python"),
        (lambda m, x: torch.from_dlpack(torch.to_dlpack(x + 1)) * 2, "cannot see"),
        (lambda m, x: lambda: x, "holds values of this one call"),
        (catches, "catches an error"),
    ],
)
def test_what_a_graph_cannot_hold_is_refused(forward, message):
    with pytest.raises(TraceError, match=message):
        traced(holder(forward), torch.randn(3, 4))


def test_a_tensor_that_a_hook_of_a_leaf_computes_is_not_taken_for_a_constant():
    features = {}
    model = holder(lambda m, x: m.fc(x) + features["fc"])
    model.fc.register_forward_hook(lambda _, args, output: features.update(fc=output * 2))
    with pytest.raises(TraceError, match="register_non_leaf_module"):
        traced(model, torch.randn(3, 4))


def test_a_layer_of_torch_that_counts_its_batches():
    faithful(nn.BatchNorm1d(4, momentum=None), torch.randn(3, 4))


def test_packed_weights_are_read_on_each_call():
    def forward(m, x):
        m.conv.set_weight_bias(m.conv.weight(), m.conv.bias() + 1)
        return m.conv(torch.quantize_per_tensor(x, 0.1, 64, torch.quint8)).dequantize()

    faithful(Apply(forward, conv=torch.ao.nn.quantized.Conv1d(2, 2, 1)), torch.randn(1, 2, 3))


def test_hooks_of_traced_modules_are_kept():
    model = nn.Sequential(holder(lambda m, x: m.fc(x)), holder(lambda m, x: m.fc(x)))
    model[0].register_forward_hook(lambda _, args, output: output * 2)
    model[1].register_full_backward_hook(lambda _, inputs, outputs: (inputs[0] * 3,))
    faithful(model, torch.randn(3, 4))
