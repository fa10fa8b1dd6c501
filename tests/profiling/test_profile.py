import copy
import json
import weakref

import pytest
import torch
import transformers as hf
import typer
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode
from typer.testing import CliRunner

from torchparity import UsageError, profile
from torchparity._torch.dispatch import AtenMode
from torchparity.cli.profile import profile as command
from torchparity.core import nest

N = 2 * 4 * 8 * 8


@pytest.mark.parametrize(
    ("module", "forward", "backward"),
    [
        (nn.Linear(8, 5), 2 * N * 5, 4 * N * 5 + N // 8 * 5),
        (nn.Conv2d(4, 6, 3, padding=1, groups=2), 2 * N * 9 * 3, 4 * N * 9 * 3),
        (nn.ConvTranspose2d(4, 6, 3, stride=2), 2 * N * 9 * 6, 4 * N * 9 * 6),
        (nn.ReLU(), N, N),
        (nn.Softmax(-1), 5 * N, 4 * N),
        (nn.LayerNorm(8), 8 * N, 13 * N),
        (nn.BatchNorm2d(4).eval(), 4 * N, 7 * N),
        (nn.MaxPool2d(2), N, N // 4),
        (nn.AvgPool2d(3, 1, 1), 9 * N, 9 * N),
        (nn.AdaptiveAvgPool2d(3), 8 * (3 + 4 + 3) ** 2, 8 * (3 + 4 + 3) ** 2),
        (lambda x: F.scaled_dot_product_attention(x, x, x), 4 * N * 8, 10 * N * 8 + 2 * N),
    ],
)
def test_flops_equal_closed_forms(module, forward, backward):
    found = profile(module, torch.empty(2, 4, 8, 8, requires_grad=True))
    assert (found.forward_flops, found.backward_flops, found.uncounted) == (forward, backward, [])


def llama(**options):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4}
    config = hf.LlamaConfig(vocab_size=99, num_hidden_layers=2, use_cache=False, **sizes, **options)
    return hf.LlamaForCausalLM(config), torch.randint(99, (4, 32))


def resnet():
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])
    return hf.ResNetModel(config), torch.randn(4, 3, 64, 64)


def checkpointed():
    class Twice(nn.Sequential):
        def forward(self, x):
            return checkpoint(
                self[1], checkpoint(self[0], x, use_reentrant=False), use_reentrant=True
            )

    blocks = [nn.Sequential(nn.Linear(32, 256), nn.GELU(), nn.Linear(256, 32)) for _ in range(2)]
    return Twice(*blocks), torch.randn(128, 32)


def lstm():
    return nn.LSTM(16, 32, 2), torch.randn(20, 8, 16)


@pytest.mark.parametrize("build", [lambda: llama(attn_implementation="eager"), resnet])
def test_flops_equal_torchs_counter(build):
    model, x = build()
    found = profile(model, x, loss=lambda output: output[0].sum())
    with FlopCounterMode(display=False) as counter:
        model(x)[0].sum().backward()
    theirs = {op.__name__: flops for op, flops in counter.get_flop_counts()["Global"].items()}
    assert theirs and theirs.items() < found.flops_by_op.items() and not found.uncounted


class RealBytes(AtenMode):
    """The peak of the bytes in the storages of a real run."""

    def __init__(self, *given):
        super().__init__()
        self.live, self.peak = weakref.WeakKeyDictionary(), 0
        self.add(given)

    def add(self, value):
        storages = [tensor.untyped_storage() for tensor in nest.tensors(value).values()]
        self.live.update({storage: storage.nbytes() for storage in storages})
        self.peak = max(self.peak, sum(self.live.values()))
        return value

    def run(self, op, args, kwargs):
        return self.add(op(*args, **kwargs))


@pytest.mark.parametrize("job", ["inference", "backward", "Adam", "autocast"])
@pytest.mark.parametrize("build", [llama, resnet, checkpointed, lstm])
def test_the_peak_is_a_real_runs(build, job):
    model, x = build()
    if job == "autocast" and build is lstm:
        pytest.skip("oneDNN has a bfloat16 LSTM on only some processors")
    options = {"inference": {"no_grad": True}, "Adam": {"optimizer": "adam"}}.get(job, {})
    low = torch.bfloat16 if job == "autocast" else None
    found = profile(model, x, loss=lambda output: output[0].sum(), autocast=low, **options)
    optimizer = torch.optim.Adam(model.parameters())
    with RealBytes(x, *model.parameters(), *model.buffers()) as real:
        for _ in range(2 if job == "Adam" else 1):
            optimizer.zero_grad()
            with torch.set_grad_enabled(job != "inference"), torch.autocast("cpu", low, bool(low)):
                output = model(x)
            if job != "inference":
                output[0].sum().backward()
            if job == "Adam":
                optimizer.step()
            del output
    assert found.peak_bytes == pytest.approx(real.peak, rel=0.02)


def test_the_tree():
    model = nn.Sequential(nn.Sequential(nn.Linear(8, 8), nn.Tanh()), nn.Linear(8, 8))
    model[1].weight = model[0][0].weight
    state, random = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    found = profile(model, torch.empty(4, 8), optimizer="adamw", depth=1)
    rows = [(m.name, m.parameters, m.forward_flops, m.saved_bytes) for m in found.modules]
    assert rows == [("", 80, 1056, 256), ("0", 72, 544, 256), ("1", 72, 512, 0)]
    assert found["0"].backward_flops >= 512 + 32 and found["1"].output_shapes == [(4, 8)]
    memory = found.timeline[-1].memory
    assert (memory.weights, memory.gradients, memory.optimizer_state) == (320, 320, 2 * 320 + 12)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert model[1].bias.grad is None and not model._forward_hooks
    assert torch.equal(torch.get_rng_state(), random)


def test_a_checkpoint_trades_memory_for_flops():
    model, x = checkpointed()
    plain, found = profile(nn.Sequential(*model), x), profile(model, x)
    assert found.saved_bytes == 2 * x.nbytes < plain.saved_bytes
    assert found["1.0"].backward_flops == plain["1.0"].backward_flops + plain["1.0"].forward_flops


@pytest.mark.parametrize(
    "options",
    [{"optimizer": "adamm"}, {"eval": True, "optimizer": "sgd"}, {"dtype": "int8"}, {"depth": -1}],
)
def test_wrong_calls(options):
    with pytest.raises(UsageError):
        profile(nn.ReLU(), torch.empty(2), **options)


def run(*words):
    app = typer.Typer()
    app.command()(command)
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


def test_a_configuration_is_enough(tmp_path):
    hf.LlamaConfig(architectures=["LlamaForCausalLM"]).save_pretrained(tmp_path)
    files = "--json", tmp_path / "out.json", "--html", tmp_path / "out.html"
    shape = "--shape", "input_ids=1x2048:int64"
    done = run(f"hf:{tmp_path}", *shape, "--dtype", "bf16", "--train", *files)
    found = json.loads(files[1].read_text())
    assert (found["schema"], found["parameters"]) == (1, 6_738_415_616)
    assert found["peak"]["memory"]["weights"] == pytest.approx(2 * found["parameters"])
    assert "6,738,415,616" in done.output and "multiply-add is 2" in done.output
    assert '<path class="gradients"' in files[3].read_text()


def test_the_command_shows_the_line_that_needs_data(tmp_path):
    (tmp_path / "needy.py").write_text("def model(x):\n    return x[x > 0]\n")
    with pytest.raises(UsageError, match=r"needy.py:2   return x\[x > 0\]\n.*torch.where"):
        run(f"{tmp_path}/needy.py:model", "--shape", "4")
