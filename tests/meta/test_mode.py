import copy
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
import transformers as hf
from torch import nn
from torch.utils.checkpoint import checkpoint

from torchparity import MetaTensor, MetaTensorMode
from torchparity.core import nest
from torchparity.meta import DataDependentError


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("options", [{}, {"foreach": True}])
def test_a_training_step_of_forty_gigabytes(device, reentrant, options):
    with MetaTensorMode():
        layer = nn.Linear(100_000, 100_000).to(device)
        nn.init.trunc_normal_(layer.weight)
        optimizer = torch.optim.AdamW(layer.parameters(), **options)

        def block(x):
            return layer(x + torch.zeros(x.shape, device=x.device))

        x = torch.randn(4, 100_000, device=device, requires_grad=True)
        with torch.autocast(device, torch.bfloat16):
            y = checkpoint(block, x, use_reentrant=reentrant)
        y.sum().backward()
        nn.utils.clip_grad_norm_(layer.parameters(), 1.0)
        optimizer.step()
        optimizer.step()
    state = optimizer.state[layer.weight]
    assert (y.dtype, y.device.type, x.grad.dtype) == (torch.bfloat16, device, torch.float32)
    assert isinstance(state["exp_avg"], MetaTensor) and state["exp_avg"].device.type == device
    assert state["step"].item() == 2


def test_devices():
    with MetaTensorMode():
        x = torch.tensor([1, 2]).cuda(1)
        with torch.device("cuda"):
            made = torch.ones(2)
        devices = [t.device for t in (x, x.cpu(), x.to("mps"), made, made.to(x), x.new_ones(2))]
        assert [*map(str, devices)] == ["cuda:1", "cpu", "mps:0", "cuda:0", "cuda:1", "cuda:1"]
        assert x.cpu().tolist() == [1, 2] and x.cuda(1) is x


def test_everything_real_is_as_it_was_afterwards():
    module, counter = (
        nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3, momentum=None)),
        torch.ones(2),
    )
    before, functions = copy.deepcopy(module.state_dict()), dict(vars(torch.overrides))
    with MetaTensorMode():
        module(torch.randn(4, 3)).sum().backward()
        assert counter.add_(1).sum().item() == 4
        with pytest.raises(DataDependentError):
            counter[:1] = torch.randn(1)
        with pytest.raises(DataDependentError):
            module.double()
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert counter.tolist() == [1, 1] and module[0].weight.grad is None
    assert vars(torch.overrides) == functions and type(torch.ones(1)) is torch.Tensor


def test_lazy_modules():
    with MetaTensorMode():
        module = nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d())
        module(torch.randn(2, 3)).sum().backward()
    assert isinstance(module[0].weight, MetaTensor) and module[0].weight.grad.shape == (4, 3)


def test_collectives_without_a_group():
    with MetaTensorMode():
        x = torch.randn(3)
        assert dist.all_reduce(x) is None and dist.broadcast(x, 0, async_op=True).wait()


def test_collectives_with_a_group():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        with MetaTensorMode():
            count, parts = torch.tensor([3]), [torch.empty(2)]
            dist.all_reduce(count, async_op=True).wait()
            dist.all_gather(parts, torch.randn(2))
            dist.barrier()
            with pytest.raises(DataDependentError):  # it now depends on the other ranks
                count.item()
    finally:
        dist.destroy_process_group()


def test_a_step_imports_nothing_heavy():
    script = """
import sys, torch, torchparity
layers = torch.nn.Conv1d(4, 4, 3), torch.nn.TransformerEncoderLayer(8, 2, 16)
torchparity.profile(torch.nn.Sequential(*layers), torch.empty(2, 4, 10))
assert not {"sympy", "torch._dynamo"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT = SIZES | {"vocab_size": 99, "intermediate_size": 64}
WHISPER = {
    f"{side}_{k}": 2 for side in ("encoder", "decoder") for k in ("layers", "attention_heads")
}
MODELS = {
    "BertForMaskedLM": TEXT,
    "GPT2LMHeadModel": SIZES | {"vocab_size": 99},
    "LlamaForCausalLM": TEXT | {"num_key_value_heads": 2},
    "T5ForConditionalGeneration": SIZES | {"vocab_size": 99, "decoder_start_token_id": 0},
    "MixtralForCausalLM": TEXT | {"num_key_value_heads": 2, "num_local_experts": 4},
    "MambaForCausalLM": {"vocab_size": 99, "hidden_size": 32, "num_hidden_layers": 2},
    "WhisperModel": WHISPER | {"d_model": 8, "max_source_positions": 10, "num_mel_bins": 8},
    "ViTModel": SIZES | {"image_size": 32, "patch_size": 8},
    "ResNetModel": {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
    "SwinModel": {"embed_dim": 8, "depths": [2, 2], "num_heads": [2, 2], "window_size": 4},
}


def example(model):
    ids, mask = torch.randint(3, 90, (2, 9)), (torch.arange(9) < torch.tensor([[9], [6]])).long()
    if model.main_input_name == "pixel_values":
        return {"pixel_values": torch.randn(2, 3, 32, 32)}
    if model.main_input_name == "input_features":
        features = torch.randn(2, 8, 20)
        return {
            "input_features": features,
            "decoder_input_ids": ids,
            "decoder_attention_mask": mask,
        }
    return {"input_ids": ids, "attention_mask": mask, "labels": ids}


def layouts(model, kwargs):
    output = model(**kwargs)
    output[0].sum().backward()
    found = nest.tensors(output) | {name: p.grad for name, p in model.named_parameters()}
    return {k: (t.shape, t.dtype, t.stride()) for k, t in found.items() if t is not None}


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_transformers(name, training):
    def build():
        kind = getattr(hf, name)
        return kind(kind.config_class(**MODELS[name])).train(training)

    real = build()
    given = example(real)
    outputs = layouts(real, {key: MetaTensor(value) for key, value in given.items()})
    expected = layouts(real, given)
    assert outputs and outputs.items() < expected.items()
    with MetaTensorMode():
        assert layouts(build(), example(real)) == expected
        on_gpu = build().cuda()(**{key: value.cuda() for key, value in given.items()})
    assert on_gpu[0].is_cuda
