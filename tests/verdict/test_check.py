import collections
import dataclasses
import itertools
import random
import time

import numpy as np
import pytest
import torch
import torch.utils.checkpoint
from kit import Apply, Around, backend, passes, result
from torch import nn

from torchparity import UsageError, assert_parity, check

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Boxed:
    scores: torch.Tensor
    extra: dict
    nothing: None = None


def spoil_cos(node):
    if node.target == "cos":
        node.target = "sin"


def nested(batch, *, scale, flag=True):
    x, ids = batch["x"], batch["more"].left
    return Boxed(x * scale, {"pair": Pair(x.cos(), ids + 1), "positive": [x > 0], "count": 3})


def test_nested_arguments_and_outputs():
    batch = {"x": torch.randn(3), "more": Pair(torch.tensor([4, 1, 2]), "text")}
    kwargs = {"scale": torch.rand(3), "flag": False}
    passes(nested, batch, kwargs=kwargs, on="export,onnx,compile=aot_eager,bf16")
    found = result(nested, batch, kwargs=kwargs, on=backend(spoil_cos))
    assert [d.name for d in found.differences] == ["output.extra.pair.left"]


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda m, x: (m.kept.copy_(x.detach().cos()), x * 2)[1], "buffer.kept"),
        (lambda m, x: (x * 2, x.copy_(m.kept.cos()))[0], "input.0"),
        (lambda m, x: x + (m.kept.cos() if torch.is_grad_enabled() else 1), "output"),
        (lambda m, x: x * (1 if torch.is_grad_enabled() else m.kept.cos()), "output"),
        (lambda m, x: x + (x - x.detach()) * m.kept.cos(), "grad.input.0"),
        (lambda m, x: x + (m.gain - m.gain.detach()) * m.kept.cos(), "grad.gain"),
        (lambda m, x: (x * 2, m.gain.data.copy_(m.kept.cos()))[0], "param.gain"),
    ],
)
def test_each_facet_is_really_compared(function, name):
    model = Apply(function, kept=torch.ones(3), gain=nn.Parameter(torch.ones(3)))
    found = result(model, torch.randn(3), on=backend(spoil_cos))
    assert (found.status, [d.name for d in found.differences]) == ("fail", [name])
    assert found.culprit.op == "cos"


def test_every_further_example_is_run():
    def clip(node):
        if node.target is torch.relu:
            node.target = nn.functional.relu6

    found = result(
        lambda x: torch.relu(x), torch.rand(4), inputs=[torch.rand(4) + 9], on=backend(clip)
    )
    assert found.differences[0].probe == "example 2"


def test_lazy_tied_complex_and_checkpointed_models():
    lazy = nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d())
    passes(lazy, torch.randn(16, 3), on="export,bf16")
    assert lazy[0].has_uninitialized_params()
    tied = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 9, bias=False))
    tied[1].weight = tied[0].weight
    passes(tied, torch.tensor([[3, 1, 8]]), on="export,compile=aot_eager,fp16")
    waves = nn.Linear(4, 4, dtype=torch.complex64)
    passes(waves, torch.randn(2, 4, dtype=torch.complex64), on="export,compile=aot_eager")
    checkpoint = torch.utils.checkpoint.checkpoint
    saving = Apply(lambda m, x: checkpoint(m.fc, x, use_reentrant=True), fc=nn.Linear(4, 4))
    assert "gradients" in passes(saving, torch.randn(2, 4), on="bf16").checked


def test_a_function_that_closes_over_a_model_is_checked_on_a_copy():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    assert (
        "gradients"
        in passes(lambda x: model(x).sin(), torch.randn(16, 4), on="fp16,export").checked
    )
    assert model[1].num_batches_tracked == 0 and model[0].weight.grad is None
    assert model[0].weight.dtype == torch.float32


def test_features_that_a_hook_stores_outside_the_model_are_live():
    features = {}

    class Reader(nn.Sequential):
        def forward(self, x):
            self[0](x)
            return (features["first"] * 1000).square() / 1e6

    model, x = Reader(nn.Linear(4, 4)), torch.randn(3, 4)
    model[0].register_forward_hook(lambda module, args, output: features.update(first=output))
    model(x)
    assert [r.status for r in check(model, x, on="export,bf16,fp16").results] == [
        "pass",
        "pass",
        "fail",
    ]


class Slotted:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value


@pytest.mark.parametrize(
    "wrap", [Slotted, lambda y: collections.deque([y]), lambda y: str(y.isinf().any())]
)
def test_no_kind_of_output_is_dropped(wrap):
    assert result(lambda x: (x * 2, wrap(x * 1e6)), torch.rand(4) + 1, on="fp16").status == "fail"


def test_a_model_that_needs_gradients_to_run_at_all():
    def force(m, x):
        return torch.autograd.grad(m.fc(x).tanh().sum(), x, create_graph=True)[0]

    found = passes(Apply(force, fc=nn.Linear(4, 4)), torch.randn(8, 4), on="fp16")
    assert list(found.unchecked) == ["calls under no_grad"]


def test_scripted_submodules_and_the_callers_autocast():
    with torch.autocast("cpu"):
        passes(Around(torch.jit.script(nn.Linear(8, 8))), torch.randn(4, 8), on="fp16")


def test_the_callers_world_is_left_as_found():
    def meddle(m, x):
        return m.drop(m.norm(m.fc(x.mul_(2)))).cos()

    model = Apply(meddle, fc=nn.Linear(4, 4), norm=nn.BatchNorm1d(4), drop=nn.Dropout()).eval()
    model.fc.weight.grad = torch.ones(4, 4)
    x = torch.randn(16, 4)

    def world():
        return repr(
            [
                model.state_dict(),
                [p.grad for p in model.parameters()],
                [(m.training, m._forward_hooks, m._forward_pre_hooks) for m in model.modules()],
                (x, x.requires_grad),
                (torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()),
                (torch.get_default_dtype(), torch.is_grad_enabled()),
                (torch._dynamo.config.recompile_limit, torch._inductor.config.fallback_random),
            ]
        )

    with torch.inference_mode():
        before = world()
        report = check(model, (x,), on=["export", "onnx", "bf16", backend(spoil_cos)], train=True)
        assert world() == before
    assert "gradients" in report.results[0].checked and report.results[3].status == "fail"


def test_eager_runs_once_however_many_targets_there_are():
    def count(targets):
        calls = []

        def hook(module, args):
            calls.append(args[0].dtype == torch.float32 and not torch.compiler.is_compiling())

        model = nn.Linear(4, 4)
        model.register_forward_pre_hook(hook)
        passes(model, torch.randn(2, 4), on=targets)
        return sum(calls)

    assert count("bf16") == count("bf16,cpu+bf16,eager+bf16,export")


def test_modes_and_options():
    model = Apply(lambda m, x: x.cos() if m.training else x * 2)
    x, spoilt = torch.rand(4), backend(spoil_cos)
    assert result(model, x, on=spoilt).status == "fail"
    assert result(model, x, on=spoilt, eval=True).status == "pass"
    assert result(model.eval(), x, on=spoilt, train=True).status == "fail"
    assert result(model, x, on=spoilt, train=True, atol=10).status == "pass"
    assert result(model, x, on="bf16", rtol=1e-6).status == "fail"
    assert result(model, x, on="bf16", no_grad=True).unchecked == {
        "gradients": "turned off on request"
    }


ticks = itertools.count(1)


@pytest.mark.parametrize(
    ("function", "options", "reason"),
    [
        (lambda x: x * torch.nan, {}, "NaN throughout"),
        (lambda x: x * next(ticks), {}, "does not repeat itself"),
        (lambda x: None, {}, "no values to compare"),
        (lambda x: x[:0].long(), {}, "no values to compare"),
        (lambda x: x * 2, {"ignore": ["output", "grad.*"]}, "no values to compare"),
    ],
)
def test_agreement_that_means_nothing_is_a_skip(function, options, reason):
    report = check(function, torch.randn(3), on="export", **options)
    assert report.exit_code == 2 and reason in report.results[0].reason


def test_an_input_that_eager_cannot_differentiate_is_listed():
    found = passes(nn.functional.soft_margin_loss, torch.randn(4), torch.rand(4), on="bf16")
    assert "gradients" in found.checked
    found = passes(
        lambda x, y: x * float(y.numpy().sum()), torch.randn(3), torch.rand(3), on="fp16"
    )
    assert list(found.unchecked) == ["grad.input.1"]


def test_a_second_call_that_eager_rejects_is_dropped():
    def strict(x):
        assert torch.isclose(x.sum(), torch.tensor(1.0, dtype=x.dtype), atol=0.01)
        return x.log()

    assert "rejects" in passes(strict, torch.tensor([0.2, 0.3, 0.5]), on="fp16").notes[0]


def test_a_timeout_costs_one_target():
    def stuck(m, x):
        if x.dtype == torch.float16:
            time.sleep(600)
        return x

    report = check(Around(Apply(stuck)), torch.randn(4, 8), on="fp16,bf16", timeout=3)
    assert [r.status for r in report.results] == ["error", "pass"]
    assert report.results[0].culprit.source == "time.sleep(600)"


def test_a_model_that_raises_in_eager():
    with pytest.raises(
        UsageError, match=r"(?s)does not run in eager, with input.0 \[4, 7\].*kit.py"
    ):
        check(Around(nn.ReLU()), torch.randn(4, 7), on="export")


def test_assert_parity_raises_on_a_failure_and_on_a_skip():
    with pytest.raises(AssertionError, match="first wrong op is cos"):
        assert_parity(lambda x: x.cos(), torch.randn(3), on=backend(spoil_cos))
    with pytest.raises(AssertionError, match="skip"):
        assert_parity(torch.sin, torch.randn(3), on="amp-bf16")


@pytest.mark.parametrize("verbose", [False, True])
def test_noise_is_shown_only_on_request(capsys, verbose):
    passes(lambda x: print("chatter") or x * 2, torch.randn(3), on="bf16", verbose=verbose)
    assert ("chatter" in capsys.readouterr().out) == verbose
