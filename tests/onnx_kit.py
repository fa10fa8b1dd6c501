"""Saved ONNX files for tests: a model, fixtures that export it, and ways to edit it."""

import onnx
import pytest
import torch
import torch.nn.functional as F
from onnx import numpy_helper
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down, self.norm = nn.Linear(8, 32), nn.Linear(32, 8), nn.LayerNorm(8)

    def forward(self, x):
        hidden = F.gelu(self.up(x))
        return self.norm(x + self.down(hidden))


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
