"""Saved files: running them, and pairing their inputs and outputs with the model's."""

import subprocess
import sys

import numpy as np
import onnx
import onnx_kit
import onnxruntime
import pytest
import torch
from kit import Apply, blamed, passes, result
from onnx_kit import blocks, change_weight, exported, nodes, written
from torch import nn

from torchparity import UsageError, check

pytestmark = pytest.mark.filterwarnings("ignore")
on, exports, proto = onnx_kit.on, onnx_kit.exports, onnx_kit.proto


class Pair(nn.Module):
    def forward(self, left, right, unused=None):
        return {"gap": left - right, "ratio": left / (right * right + 1), "total": left.sum(0)}


def test_a_healthy_file_with_external_data(proto, on):
    target = on(proto, save_as_external_data=True, location="weights", size_threshold=512)
    found = passes(*blocks(), on=target)
    assert (found.checked, list(found.unchecked)) == (["outputs"], ["gradients", "state"])


def test_random_outputs_are_not_checked(tmp_path, on):
    model, x = Apply(lambda m, x: (x.exp(), x + torch.randn_like(x))), torch.randn(3, 4)
    target = on(exported(model, x, folder=tmp_path))
    assert "random draws" in passes(model, x, on=target).unchecked["output.1"]
    assert result(lambda x: (x.exp(), x), x, on=target).status == "fail"


def test_half_precision(tmp_path, on):
    model, x = blocks()
    assert result(model, x, on=on(exported(model, x, folder=tmp_path)) + "+fp16").status == "skip"
    proto = exported(blocks()[0].half(), x.half(), folder=tmp_path)
    passes(model, x, on=on(proto) + "+fp16")
    assert "add +fp16" in result(model, x, on=on(proto)).notes[0]
    change_weight(
        proto, nodes(proto, "MatMul")[3].input[1], lambda weight: weight * np.float16(1.2)
    )
    assert blamed(result(model, x, on=on(proto) + "+fp16")) == ("1.down", "linear", "forward")


PAIR = "d = Sub(left, right) s = Mul(right, right) one = Constant<value_float = 1.0>()"
PAIR += " t = Add(s, one) q = Div(left, t) zero = Constant<value_ints = [0]>()"
PAIR += " sum = ReduceSum<keepdims = 0>(left, zero)"


def pair(outputs, inputs="left right"):
    """`outputs` gives the value of `PAIR` for each output's name."""
    signature = [", ".join(f"float[] {n}" for n in names) for names in (inputs.split(), outputs)]
    body = " ".join([PAIR, *(f"{name} = Identity({value})" for name, value in outputs.items())])
    return written("({}) => ({})".format(*signature), body)


def operands():
    return Pair(), torch.randn(3, 4), torch.randn(3, 4), torch.ones(1)


def test_names_pair_what_is_in_another_order(on):
    proto = pair({"total": "sum", "debug": "t", "ratio": "q", "gap": "d"}, inputs="right left")
    found = passes(*operands(), on=on(proto))
    assert found.notes == [
        "the file has no input for unused",
        "eager has nothing to compare with the file's 'debug'",
    ]


def test_outputs_that_the_file_lacks_are_not_checked(on):
    found = passes(*operands(), on=on(pair({"ratio": "q", "anything": "sum"})))
    assert found.unchecked["output.gap"] == "the file has no such output"
    assert result(*operands(), on=on(pair({"ratio": "d"}))).status == "fail"


@pytest.mark.parametrize("names", [("gap", "ratio", "total"), ("a", "b", "c")])
def test_swapped_outputs_fail(on, names):
    found = result(*operands(), on=on(pair(dict(zip(names, ("q", "d", "sum"), strict=True)))))
    assert (found.status, blamed(found)[1]) == ("fail", "sub")
    assert "returns eager's output.ratio for output.gap" in found.culprit.detail


def test_a_wrong_shape_fails(on):
    found = result(*operands(), on=on(pair({"a": "d", "b": "q", "c": "d"})))
    assert [(d.name, d.kind) for d in found.differences] == [("output.total", "shape")]


@pytest.mark.parametrize("outputs", [{"a": "q"}, {"c": "sum", "a": "q", "b": "d"}])
def test_ambiguous_outputs_are_refused_until_they_are_named(on, outputs):
    with pytest.raises(UsageError, match=r"ambiguous.*same shape.*--rename"):
        result(*operands(), on=on(pair(outputs)))
    passes(*operands(), on=on(pair(outputs)), rename={"output.ratio": "a"})


def test_unnamed_inputs(tmp_path, on):
    def lookup(ids, unused, scale):
        return ids * scale.sum()

    body = "s = ReduceSum<keepdims = 0>(p) f = Cast<to = 1>(q) y = Mul(f, s)"
    target = on(written("(float[4] p, int32[N] q) => (float[N] y)", body))
    ids, scale = torch.arange(3), torch.randn(4)
    passes(lookup, ids, torch.randn(5), scale, on=target)
    with pytest.raises(UsageError, match="'p' is ambiguous: it could be unused or scale"):
        result(lookup, ids, torch.randn(4), scale, on=target)
    passes(lookup, ids, torch.randn(4), scale, on=target, rename={"scale": "p"})
    with pytest.raises(UsageError, match=r"the file needs 'p' \(float32 \[4\]\)"):
        result(lambda ids: ids * 2.0, ids, on=target)
    assert "cannot hold" in result(lookup, ids << 40, torch.randn(5), scale, on=target).reason


def test_torchscript_numbers_the_inputs_that_it_keeps(tmp_path, on):
    model, args = Apply(lambda m, a, b, c: (a - c, a.argmax())), torch.randn(3, 4).unbind()
    proto = exported(model, *args, folder=tmp_path)
    assert len(proto.graph.input) == 2
    passes(model, *args, on=on(proto))


def test_sequences_integers_and_bfloat16(on):
    body = "parts = SplitToSequence(x) i = ArgMax<keepdims = 0>(x) best = Cast<to = 6>(i)"
    proto = written("(float[2] x) => (seq(float[1]) parts, int32 best)", body)
    passes(lambda x: (x.split(1), x.argmax()), torch.randn(2), on=on(proto))
    proto = written("(bfloat16[2, 3] x) => (bfloat16[3, 2] y)", "y = Transpose(x)")
    passes(torch.t, torch.randn(2, 3), on=on(proto) + "+bf16")


def test_another_size_is_refused(on):
    target = on(written("(float[2, 3] x) => (float[2, 3] y)", "y = Neg(x)"))
    found = result(torch.neg, torch.randn(4, 3), on=target)
    assert found.status == "error" and "built for the shape [2, 3], not [4, 3]" in found.reason
    found = passes(torch.neg, torch.randn(2, 3), on=target, stress=True)
    assert any("built for the shape" in reason for reason in found.unchecked.values())


def test_a_file_that_is_not_whole(exports, tmp_path, on):
    whole, path = exports[False].SerializeToString(), tmp_path / "cut.onnx"
    with pytest.raises(UsageError, match="there is no ONNX file"):
        result(*blocks(), on=f"onnx={path}")
    for length in (0, len(whole) // 2):
        path.write_bytes(whole[:length])
        with pytest.raises(UsageError, match="truncated"):
            result(*blocks(), on=f"onnx={path}")
    target = on(onnx.load_from_string(whole), save_as_external_data=True, location="weights")
    (tmp_path / "weights").write_bytes(b"short")
    with pytest.raises(UsageError, match="weights, which is truncated"):
        result(*blocks(), on=target)


def test_providers(on):
    target, x = on(written("(float[2] x) => (float[2] y)", "y = Neg(x)")), torch.randn(2)
    here = onnxruntime.get_available_providers()
    for spelling in ("cpu", "CPUExecutionProvider", "cpuexecutionprovider"):
        passes(torch.neg, x, on=target, provider=spelling)
    with pytest.raises(UsageError, match="did you mean 'cuda'"):
        result(torch.neg, x, on=target, provider="cudaa")
    absent = next(name for name in onnxruntime.get_all_providers() if name not in here)
    found = result(torch.neg, x, on=target, provider=absent)
    assert found.status == "skip" and f"has no {absent}" in found.reason
    if "AzureExecutionProvider" in here:  # which computes nothing itself
        for way in (target, "onnx"):
            found = result(torch.neg, x, on=way, provider="azure")
            assert found.status == "skip" and "left every node to the CPU" in found.reason


def test_the_exporter_is_not_imported(on):
    target = on(written("(float[2] x) => (float[2] y)", "y = Abs(x)"))
    script = f"""
import sys, torch, torchparity
assert torchparity.check(torch.neg, (torch.ones(2),), on={target!r}).results[0].culprit.op == "neg"
assert "onnxscript" not in sys.modules and "torch.onnx" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.hub
def test_a_published_file():
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    report = check("hf:sentence-transformers/all-MiniLM-L6-v2", on=f"onnx={path}")
    assert report.ok and "output.pooler_output" in report.results[0].unchecked
