"""`MetaTensor` outside the mode, with real modules."""

import contextlib
import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from torchparity import MetaTensor, MetaTensorMode, UsageError, register_rule
from torchparity.meta import DataDependentError, Meter, NoRuleError, concrete, data_free


def free(*shape, grad=False):
    return MetaTensor(torch.empty(shape, requires_grad=grad))


def layout(t):
    return t.shape, t.dtype, t.stride()


def test_it_stands_for_a_device():
    x = MetaTensor(torch.empty(2, 3, requires_grad=True), device="cuda")
    y = nn.Linear(3, 4)(x)
    y.cpu().sum().backward()
    assert (y.device, y.is_cuda, y.cpu().device.type) == (torch.device("cuda:0"), True, "cpu")
    assert x.grad.device == torch.zeros_like(y, device="cuda").device == x.device


@pytest.mark.parametrize("had_gradients", [False, True])
@pytest.mark.parametrize("last", [False, True])
def test_a_real_module_is_left_as_found(had_gradients, last):
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4, momentum=None), nn.ReLU(True))
    x = torch.randn(2, 3, 6, 6)
    x = x.to(memory_format=torch.channels_last) if last else x
    if had_gradients:
        module(x).sum().backward()

    def snapshot():
        return copy.deepcopy([module.state_dict(), [p.grad for p in module.parameters()]])

    before = snapshot()
    module(MetaTensor(x)).sum().backward()
    torch.testing.assert_close(snapshot(), before, rtol=0, atol=0)
    module(x).sum().backward()
    assert type(module[0].weight.grad) is torch.Tensor


def test_gradients_are_put_back_after_an_error():
    weight, x = torch.ones(3, 4, requires_grad=True), free(4, 3, grad=True)
    first = x * 2
    first.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        (first * weight.t().contiguous()).sum().backward()
    assert weight.grad is None


def test_writing_into_a_real_tensor_is_refused():
    real = torch.zeros(4)
    with pytest.raises(DataDependentError, match="into a real one"):
        real[:2] = free(2)
    assert type(real) is torch.Tensor and not real.any()


class Filling(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(3))

    def forward(self, x, out=None):
        self.seen.copy_(x.detach()[0])
        out = torch.zeros(2, 5) if out is None else out
        out[:, :3] = x
        return out


def test_a_module_may_fill_its_own_temporary_but_not_its_callers_tensor():
    module, x, mine = Filling(), free(2, 3, grad=True), torch.zeros(2, 5)
    y = module(x)
    y.sum().backward()
    assert isinstance(y, MetaTensor) and x.grad.shape == (2, 3)
    assert type(module.seen) is torch.Tensor and not module.seen.any()
    with pytest.raises(DataDependentError):
        module(x, mine)


def test_views_alias_and_in_place_ops_are_checked():
    x = free(4, 6, grad=True).exp()
    view = x.t()[1:, ::2]
    assert (view.stride(), view.storage_offset(), view._base is x) == ((1, 12), 1, True)
    assert view.untyped_storage() is x.untyped_storage() is not x.clone().untyped_storage()
    assert view.add_(1) is view
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        x.sum().backward()
    assert free(2, 3).t_().unsqueeze_(0).relu().stride() == (3, 1, 3)
    assert torch.add(free(2, 3), 1, out=free(0)).resize_(4, 5).sum(0).shape == (5,)


@pytest.mark.parametrize(
    "call",
    [
        lambda t: t(20, 30) @ t(40, 50),
        lambda t: t(20, 30) + t(20, 40),
        lambda t: t(20, 30).t().view(-1),
        lambda t: t(1, 30).expand(20, 30).add_(1),
        lambda t: t(20, 30).long().mul_(0.5),
        lambda t: torch.cat([t(20, 30), t(20, 40)]),
        lambda t: F.conv2d(t(1, 3, 20, 20), t(8, 4, 3, 3)),
        lambda t: F.layer_norm(t(20, 30), (40,)),
        lambda t: F.embedding(torch.arange(30), t(20, 8)).shape[9],
        lambda t: t(20, 30).softmax(2),
    ],
)
def test_errors_are_the_real_ones(call):
    with pytest.raises((RuntimeError, IndexError)) as real:
        call(torch.empty)
    with pytest.raises(real.type) as ours:
        call(free)
    assert str(ours.value).startswith(str(real.value))


def test_small_integers_keep_their_values_until_data_is_written():
    source = torch.tensor([[1, 1, 0], [1, 0, 0]])
    mask = MetaTensor(source)
    mask[1] += 1
    assert (mask.sum(1).tolist(), source.sum().item()) == ([2, 4], 3)
    assert free(2, 3, 7)[mask > 0].shape == (5, 7)
    mask[0].copy_(free(3))
    with pytest.raises(DataDependentError):
        concrete(mask)


@pytest.mark.parametrize("op", ["item", "nonzero", "tolist"])
def test_a_data_dependent_op_is_named_with_its_line(op):
    with pytest.raises(DataDependentError) as raised:
        getattr(free(1), op)()
    message = str(raised.value)
    assert message.startswith(op) and "getattr(free(1), op)()" in message
    assert __file__ in message and "register_rule" in message


def test_a_custom_op_needs_a_rule():
    @torch.library.custom_op("torchparity_test::pairs", mutates_args=())
    def pairs(x: torch.Tensor) -> torch.Tensor:
        return x[:, None] - x

    with pytest.raises(NoRuleError, match=r"torchparity_test::pairs(.|\n)*register_rule"):
        pairs(free(5))
    register_rule(pairs, lambda x: torch.empty(len(x), len(x)), flops=lambda x: len(x) ** 2)
    with Meter() as meter:
        y = pairs(free(5))
    assert (type(y), y.shape, meter.forward_flops) == (MetaTensor, (5, 5), 25)
    with pytest.raises(UsageError, match="not a registered op"):
        register_rule("torchparity_test::absent")


def test_equal_numbers_of_other_types_are_not_confused():
    x = MetaTensor(torch.empty(3, dtype=torch.bool, device="meta"))
    assert [(x * n).dtype for n in (1, 1.0, True)] == [torch.int64, torch.float32, torch.bool]


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_fused_attention_layers(context):
    layer, x = nn.MultiheadAttention(8, 2, batch_first=True).eval(), torch.randn(2, 5, 8)
    twin = MetaTensor(x)
    with context():
        assert [*map(layout, layer(twin, twin, twin))] == [*map(layout, layer(x, x, x))]


def test_a_linear_layer_has_a_second_derivative():
    layer, x = data_free(nn.Linear(3, 4)), free(2, 3, grad=True)
    (gradient,) = torch.autograd.grad(layer(x).tanh().sum(), x, create_graph=True)
    gradient.square().sum().backward()
    assert layer.weight.grad.shape == (4, 3)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies(duplicate):
    layer, ids = duplicate((data_free(nn.Linear(3, 4), "cuda"), MetaTensor(torch.arange(3))))
    assert isinstance(layer.weight, nn.Parameter) and layer.weight.is_cuda
    assert layer.weight.requires_grad and ids.tolist() == [0, 1, 2]


def test_a_real_tensor_cannot_be_given_data_free_memory():
    average = torch.nn.Parameter(torch.ones(3))
    with pytest.raises(RuntimeError, match=r"Setting \.data"):
        average.data = average.data * 0.9 + MetaTensor(torch.ones(3))
    assert average.tolist() == [1, 1, 1]
    average.data = torch.zeros(3)
    assert average.tolist() == [0, 0, 0]


@pytest.mark.parametrize("context", [contextlib.nullcontext, MetaTensorMode])
def test_what_a_real_module_assigns_lasts_only_for_the_call(context):
    class Remembering(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("past", torch.zeros(1, 4))
            self.last = None

        def forward(self, x):
            self.past = torch.cat([self.past, x])
            self.last = self.new = x
            return self.past

    inner = Remembering()
    model, past = torch.nn.Sequential(inner, inner), inner.past
    with context():
        assert model(MetaTensor(torch.ones(2, 4))).shape == (6, 4)
    assert inner.past is past and inner.last is None and not hasattr(inner, "new")
    assert model(torch.ones(2, 4)).sum() == 16


@pytest.mark.parametrize("context", [contextlib.nullcontext, MetaTensorMode])
def test_state_in_tuples_and_lists_lasts_only_for_the_call(context):
    class Streaming(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.state, self.outputs, self.calls = torch.nn.LSTM(4, 3), None, [], []

        def forward(self, x):
            y, self.state = self.lstm(x, self.state)
            self.outputs.append(y)
            self.named = {"last": y}
            self.calls.append(len(x))
            return torch.cat(self.outputs)

    model = Streaming()
    outputs = model.outputs
    for _ in range(2):
        with context():
            assert model(MetaTensor(torch.ones(2, 4))).shape == (2, 3)
    assert model.state is None and not hasattr(model, "named") and model.calls == [2, 2]
    assert model.outputs is outputs and not outputs
    assert type(model(torch.ones(2, 4))) is torch.Tensor
