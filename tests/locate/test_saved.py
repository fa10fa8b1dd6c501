"""Locating what was edited in a saved ONNX file."""

import numpy as np
import onnx
import onnx_kit
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from kit import Apply, Around, blamed, passes, result
from onnx import helper
from onnx_kit import blocks, change_weight, exported, nodes, written
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore")
on, exports, proto = onnx_kit.on, onnx_kit.exports, onnx_kit.proto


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
    assert found.culprit.file == onnx_kit.__file__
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
