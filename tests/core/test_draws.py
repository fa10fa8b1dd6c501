import pytest
import torch
import torch.nn.functional as F
from kit import Apply, Around, backend, blamed, passes, result
from torch import nn

from torchparity.core.reference import Reference
from torchparity.core.trial import Example, Function, Trial

DRAWS = {
    "dropout": lambda x: F.dropout(x, 0.3),
    "randn_like": lambda x: x + torch.randn_like(x),
    "rand": lambda x: x * torch.rand(x.shape, dtype=x.dtype),
    "normal": lambda x: torch.normal(x.detach(), 0.5) + x,
    "drop_path": lambda x: x * x.new_empty(len(x), 1).bernoulli_(0.7),
    "gumbel": lambda x: F.gumbel_softmax(x),
    "randperm": lambda x: x[torch.randperm(len(x))],
    "randint": lambda x: x + torch.randint(1, 5, x.shape),
    "multinomial": lambda x: x.gather(1, torch.multinomial(x.softmax(-1), 2)),
    "rsample": lambda x: torch.distributions.Normal(x, 1.0).rsample(),
    "attention": lambda x: F.scaled_dot_product_attention(*[x[None]] * 3, dropout_p=0.5),
}


@pytest.mark.parametrize("name", DRAWS)
def test_float64_replays_the_draws_and_neutral_makes_none(name):
    trial = Trial(Function(DRAWS[name]), (Example("given", (torch.randn(6, 8),)),))
    reference = Reference(trial)
    exact = reference.exact(0)["output"]
    assert reference.random and exact.dtype == torch.float64
    torch.testing.assert_close(exact.float(), reference.expected[0]["output"])
    assert not Reference(Trial(trial.module, trial.examples, neutral=True)).random


def noisy():
    return Around(Apply(lambda m, x: F.dropout(x, 0.3, m.training) + torch.randn_like(x))).train()


@pytest.mark.parametrize("on", ["export", "compile", "bf16", "amp-fp16"])
def test_targets_that_can_share_draws_check_them(on):
    assert passes(noisy(), torch.randn(4, 8), on=on).unchecked == {}


@pytest.mark.parametrize("on", ["onnx", "compile=aot_eager+bf16"])
def test_other_targets_list_them_as_not_checked(on):
    assert "random ops" in passes(noisy(), torch.randn(4, 8), on=on).unchecked


def test_a_fault_beside_dropout_is_caught():
    def sigmoid(node):
        if node.target is torch.tanh:
            node.target = torch.sigmoid

    found = result(noisy(), torch.randn(4, 8), on=backend(sigmoid))
    assert blamed(found) == ("body.0", "tanh", "forward")


def test_a_wrong_dropout_rate_is_caught():
    model = Around(Apply(lambda m, x: F.dropout(x, 0.5 if torch.compiler.is_exporting() else 0.1)))
    found = result(model, torch.randn(4, 8), on="export")
    assert blamed(found) == ("body.1", "dropout", "forward")


def test_draws_that_cannot_be_replaced_are_a_skip():
    found = result(nn.FractionalMaxPool2d(2, 3), torch.randn(1, 2, 8, 8), on="onnx")
    assert found.status == "skip" and "random" in found.reason
