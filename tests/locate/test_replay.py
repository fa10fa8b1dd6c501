from unittest import mock

import numpy as np
import pytest
import sim_faults
import torch
from kit import Apply, Around, blamed, on_its_own, passes, result
from torch import nn

from torchparity.sim.device import KERNELS
from torchparity.testing import tensor_pair

aten = torch.ops.aten


def conv3d(x, weight, bias):
    return torch._C._nn.slow_conv3d(x, weight, (3, 3, 3), bias, (1, 1, 1), (1, 1, 1))


def conv3d_arguments(channels, outputs):
    shapes = (1, channels, 4, 14, 14), (outputs, channels, 3, 3, 3), (outputs,)
    return [tensor_pair([np.float32, 30, shape], 0, 1, device="sim")[0] for shape in shapes]


@pytest.mark.parametrize(("channels", "outputs"), [(128, 1), (64, 2), (128, 2), (64, 1)])
@on_its_own
def test_slow_conv3d(channels, outputs):
    found = passes(conv3d, *conv3d_arguments(channels, outputs), on="sim+fp16,sim")
    assert found.checked == ["outputs", "gradients", "state"] and not found.notes


@pytest.mark.parametrize(("on", "factor"), [("sim", 1.001), ("sim+fp16", 1.02)])
@pytest.mark.parametrize("which", ["input", "weight", "bias"])
@on_its_own
def test_a_fault_in_one_gradient_is_named(which, on, factor):
    place, healthy = ["input", "weight", "bias"].index(which), KERNELS["convolution_backward"]

    def faulty(*args):
        return tuple(g * factor if i == place else g for i, g in enumerate(healthy(*args)))

    with mock.patch.dict(KERNELS, convolution_backward=faulty):
        found = result(conv3d, *conv3d_arguments(64, 2), on=on)
    assert blamed(found) == ("", "slow_conv3d", "backward")
    assert [d.name for d in found.differences] == [f"grad.input.{place}"]
    assert f"its {which} gradient" in found.culprit.detail


@on_its_own
def test_every_faulty_op_is_listed():
    faults = {"sin": aten.cos, "tanh_backward": lambda g, y: g, "erf": aten.tanh}
    with mock.patch.dict(KERNELS, faults):
        found = result(Around(Apply(lambda m, x: x.sin().exp().erf())), torch.randn(4, 8), on="sim")
    listed = [(c.module, c.kernel, c.phase) for c in [found.culprit, *found.other_culprits]]
    assert listed[:2] == [("body.1", "sin", "forward"), ("body.1", "erf", "forward")]
    assert ("body.0", "tanh_backward", "backward") in listed and len(listed) == 3


@on_its_own
def test_every_missing_op_is_listed():
    def missing(*args):
        raise NotImplementedError("no kernel")

    with mock.patch.dict(KERNELS, sinh=missing, erf_=missing, tanh_backward=missing):
        found = result(Around(Apply(lambda m, x: x.sinh().erf_())), torch.randn(4, 8), on="sim")
    culprits = [found.culprit, *found.other_culprits]
    assert found.status == "error" and all("does not implement" in c.detail for c in culprits)
    assert {c.kernel for c in culprits} == {"sinh", "erf_", "tanh_backward"}


def _ignores_strides(x):
    x.as_strided((x.numel(),), (1,)).neg_()
    return x


def _writes_both(m, x):
    x = x.clone()
    x[:, ::2].neg_()
    return x.abs() + x


@pytest.mark.parametrize(
    ("kernel", "faulty", "story"),
    [
        ("neg_", _ignores_strides, "memory outside this view"),
        ("neg_", lambda x: (-x, x)[1], "argument `self`"),
        ("abs", lambda x: x.abs_().clone(), "changed it"),
    ],
)
@on_its_own
def test_wrong_writes(kernel, faulty, story):
    with mock.patch.dict(
        KERNELS,
        {kernel: faulty, f"{kernel}.out": lambda x, out: out.resize_(x.shape).copy_(faulty(x))},
    ):
        found = result(Around(Apply(_writes_both)), torch.randn(4, 8), on="sim")
    assert found.culprit.kernel == kernel and story in found.culprit.detail


@on_its_own
def test_a_view_that_is_a_copy():
    def shift(m, x):
        x = x.clone()
        x.diagonal().add_(1)
        return x

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("diagonal", lambda x, *_: x.as_strided((4,), (9,)).clone(), "PrivateUse1")
        found = result(Around(Apply(shift)), torch.randn(4, 8), on="sim", no_grad=True)
    assert found.culprit.kernel == "diagonal" and "a copy, not a view" in found.culprit.detail


class Windowed(nn.Module):
    def __init__(self):
        super().__init__()
        self.taper = torch.linspace(0, 1, 8)
        self.layers = [nn.Linear(8, 8)]

    def forward(self, x):
        return self.layers[0](x * self.taper.sqrt())


@on_its_own
def test_tensors_left_on_the_cpu_are_traced_to_where_they_came_from():
    found = result(Around(Windowed()), torch.randn(4, 8), on="sim")
    assert (found.status, blamed(found)) == ("error", ("body.1", "mul", "forward"))
    line = Windowed.__init__.__code__.co_firstlineno + 2
    assert f"attribute body.1.taper, set at {__file__}:{line}" in found.culprit.detail
    assert "attribute body.1.layers[...]" in found.other_culprits[0].detail


@on_its_own
def test_numpy_on_the_device():
    model = Around(Apply(lambda m, x: x * float(x.detach().numpy().max())))
    assert blamed(result(model, torch.randn(4, 8), on="sim")) == ("body.1", "numpy", "forward")


@on_its_own
def test_a_sample_of_planted_kernel_faults():
    for row in sim_faults.score(16, seed=7).values():
        assert row["planted"] == row["caught"] == row["located"] == 4


def test_the_module_that_leaves_a_tensor_on_the_cpu_is_blamed_and_not_its_user(tmp_path):
    def shifted(m, x):
        return x + m.places(x)

    model = Around(Apply(shifted, places=Apply(lambda _, x: torch.arange(x.shape[1]) / 8)))
    found = result(model, torch.randn(5, 8), on="sim", repro=tmp_path)
    assert blamed(found) == ("body.1.places", "arange", "forward")
    assert "add in body.1 raises" in found.culprit.detail
    assert found.culprit.repro
