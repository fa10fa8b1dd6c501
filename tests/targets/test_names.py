import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from kit import result

from torchparity import UsageError
from torchparity.targets import names, words


@given(st.permutations(["export", "cpu", "amp-bf16"]), st.sampled_from([str.upper, str.lower]))
def test_words_go_in_any_order_and_case(order, case):
    target = names.parse(case("+".join(order)))
    assert type(target.way).__name__ == "Export"
    assert (target.precision.dtype, target.precision.how) == (torch.bfloat16, "autocast")


@given(st.text("abcdefgnopux16+=:-_ ,", max_size=16))
def test_any_text_is_a_target_or_a_clear_refusal(text):
    try:
        targets = [names.parse(name) for name in words.split(text)]
    except (UsageError, names.Uncheckable) as refusal:
        assert str(refusal)
    else:
        assert all(target.device.type == "cpu" for target in targets)


def test_lists():
    assert words.split(["export, compile + bf16", "onnx;export"]) == [
        "export",
        "compile+bf16",
        "onnx",
    ]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("onxx", "did you mean 'onnx'"),
        ("cpu+float16", "did you mean 'fp16'"),
        ("compile=aot_eagre", "did you mean 'aot_eager'"),
        ("fp16+bf16", "more than one precision"),
        ("export=x", "takes no option"),
    ],
)
def test_wrong_names(name, message):
    with pytest.raises(UsageError, match=message):
        names.parse(name)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setattr(names, "find_spec", lambda package: None)
    found = result(torch.sin, torch.ones(2), on="onnx")
    assert found.status == "skip" and 'pip install "torchparity[onnx]"' in found.reason


def test_spellings_of_one_target():
    assert words.split("export | BF16 + Cpu") == ["export", "BF16+Cpu"]
    assert words.canonical("CPU+Amp_BF16+Export") == words.canonical("export+amp-bf16")
