import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from trace_kit import assert_same_run, faithful

from torchparity.trace import symbolic_trace

BOTH = [False, True]


class Chosen(nn.Module):
    def __init__(self, bias):
        super().__init__()
        options = {"bias": bias, "padding": 1, "stride": 2, "dilation": 2, "groups": 3}
        self.fc = nn.Linear(3, 3, bias=bias)
        self.down, self.up = nn.Conv2d(3, 6, 3, **options), nn.ConvTranspose2d(3, 6, 3, **options)

    def forward(self, x, select):
        return checkpoint(self.down if select else self.up, self.fc(x), use_reentrant=True)


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("shape", [(3, 3, 3), (3, 3, 3, 3)])
def test_a_checkpointed_convolution_chosen_by_a_concrete_tensor(shape, device):
    for bias, split, choice in itertools.product(BOTH, BOTH, [0.0, 1.0]):
        model, select = Chosen(bias), torch.tensor([choice])
        example = {"x": torch.rand(shape, device=device)}
        gm = symbolic_trace(model, {"select": select}, example, True, split)
        assert_same_run(gm, model, torch.rand(shape), fixed={"select": select})
        assert ("+" in gm.code) == (bias and split)
        assert "*" not in gm.code and "select" not in gm.code


@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular", "transposed"])
@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_convolutions(dimensions, mode):
    options = {"groups": 2, "stride": 2, "dilation": 2, "padding": 1}
    if mode == "transposed":
        layer = getattr(nn, f"ConvTranspose{dimensions}d")(2, 4, 2, output_padding=1, **options)
    else:
        layer = getattr(nn, f"Conv{dimensions}d")(2, 4, 2, padding_mode=mode, **options)
    for model in (layer, nn.Sequential(layer)):
        gm = faithful(model, torch.randn(4, 2, *[3] * dimensions), bias_addition_split=True)
        assert gm.code.count("+") == 1 and "*" not in gm.code
    gm = faithful(model, torch.randn(2, *[3] * dimensions), bias_addition_split=True)
    assert gm.code.count("+") == 1


def test_functions_with_keywords():
    def model(x, w, b):
        y = F.conv1d(input=x, weight=w, bias=b, padding="same")
        return F.linear(torch.conv_transpose1d(y, w, b, 2), w.new_ones(2, 11), bias=b)

    args = [torch.randn(shape, requires_grad=True) for shape in ((2, 5), (2, 2, 3), (2,))]
    assert faithful(model, *args, bias_addition_split=True).code.count("+") == 3


@pytest.mark.parametrize("split", BOTH)
@pytest.mark.parametrize("name", ["addmm", "addbmm", "baddbmm"])
def test_products(name, split):
    for alpha, beta, owner in itertools.product([1, 2], [0, 1, 2], [torch, torch.Tensor]):

        def model(bias, x, alpha=alpha, beta=beta, owner=owner):
            return getattr(owner, name)(bias, x, x, alpha=alpha, beta=beta)

        x = torch.randn((3, 3) if name == "addmm" else (2, 3, 3), requires_grad=True)
        bias = torch.randn(3) if beta else torch.tensor([torch.nan, torch.inf, 1])
        gm = symbolic_trace(model, None, {"bias": bias, "x": x}, bias_addition_split=split)
        torch.testing.assert_close(gm(bias, x), model(bias, x))
        assert_same_run(gm, model, torch.randn(3, requires_grad=True), x)
        assert ("+" in gm.code) == split
        assert ("*" in gm.code) == (split and (alpha, beta) != (1, 1))


@pytest.mark.parametrize(("alpha", "beta"), list(itertools.product([1, 2], repeat=2)))
def test_addmm_of_one_tensor(alpha, beta):
    x = torch.rand(3, 3, requires_grad=True)
    faithful(lambda x: torch.addmm(x, x, x, alpha=alpha, beta=beta), x, bias_addition_split=True)
    faithful(lambda x: (x * 1).addmm_(x, mat2=x, beta=beta), x, bias_addition_split=True)


def test_the_bias_does_not_widen_the_result_under_autocast():
    gm = faithful(nn.Sequential(nn.Linear(3, 3)), torch.randn(2, 3), bias_addition_split=True)
    with torch.autocast("cpu"):
        assert gm(torch.randn(2, 3)).dtype == torch.bfloat16


def test_layers_inside_torchs_own_containers():
    model = nn.Sequential(nn.TransformerEncoderLayer(4, 2, 8, dropout=0))
    gm = faithful(model, torch.randn(3, 2, 4), bias_addition_split=True)
    assert "linear1.bias" in gm.code and "linear2.bias" in gm.code
