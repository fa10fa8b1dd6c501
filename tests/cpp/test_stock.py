from pathlib import Path

import pytest
import torch
from torch import nn

from torchparity import catalog, check, sweep
from torchparity.catalog.names import public_classes
from torchparity.cpp import constructors, headers, recipes

TABLE = Path(__file__).parents[2] / "docs/cpp-parity.md"
CASES = {case.id: case for case in catalog.cases()}


def on_cpp(model, *args, on="cpp", **options):
    return check(model, args or None, on=on, **options).results[0]


def test_every_class_of_both_sides_is_in_the_catalogue():
    shared = {cls.__name__ for cls in public_classes("torch.nn") if constructors.has_twin(cls)}
    assert len(shared) > 125
    assert shared <= {case.group for case in CASES.values()}
    assert headers.stock().keys() <= shared


@pytest.mark.skipif(
    torch.__version__ < "2.13" or torch.__version__ >= "2.14",
    reason="the parity table records torch 2.13",
)
def test_the_published_table_holds():
    report = sweep(
        on="cpp", only=["[A-EG-Z]*", "F[a-z]*"], table=TABLE, fresh=True, search_time=1e-3
    )
    assert not report.problems
    assert sum(result.status == "pass" for result in report.results) > 700


def test_a_sequential_passes_in_both_modes_with_its_own_state():
    model = nn.Sequential(
        nn.Conv2d(3, 4, (3, 5), padding="same", bias=False),
        nn.BatchNorm2d(4, momentum=None),
        nn.ReLU(inplace=True),
        nn.Upsample(scale_factor=2),
        nn.Sequential(nn.Dropout(0.3), nn.AdaptiveAvgPool2d((None, 2)), nn.Flatten(2)),
        nn.Upsample(size=5),
        nn.LSTM(5, 3),
    ).double()
    model[1].running_mean.normal_()
    result = on_cpp(model, torch.randn(2, 3, 4, 4).double())
    assert result.status == "pass", result
    assert {"constructor", "init", "gradients", "state", "eval mode"} <= set(result.checked)


def test_a_fault_of_libtorch_is_placed_in_a_sequential():
    conv = nn.Conv2d(2, 2, (1, 3), padding="same", padding_mode="reflect")
    result = on_cpp(nn.Sequential(nn.Tanh(), conv, nn.Tanh()), torch.randn(1, 2, 5, 5))
    assert (result.status, result.culprit.module, result.culprit.op) == ("fail", "1", "pad")


@pytest.mark.parametrize(
    ("layer", "name"),
    [
        (nn.RMSNorm(4), "class.RMSNorm"),
        (nn.LayerNorm(4, bias=False), "option.LayerNorm.bias"),
        (nn.Softmax(), "option.Softmax.dim"),
    ],
)
def test_what_libtorch_lacks_is_a_finding(layer, name):
    result = on_cpp(nn.Sequential(nn.Tanh(), layer), torch.randn(2, 4))
    assert (result.status, result.differences[0].name, result.culprit.module) == ("fail", name, "1")


def test_an_option_that_is_not_used_is_a_note():
    result = on_cpp(nn.LayerNorm(4), torch.randn(2, 4))
    assert result.status == "pass" and "LayerNorm's bias: C++ has no such option" in result.notes


def test_a_default_that_differs_is_caught(monkeypatch):
    """As if Python's default eps were 0.1: C++ is then left to its own."""
    real = recipes.default
    monkeypatch.setattr(recipes, "default", lambda c, n: 0.1 if n == "eps" else real(c, n))
    result = on_cpp(nn.GroupNorm(2, 4, eps=0.1), torch.randn(2, 4))
    constructors.stock_gaps.cache_clear()
    assert result.status == "fail" and "option.eps" in [d.name for d in result.differences]


class Own(nn.Linear):
    pass


def altered():
    layer = nn.TransformerEncoderLayer(4, 2, 4)
    layer.norm2.eps = 0.5
    return layer


@pytest.mark.parametrize(
    ("model", "on", "words"),
    [
        (Own(4, 4), "cpp", "cpp=FILE:CLASS"),
        (torch.tanh, "cpp", "this is a function"),
        (altered(), "cpp", "changed after construction"),
        (nn.RReLU(), "cpp+bf16", "random draws"),
    ],
)
def test_what_has_no_twin_is_skipped(model, on, words):
    result = on_cpp(model, torch.randn(3, 2, 4), on=on)
    assert result.status == "skip" and words in result.reason


def test_dropout_is_left_out_where_the_draws_cannot_be_shared():
    result = on_cpp(nn.Sequential(nn.Linear(4, 4), nn.Dropout()), torch.randn(8, 4), on="cpp+bf16")
    assert result.status == "pass" and "random ops" in result.unchecked


def test_without_a_compiler_it_says_what_to_install(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    result = on_cpp(nn.Tanh(), torch.randn(2))
    assert result.status == "skip" and "apt install g++" in result.reason
