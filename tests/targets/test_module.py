"""This file holds both the models and their twins."""

from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from torchparity import check
from torchparity.core.errors import UsageError

EXAMPLE = Path(__file__).parents[2] / "examples/port"


class Stage(nn.Module):
    def __init__(self, width, eps=1e-5):
        super().__init__()
        self.fc, self.norm = nn.Linear(width, width), nn.BatchNorm1d(width, eps)

    def forward(self, x):
        return x + F.gelu(self.norm(self.fc(x)))


class Model(nn.Module):
    def __init__(self, width=6):
        super().__init__()
        self.first, self.second = Stage(width), Stage(width)
        self.drop = nn.Dropout(0.25)

    def forward(self, x):
        return self.drop(self.second(self.first(x)))


class ByHand(Stage):
    def forward(self, x):
        y = self.norm((self.fc.weight @ x.T).T + self.fc.bias)
        return x + y * 0.5 * (1 + torch.erf(y / 2**0.5))


class Tanh(Stage):
    def forward(self, x):
        return x + F.gelu(self.norm(self.fc(x)), approximate="tanh")


class Transposed(Stage):
    def forward(self, x):
        return x + F.gelu(self.norm(x @ self.fc.weight + self.fc.bias))


class Detached(Stage):
    def forward(self, x):
        return x.detach() + F.gelu(self.norm(self.fc(x)))


class Raising(Stage):
    def forward(self, x):
        raise NotImplementedError("not yet")


def with_second(stage):
    twin = Model()
    twin.second = stage
    return twin


by_hand, tanh, transposed, detached, raising = (
    with_second(cls(6)) for cls in (ByHand, Tanh, Transposed, Detached, Raising)
)
eps, wide, momentum, frozen, extra, rate = (Model() for _ in range(6))
eps.second.norm.eps = 1e-3
wide.second.fc = nn.Linear(6, 7)
momentum.second.norm.momentum = 0.2
frozen.second.fc.weight.requires_grad_(False)
extra.second.gain = nn.Parameter(torch.ones(1))
rate.drop.p = 0.5


class Renamed(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.stages = nn.Sequential(Stage(size), Stage(size, eps=1e-5 if size == 6 else 0.1))

    def forward(self, x):
        return F.dropout(self.stages(x), 0.25, self.training)


class Columns(Model):
    """Its dropout sees the values in another order, so one seed drops other ones."""

    rate = 0.25

    def forward(self, x):
        return F.dropout(self.second(self.first(x)).T.contiguous(), self.rate, self.training).T


class ColumnsAtAnotherRate(Columns):
    rate = 0.3


class AlwaysDropping(Model):
    def forward(self, x):
        return F.dropout(self.second(self.first(x)), 0.25)


def against(twin, width=6, on="", **options):
    args, on = (torch.randn(16, width),), f"module={__file__}:{twin}{on}"
    return check(Model, args, on=on, init={"width": width}, **options).results[0]


def test_a_rewrite_passes():
    result = against("by_hand")
    assert result.status == "pass" and {"gradients", "state"} <= set(result.checked)
    assert any("init.first.fc.weight" in note for note in result.notes)
    assert against("by_hand", strict_init=True).status == "fail"
    assert against("Model", 5, strict_init=True).status == "pass"
    assert against("by_hand", on="+bf16").status == "pass"


@pytest.mark.parametrize(
    ("twin", "status", "module", "op", "phase"),
    [
        ("eps", "fail", "second.norm", "batch_norm", "forward"),
        ("tanh", "fail", "second", "gelu", "forward"),
        ("transposed", "fail", "second.fc", "linear", "forward"),
        ("detached", "fail", "second", None, "backward"),
        ("momentum", "fail", "second.norm", "batch_norm", "forward"),
        ("frozen", "fail", "second.fc", "linear", "backward"),
        ("rate", "fail", "drop", "dropout", "forward"),
        ("wide", "fail", "second.fc", None, "forward"),
        ("extra", "fail", "second", None, "forward"),
        ("raising", "error", "second", None, "forward"),
    ],
)
def test_a_fault_is_placed(twin, status, module, op, phase):
    result = against(twin)
    culprit = result.culprit
    assert (result.status, culprit.module, culprit.op, culprit.phase) == (status, module, op, phase)


def test_names_are_explained_and_renamed():
    assert "--rename first=stages.0" in against("Renamed").reason
    rename = {"first": "stages.0", "second": "stages.1", "third": "x"}
    result = against("Renamed", rename=rename)
    assert (
        result.status == "pass" and "the model has nothing called third to rename" in result.notes
    )
    assert against("Renamed", 5, rename=rename).culprit.module == "second.norm"


def test_an_attribute_that_the_twin_lacks_is_not_called_checked():
    model = Model()
    model.depth = 2
    report = check(model, (torch.randn(4, 6),), on=f"module={__file__}:Model", strict_init=True)
    assert report.ok and "option.depth" in report.results[0].unchecked


def test_the_other_mode_is_checked():
    assert against("AlwaysDropping", train=True).status == "pass"
    assert against("AlwaysDropping").status == "fail"


def test_dropout_in_another_order_is_left_out_but_another_rate_is_not():
    result = against("Columns")
    assert result.status == "pass" and "random ops" in result.unchecked
    assert against("ColumnsAtAnotherRate").status == "fail"


def cubed(x):
    return x * x * x


def test_functions_can_be_twins():
    on, args = f"module={__file__}:cubed", (torch.randn(5),)
    assert check(lambda x: x**3, args, on=on).ok
    assert check(lambda x: x**2, args, on=on).results[0].culprit.op == "pow"


def test_the_fault_in_the_example_is_placed():
    result = check(f"{EXAMPLE}/model.py:build", on=f"module={EXAMPLE}/rewrite.py:Net").results[0]
    assert (result.culprit.module, result.culprit.op) == ("attention", "matmul")


def test_a_wrong_name_is_refused():
    with pytest.raises(UsageError, match="did you mean 'Renamed'"):
        against("Renamd")
