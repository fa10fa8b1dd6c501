import subprocess
import sys

import pytest
import torch
from kit import Apply, Around, blamed, passes, result
from torch import nn
from torch._subclasses import FakeTensorMode

BOTH = pytest.mark.parametrize("on", ["fake", "meta"])


def token_norm():
    return Apply(lambda self, x: self.norm(x.mT).mT, norm=nn.BatchNorm1d(8))


@torch.library.custom_op("torchparity_tests::halves", mutates_args=())
def halves(x: torch.Tensor) -> torch.Tensor:
    return x.contiguous() / 2


halves.register_fake(lambda x: x.new_empty(x.shape, dtype=torch.float64))
halves.register_autograd(lambda _, gradient: gradient / 2)


@BOTH
def test_healthy(on):
    model = nn.Sequential(nn.Conv1d(4, 4, 3), nn.ReLU(inplace=True), nn.Dropout(), nn.Linear(4, 2))
    found = passes(model, torch.randn(2, 4, 6), on=on)
    assert found.checked == ["layouts"] and list(found.unchecked) == ["values"]


def test_wrong_strides_that_no_output_shows(tmp_path):
    x = torch.randn(3, 6, 8)
    with FakeTensorMode():
        assert not nn.BatchNorm1d(8)(torch.empty(3, 6, 8).mT).is_contiguous()  # torch's bug
    found = result(Around(token_norm()), x, on="fake", repro=tmp_path)
    assert (found.status, *blamed(found)) == ("fail", "body.1.norm", "batch_norm", "forward")
    assert found.differences[0].kind == "strides"
    assert subprocess.run([sys.executable, found.culprit.repro], capture_output=True).returncode
    passes(Around(token_norm()), x, on="meta")
    passes(Around(token_norm()), x, on="fake", ignore="*intermediate.body.1.*")


def test_wrong_strides_of_a_gradient():
    model = Around(Apply(lambda self, x: self.norm(x).mT.contiguous(), norm=nn.LayerNorm(8)))
    found = result(model, torch.randn(3, 8, 8), on="fake")
    assert blamed(found) == ("body.1.norm", "layer_norm", "backward")
    passes(model, torch.randn(3, 8, 8), on="fake", no_grad=True)
    passes(model, torch.randn(3, 8, 8), on="meta")


def test_a_custom_op_with_a_wrong_rule():
    found = result(lambda x: halves(x).sin(), torch.randn(3), on="fake")
    assert (found.status, found.culprit.op, found.other_culprits) == ("fail", "halves", [])
    assert found.differences[0].detail == "dtype is float64, expected float32"


@BOTH
def test_an_op_that_needs_data(on):
    model = Around(Apply(lambda _, x: x * x.max().item()))
    found = result(model, torch.randn(3, 8), on=on)
    assert (found.status, *blamed(found)) == ("error", "body.1", "item", "forward")


def test_stress_tries_other_layouts():
    model = nn.Sequential(nn.BatchNorm1d(8))
    passes(model, torch.randn(3, 8, 6), on="fake")
    assert result(model, torch.randn(3, 8, 6), on="fake", stress=True).culprit.probe == "transposed"
    assert "transposed" in passes(model, torch.randn(3, 8, 6), on="meta", stress=True).probes


def test_an_op_that_resizes_its_state():
    from torch.ao import quantization

    model = nn.Sequential(quantization.default_fused_per_channel_wt_fake_quant())
    passes(model, torch.randn(4, 3), on="meta")
    found = result(model, torch.randn(4, 3), on="fake")
    assert blamed(found) == ("0", "fused_moving_avg_obs_fake_quant", "forward")
