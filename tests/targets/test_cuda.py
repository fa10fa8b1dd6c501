import pytest
import torch
import zoo
from kit import Apply, Around, blamed, passes, result
from torch import nn

from torchparity import UsageError
from torchparity.core.world import cuda_tf32

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def switches():
    cudnn = torch.backends.cudnn
    owners = torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn, torch.backends.mkldnn.matmul
    return [owner.fp32_precision for owner in owners]


@pytest.mark.parametrize("allowed", [False, True])
def test_the_tf32_switches_are_set_and_put_back(allowed):
    before = switches(), torch.backends.cudnn.allow_tf32, torch.get_float32_matmul_precision()
    with cuda_tf32(allowed):
        assert switches()[:3] == ["tf32" if allowed else "ieee"] * 3
        assert torch.backends.cudnn.allow_tf32 == torch.backends.cuda.matmul.allow_tf32 == allowed
    assert (
        switches(),
        torch.backends.cudnn.allow_tf32,
        torch.get_float32_matmul_precision(),
    ) == before


def test_tf32_needs_cuda():
    with pytest.raises(UsageError, match=r"cuda\+tf32"):
        result(torch.sin, torch.ones(2), on="tf32")


@needs_gpu
@pytest.mark.parametrize("build", zoo.MODELS)
def test_healthy_families_pass(build):
    model, args = build()
    passes(model, *args, on="cuda,cuda+tf32,cuda+fp16,cuda+amp-bf16")


@needs_gpu
def test_graphs_on_the_device():
    passes(Around(nn.GELU()), torch.randn(4, 8), on="compile+cuda,compile+cuda+bf16,export+cuda")


@needs_gpu
def test_tf32_is_off_unless_named():
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this GPU has no TF32")
    model, x, state = nn.Linear(256, 256), torch.randn(256, 256), torch.cuda.get_rng_state()
    with cuda_tf32(True):
        passes(model, x, on="cuda", rtol=0, atol=1e-4, no_grad=True)
    assert result(model, x, on="cuda+tf32", rtol=0, atol=1e-4, no_grad=True).status == "fail"
    assert state.equal(torch.cuda.get_rng_state())


@needs_gpu
def test_a_tensor_left_on_the_cpu():
    found = result(Around(Apply(lambda m, x: x + torch.arange(8))), torch.randn(2, 8), on="cuda")
    assert blamed(found) == ("body.1", "add", "forward") and "arange" in found.culprit.detail
