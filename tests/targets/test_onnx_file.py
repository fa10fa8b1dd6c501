"""Saved files: running them, pairing their inputs and outputs, and locating what was edited."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from kit import Apply, Around, blamed, passes, result
from onnx import helper, numpy_helper
from torch import nn

from torchparity import UsageError, check

pytestmark = pytest.mark.filterwarnings("ignore")


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down, self.norm = nn.Linear(8, 32), nn.Linear(32, 8), nn.LayerNorm(8)

    def forward(self, x):
        hidden = F.gelu(self.up(x))
        return self.norm(x + self.down(hidden))


class Pair(nn.Module):
    def forward(self, left, right, unused=None):
        return {"gap": left - right, "ratio": left / (right * right + 1), "total": left.sum(0)}


def blocks():
    torch.manual_seed(0)
    return nn.Sequential(Block(), Block(), Block()).eval(), torch.randn(2, 5, 8)


def exported(model, *args, folder, dynamo=False, **options):
    path = folder / "exported.onnx"
    torch.onnx.export(model.eval(), args, path, dynamo=dynamo, verbose=False, **options)
    return onnx.load(path)


def written(signature, body):
    return onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : 20]> graph {signature} {{ {body} }}'
    )


def nodes(proto, op):
    return [node for node in proto.graph.node if node.op_type == op]


def change_weight(proto, name, change):
    tensor = next(tensor for tensor in proto.graph.initializer if tensor.name == name)
    tensor.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(tensor)), name))


def strip(proto):
    names = {"": ""}

    def anonymous(name):
        return names.setdefault(name, f"v{len(names)}")

    graph = proto.graph
    del graph.value_info[:]
    for value in [*graph.input, *graph.output, *graph.initializer]:
        value.name = anonymous(value.name)
    for node in graph.node:
        node.name = node.doc_string = ""
        del node.metadata_props[:]
        node.input[:], node.output[:] = ([*map(anonymous, n)] for n in (node.input, node.output))


@pytest.fixture
def on(tmp_path):
    def save(proto, **options):
        onnx.save(proto, tmp_path / "Saved.onnx", **options)
        return f"onnx={tmp_path / 'Saved.onnx'}"

    return save


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    return {
        d: exported(*blocks(), folder=folder, dynamo=d, opset_version=20) for d in (True, False)
    }


@pytest.fixture(params=[True, False], ids=["dynamo", "torchscript"])
def proto(request, exports):
    return onnx.load_from_string(exports[request.param].SerializeToString())


def test_a_healthy_file_with_external_data(proto, on):
    target = on(proto, save_as_external_data=True, location="weights", size_threshold=512)
    found = passes(*blocks(), on=target)
    assert (found.checked, list(found.unchecked)) == (["outputs"], ["gradients", "state"])


def tanh_gelu(proto):
    node = nodes(proto, "Gelu")[1]
    del node.attribute[:]
    node.attribute.append(helper.make_attribute("approximate", "tanh"))
    return "1", "gelu"


def other_weight(proto):
    change_weight(proto, nodes(proto, "MatMul")[3].input[1], lambda weight: weight * 1.01)
    return "1.down", "linear"


def other_epsilon(proto):
    node = nodes(proto, "LayerNormalization")[2]
    next(attribute for attribute in node.attribute if attribute.name == "epsilon").f = 1e-3
    return "2.norm", "layer_norm"


def dropped_op(proto):
    gelu = nodes(proto, "Gelu")[0]
    nodes(proto, "MatMul")[1].input[0] = gelu.input[0]
    proto.graph.node.remove(gelu)
    return "0", "gelu"


def two_faults(proto):
    other_epsilon(proto)
    return other_weight(proto)


def every_weight(proto):
    for node in nodes(proto, "MatMul"):
        change_weight(proto, node.input[1], lambda weight: weight[::-1].copy())
    return "0.up", "linear"


@pytest.mark.parametrize("stripped", [False, True])
@pytest.mark.parametrize(
    "edit", [tanh_gelu, other_weight, other_epsilon, dropped_op, two_faults, every_weight]
)
def test_an_edit_is_located(proto, on, edit, stripped):
    module, op = edit(proto)
    if stripped:
        strip(proto)
    target = on(proto, save_as_external_data=True, location="weights", size_threshold=512)
    found = result(*blocks(), on=target)
    assert (found.status, blamed(found)) == ("fail", (module, op, "forward"))
    assert found.culprit.file == __file__
    assert ("gelu" if op == "gelu" else module.partition(".")[2]) in found.culprit.source


def test_metadata_finds_the_owner_of_a_node_that_was_added(proto, on):
    norm = nodes(proto, "LayerNormalization")[0]
    added = helper.make_node("Softsign", ["inner"], norm.output, f"{norm.name}_extra")
    added.metadata_props.extend(norm.metadata_props)
    norm.output[0] = "inner"
    proto.graph.node.append(added)  # out of order
    assert blamed(result(*blocks(), on=on(proto))) == ("0.norm", "layer_norm", "forward")


def test_layers_are_measured_on_identical_inputs(proto, on):
    other_weight(proto)
    layers = result(*blocks(), on=on(proto), layers=True).layers
    assert [layer.module for layer in layers if layer.wrong] == ["1.down"]
    assert len(layers) == 9 and all((layer.ratio > 20) == layer.wrong for layer in layers)


def test_a_file_from_the_optimiser_with_fused_ops(tmp_path, on):
    layers = [(nn.Conv2d(3, 3, 3), nn.BatchNorm2d(3), nn.ReLU(inplace=True)) for _ in range(3)]
    model, x = nn.Sequential(*(nn.Sequential(*layer) for layer in layers)), torch.randn(2, 3, 9, 9)
    model(x * 5)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(exported(model, x, folder=tmp_path).SerializeToString(), options)
    proto = onnx.load(tmp_path / "fused.onnx")
    passes(model, x, on=on(proto))
    change_weight(proto, nodes(proto, "FusedConv")[1].input[1], lambda weight: weight * 1.1)
    strip(proto)
    assert blamed(result(model, x, on=on(proto))) == ("1.0", "conv2d", "forward")


def test_a_lost_epsilon_is_blamed_on_the_addition(tmp_path, on):
    def unit(m, x):
        return x * (x.square().sum(-1, keepdim=True) + 1e-10).rsqrt()

    model, x = Around(Apply(unit)), torch.randn(4, 8)
    x[1] = 0
    proto = exported(model, x, folder=tmp_path)
    add = nodes(proto, "Add")[0]
    add.CopyFrom(helper.make_node("Identity", add.input[:1], add.output))
    module, op, _ = blamed(result(model, x, on=on(proto)))
    assert (module, op) == ("body.1", "add")


@pytest.mark.parametrize("named", [False, True])
def test_a_node_that_raises_is_located(tmp_path, on, named):
    model, x = (
        Around(Apply(lambda m, x: x.reshape(len(x), 2, 4).flip(1).flatten(1))),
        torch.randn(4, 8),
    )
    axes = {"input_names": ["x"], "dynamic_axes": {"x": [0]}}
    proto = exported(model, x, folder=tmp_path, **axes)  # `len` is traced as a constant
    if not named:
        strip(proto)
    found = result(model, x, on=on(proto), inputs=[(torch.randn(3, 8),)])
    assert (found.status, blamed(found)) == ("error", ("body.1", "reshape", "forward"))


def test_a_kink_is_not_a_fault_and_hides_none(tmp_path, on):
    def parity(m, x):
        return F.gelu((m.wide(x) * 3000).floor() % 2)

    model, x = Apply(parity, wide=nn.Linear(256, 64)), torch.randn(2048, 256)
    proto = exported(model, x, folder=tmp_path, opset_version=20)
    passes(model, x, on=on(proto), no_grad=True)
    nodes(proto, "Gelu")[0].attribute[0].s = b"tanh"
    assert blamed(result(model, x, on=on(proto), no_grad=True)) == ("", "gelu", "forward")


def test_a_noisy_op_is_not_a_wrong_layer(tmp_path, on):
    model = nn.Sequential(nn.LayerNorm(300), nn.Linear(300, 8), nn.GELU())
    x = torch.randn(4, 300) + 100  # the mean cancels most of the digits
    proto = exported(model, x, folder=tmp_path, opset_version=20)
    gelu = nodes(proto, "Gelu")[0]
    gelu.CopyFrom(helper.make_node("Relu", gelu.input, gelu.output))
    found = result(model, x, on=on(proto), layers=True)
    assert (
        [layer.module for layer in found.layers if layer.wrong] == [found.culprit.module] == ["2"]
    )


def test_a_fault_of_the_runtimes_optimiser(on):
    """It moves the scale to after the product, which then overflows."""
    body = "c = Constant<value = float {1e-20}>() small = Mul(x, c) y = MatMul(small, w)"
    target = on(written("(float[4, 4] x, float[4, 4] w) => (float[4, 4] y)", body))
    x, w = torch.rand(4, 4) * 1e25, torch.rand(4, 4) * 1e20
    session = onnxruntime.InferenceSession(target.removeprefix("onnx="))
    if np.isfinite(session.run(None, {"x": x.numpy(), "w": w.numpy()})[0]).all():
        pytest.skip("the optimiser no longer has this fault")
    culprit = result(lambda x, w: (x * 1e-20) @ w, x, w, on=target).culprit
    assert culprit.stage == "ONNX Runtime's graph optimiser" and "FusedMatMul" in culprit.detail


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
