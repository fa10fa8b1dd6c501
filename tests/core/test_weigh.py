"""The judge inside a check: kinks, ties, vanishing gradients and a misleading float64."""

from dataclasses import replace

import calibration
import planted
import pytest
import torch
import torch.nn.functional as F
import zoo
from kit import Apply, Around, backend, blamed, passes, result
from torch import nn

from torchparity.core.trial import Example
from torchparity.targets import names
from torchparity.verdict.decide import Settings, decide
from torchparity.verdict.plan import plan


def reordered(model, *args, fault=None):
    target = replace(names.parse("eager"), way=planted.Reordered(fault))
    return decide(plan(model, [Example("given", args)], None, True, 0), target, Settings())


def on_a_kink():
    """The bias puts one input of each ReLU within rounding of zero."""
    model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 4))
    x = torch.randn(8, 64)
    with torch.no_grad():
        model[0].bias.copy_(-(x @ model[0].weight.T)[0])
    return model, x


def test_a_kink_flipped_by_rounding_passes():
    model, x = on_a_kink()
    found = reordered(model, x)
    assert (found.status, found.unchecked) == ("pass", {})
    assert "each layer agrees on identical inputs" in found.notes[0]


def test_a_fault_smaller_than_the_kink_is_still_caught():
    model, x = on_a_kink()
    fault = planted.Fault.in_layer(planted.gradient_high(0.001), model, "0")
    # Struck on the given example only, so that the second call cannot give it away.
    fault = replace(fault, strikes=lambda given, *_: given.equal(x))
    found = reordered(model, x, fault=fault)
    assert (found.status, blamed(found)) == ("fail", ("0", "linear", "backward"))


def test_argmaxes_may_flip_only_where_they_tie():
    model = Apply(lambda m, x: m.fc(x).argmax(-1), fc=nn.Linear(64, 64))
    x = torch.randn(2048, 64)
    assert model(x).ne(model.bfloat16()(x.bfloat16())).any()
    passes(model.float(), x, on="bf16")

    def one_off(m, x):
        best = m.fc(x).argmax(-1)
        return best + (torch.arange(len(x)) == 7) * (x.dtype == torch.bfloat16)

    assert result(Apply(one_off, fc=model.fc), x, on="bf16").status == "fail"


def test_the_order_of_exact_ties_in_topk_is_free():
    def backwards(x, k):
        values, indices = x.flip(-1).topk(k)
        return values, x.shape[-1] - 1 - indices

    def last_first(node):
        if node.target is torch.topk:
            node.target = backwards

    x = torch.tensor([[3.0, 1, 3, 0, 3, 3]])
    assert not backwards(x, 2)[1].equal(x.topk(2)[1])
    passes(lambda x: torch.topk(x, 2)[1], x, on=backend(last_first))


@pytest.mark.parametrize("seed", range(40, 60))
def test_routing_that_flips_in_a_half_type_passes(seed):
    def route(m, x):
        weights, chosen = m.gate(x).softmax(-1).topk(2)
        total = torch.zeros_like(x)
        for number, expert in enumerate(m.experts):
            rows, ranks = torch.where(chosen == number)
            total.index_add_(0, rows, expert(x[rows]) * weights[rows, ranks, None])
        return total

    torch.manual_seed(seed)
    experts = nn.ModuleList(nn.Linear(8, 8) for _ in range(4))
    passes(
        Around(Apply(route, gate=nn.Linear(8, 4), experts=experts)), torch.randn(18, 8), on="bf16"
    )


def test_outputs_that_rounding_the_input_ruins_are_not_a_pass():
    def embed(m, t):
        return m.fc((t[:, None] * 0.5 ** torch.arange(8, dtype=t.dtype)).sin())

    found = result(Apply(embed, fc=nn.Linear(8, 8)), torch.rand(16) * 1000, on="bf16")
    assert found.status == "skip" and "magnifies" in found.unchecked["output"]


def test_an_output_that_is_zero_but_for_rounding():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU())
    passes(model, torch.ones(2, 3, 8, 8), on="fp16")
    assert reordered(model, torch.ones(2, 3, 8, 8)).status == "pass"


def test_an_argument_that_underflows_may_flip_a_relu():
    passes(nn.ReLU(), torch.tensor([1e-9, 1.3, -0.7, 2.1]), on="fp16")


def test_gradients_may_underflow():
    passes(F.mse_loss, torch.randn(4, 3, 128, 128), torch.randn(4, 3, 128, 128), on="fp16")


def test_being_nearer_to_exact_than_eager_passes_with_a_note():
    def residue(x):
        return x if torch.compiler.is_exporting() else (x + 1e5) - 1e5

    assert "float64" in passes(residue, torch.randn(8), on="export").notes[0]


def test_a_cast_that_the_model_depends_on_is_not_overruled():
    def residue(x):
        return x * 0 if torch.compiler.is_exporting() else x - x.bfloat16().float()

    assert result(residue, torch.randn(8), on="export", no_grad=True).status == "fail"


def test_float64_computing_another_function_lets_no_fault_through():
    def attend(x, mask):
        return F.gelu((x @ x.mT + mask * -1e9).softmax(-1) @ x)

    def tanh(node):
        if node.target is F.gelu:
            node.kwargs = {"approximate": "tanh"}

    x, mask = torch.randn(2, 5, 8), torch.tensor([0.0, 1.0]).view(2, 1, 1)
    assert (attend(x, mask) - attend(x.double(), mask.double())).abs().max() > 0.1
    assert blamed(result(attend, x, mask, on=backend(tanh))) == ("", "gelu", "forward")
    passes(attend, x, mask, on="onnx")


@pytest.mark.parametrize("seed", range(12))
def test_a_scalar_with_cancellation_is_no_false_alarm(seed):
    torch.manual_seed(seed)
    model = Apply(lambda m, x: m.fc(x).sum(), fc=nn.Linear(256, 16))
    assert reordered(model, torch.randn(32, 256)).status == "pass"


@pytest.mark.parametrize("on", ["reordered", "fp16", "amp-bf16"])
@pytest.mark.parametrize("model", zoo.MODELS)
def test_healthy_families_pass_in_train_mode(model, on):
    found, _, _ = calibration.run(calibration.Case(model, on, True, 100), peers=False)
    assert (found.status, found.checked) == ("pass", ["outputs", "gradients", "state"])


@pytest.mark.parametrize("case", list(calibration.faulty(100))[1::16], ids=str)
def test_planted_faults_are_caught_and_located(case):
    found, fault, _ = calibration.run(case, peers=False)
    assert found.status == "fail" and calibration.located(found, fault), found.explanation()
