"""A real third-party backend. It takes torch's one slot for such devices, so it gets a process."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch
import zoo
from kit import Apply, Around, blamed, unpickled_call
from torch import nn

from torchparity import check
from torchparity.core.pickling import dumps
from torchparity.targets import devices


@pytest.fixture(scope="module")
def there():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        if lack := pool.submit(devices.lack, "vulkan").result():
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"vulkan {lack}")
        yield lambda work: pool.submit(unpickled_call, dumps(work)).result()


@pytest.mark.parametrize("build", [zoo.resnet, zoo.encoder, zoo.vae])
def test_healthy_models_pass(there, build):
    model, args = build()
    report = there(lambda: check(model, args, on="vulkan"))
    assert report.ok and "gradients" in report.results[0].checked, str(report)


def test_its_fp16_scalar_fault_is_located(there):
    if there(lambda: (torch.tensor([6e4]).half().to("vulkan") * 1e-8).item()):
        pytest.skip("torchvulkan no longer rounds scalars to float16")
    model = Around(Apply(lambda m, x: ((x * 6e4) * 1e-8 * 1e3).sin()))
    (found,) = there(lambda: check(model, torch.randn(4, 8), on="vulkan+fp16")).results
    assert (found.status, blamed(found)) == ("fail", ("body.1", "mul", "forward"))
    assert ": 0, expected" in found.culprit.detail or ": -0, expected" in found.culprit.detail


def test_fallbacks_to_the_cpu_are_not_checked(there):
    def silent(x):
        return torch.fake_quantize_per_tensor_affine(x.view(2, 2), 0.1, 0, -99, 99)

    def announced(x):
        return silent(x).sum() + torch.fft.rfft(x).abs()

    (found,) = there(lambda: check(announced, torch.randn(4), on="vulkan", no_grad=True)).results
    ops = [name for name, why in found.unchecked.items() if "to the CPU" in why]
    assert found.status == "pass" and len(ops) == 2 and "abs" in ops
    (found,) = there(lambda: check(silent, torch.randn(4), on="vulkan")).results
    assert found.status == "skip"


def test_an_op_that_it_lacks_is_named(there):
    model = Around(Apply(lambda m, x: m.rnn(x)[0], rnn=nn.LSTM(8, 8)))
    (found,) = there(lambda: check(model, torch.randn(3, 2, 8), on="vulkan")).results
    assert (found.status, blamed(found)) == ("error", ("body.1.rnn", "lstm", "forward"))
    assert "does not implement" in found.culprit.detail


def test_sim_still_runs_beside_it(there):
    assert there(lambda: check(nn.Linear(4, 4), torch.randn(4), on="vulkan,sim")).ok
