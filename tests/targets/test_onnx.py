import os

import pytest
import torch
import torch.nn.functional as F
import zoo
from kit import Apply, Around, blamed, passes, result
from torch import nn


def confirm_upstream_fault(model, *args):
    program = torch.onnx.export(model.eval(), args, verbose=False)
    if torch.allclose(program(*args)[0], model(*args), atol=1e-4):
        pytest.skip("the exporter no longer has this fault")


def test_a_healthy_transformer():
    model, args = zoo.encoder()
    found = passes(model.eval(), *args, on="onnx")
    assert (found.checked, list(found.unchecked)) == (["outputs"], ["gradients", "state"])


def test_a_dropped_option():
    pool = Apply(lambda m, x: F.avg_pool2d(x.exp(), 3, 1, 1, divisor_override=5) + 1)
    model, x = Around(pool), torch.randn(2, 2, 6, 8)
    confirm_upstream_fault(model, x)
    assert blamed(result(model, x, on="onnx")) == ("body.1", "avg_pool2d", "forward")


def test_a_dropped_epsilon_is_blamed_on_the_addition():
    def unit(m, x):
        size = x.square().sum(-1, keepdim=True) + 1e-10
        return x * size.rsqrt()

    model, x = Around(Apply(unit)), torch.randn(4, 8)
    x[1] = 0
    confirm_upstream_fault(model, x)
    found = result(model, x, on="onnx")
    assert blamed(found) == ("body.1", "add", "forward")
    assert found.differences[0].kind == "nonfinite"


def test_lost_state_fails_only_if_a_later_output_shows_it():
    def remember(m, x):
        m.seen.add_(x.detach().sum(0))
        return x + m.seen if m.uses_it else x * 2

    inner = Apply(remember, seen=torch.zeros(8))
    inner.uses_it = False
    assert "state" in passes(Around(inner), torch.randn(4, 8), on="onnx").unchecked
    inner.uses_it = True
    found = result(Around(inner), torch.randn(4, 8), on="onnx")
    assert blamed(found) == ("body.1", "add_", "forward")
    assert found.differences[0].probe == "second call"


def test_a_branch_that_only_the_exporter_takes():
    def activation(m, x):
        if torch.onnx.is_in_onnx_export():
            return F.gelu(x, approximate="tanh")
        return F.gelu(x)

    found = result(Around(Apply(activation)), torch.randn(4, 8), on="onnx")
    assert blamed(found) == ("body.1", "gelu", "forward")
    assert "approximate" in found.culprit.source


def test_an_op_that_cannot_be_exported():
    model = Around(Apply(lambda m, x: torch.special.bessel_j0(x.detach().exp()) * 2))
    found = result(model, torch.randn(4, 8), on="onnx")
    assert (found.status, blamed(found)) == ("error", ("body.1", "special_bessel_j0", "forward"))


def test_strided_unused_and_complex_arguments():
    def mixed(x, unused, z):
        return x * 2, z * z, x > 0

    z = torch.randn(3, dtype=torch.complex64)
    passes(mixed, torch.randn(3, 5).t(), torch.ones(2), z, on="onnx")


def test_in_half_precision():
    passes(Around(nn.LayerNorm(8)), torch.randn(4, 8), on="onnx+fp16")


def test_a_long_running_sum_is_no_false_alarm():
    passes(lambda x: (x.sigmoid().cumsum(0) * 0.6).sin(), torch.randn(4000, 8), on="onnx")


def test_a_sigmoid_that_a_probe_saturates_is_no_false_alarm():
    found = passes(lambda x: (-x).sigmoid(), torch.rand(4, 8), on="onnx", stress=True)
    assert "offset" in found.probes


def test_the_exporters_own_line_is_not_blamed():
    model = Around(Apply(lambda _, x: x.roll(int(torch.randint(0, 6, ())), 1)))
    assert result(model, torch.randn(3, 8), on="onnx").culprit.file.startswith(
        os.path.dirname(os.path.dirname(__file__))
    )
