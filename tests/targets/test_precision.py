import contextlib

import pytest
import torch
import torch.nn.functional as F
from kit import Apply, Around, blamed, passes, result
from torch import nn

ALL = "fp16,bf16,amp-fp16,amp-bf16"


def test_a_deep_plain_function_passes_like_a_module():
    weights = [torch.randn(32, 32) / 32**0.5 for _ in range(24)]

    def deep(x):
        for weight in weights:
            x = F.layer_norm(F.gelu(x @ weight) + x, (32,))
        return x

    passes(deep, torch.randn(8, 32), on=ALL)


def test_an_overflow_is_blamed_and_its_cure_passes():
    def norm(m, x):
        return (x.to(m.inner) * 400).pow(2).mean(-1, keepdim=True).rsqrt().to(x.dtype) * 400 * x

    model, x = Around(Apply(norm)), torch.randn(4, 8) * 3
    model.body[1].inner = torch.float32
    passes(model, x, on="fp16")
    cast = Around(Apply(lambda m, x: (x * 400).pow(2).mean(-1, keepdim=True).rsqrt() * 400 * x))
    assert blamed(result(cast, x, on="fp16")) == ("body.1", "pow", "forward")


@pytest.mark.parametrize("product", [torch.outer, lambda a, b: a[:, None] @ b[None]])
def test_angles_from_frequencies_cast_to_bf16(product):
    def rotate(m, x):
        angles = product(torch.arange(len(x)).float(), m.frequencies.float())
        return x * angles.cos().to(x.dtype)

    model = Around(Apply(rotate, frequencies=0.37 ** torch.arange(1.0, 9)))
    found = result(model, torch.randn(2000, 8), on="bf16")
    assert found.status == "fail" and blamed(found)[0] == "body.1" and found.culprit.op


def test_a_running_total_that_stalls():
    def total(m, x):
        running = torch.zeros_like(x[0])
        for row in x.abs():
            running = running + row
        return running / len(x)

    found = result(Around(Apply(total)), torch.randn(700, 8), on="bf16", no_grad=True)
    assert (found.status, blamed(found)) == ("fail", ("body.1", "add", "forward"))


def test_a_model_stored_in_half_is_judged_against_float32():
    model = Around(Apply(lambda m, x: (x * 400) ** 2 / 1e5)).half()
    assert result(model, torch.randn(4, 8).half() * 3, on="fp16").status == "fail"
    passes(Around(nn.GELU()).bfloat16(), torch.randn(4, 8).bfloat16(), on="bf16,export")


def test_a_tensor_that_the_cast_leaves_behind_is_an_error():
    inner = Apply(lambda m, x: x.sin() @ m.table)
    inner.table = torch.eye(8)
    found = result(Around(inner), torch.randn(4, 8), on="bf16")
    assert (found.status, blamed(found)) == ("error", ("body.1", "matmul", "forward"))


def test_the_lowest_float_is_the_same_mask_in_every_precision():
    passes(
        lambda x: x.masked_fill(x > 0.5, torch.finfo(x.dtype).min), torch.randn(9), on="fp16,bf16"
    )


def test_an_overflow_under_autocast():
    model = Around(Apply(lambda m, x: ((x * 300) @ (x.T * 300)).softmax(-1) @ x))
    found = result(model, torch.randn(4, 8) * 3, on="amp-fp16")
    assert blamed(found) == ("body.1", "matmul", "forward")


@pytest.mark.parametrize("inside", [False, True])
def test_weights_cast_under_no_grad_do_not_lose_their_gradients(inside):
    with torch.autocast("cpu") if inside else contextlib.nullcontext():
        passes(nn.Linear(8, 8), torch.randn(4, 8), on="amp-bf16,amp-fp16")


def test_autocast_that_casts_nothing_is_not_a_pass():
    assert result(torch.sin, torch.randn(4), on="amp-bf16").status == "skip"


def test_precisions_combine_with_graphs():
    passes(Around(nn.GELU()), torch.randn(4, 8), on="export+amp-bf16,export+fp16,compile+bf16")


def positions(x):
    return torch.arange(len(x), dtype=x.dtype)[:, None]


def rotating(angles):
    def rotate(m, x):
        return x * m.angles(x).cos().to(x.dtype)

    return Around(Apply(rotate, angles=Apply(angles)))


def test_angles_that_a_submodule_returns_are_no_noise():
    x = torch.randn(700, 8)
    found = result(rotating(lambda _, x: positions(x) * 0.7), x, on="bf16")
    assert (found.status, found.culprit.module) == ("fail", "body.1.angles")
    kept = passes(rotating(lambda _, x: positions(x.float()) * 0.7), x, on="bf16")
    assert not kept.unchecked


@pytest.mark.parametrize("seed", range(3))
def test_a_decision_does_not_hide_a_fault_of_several_ops_beside_it(seed):
    def routed(m, x):
        y = x + m.table(m.gate(x).argmax(-1))
        return y * positions(x.to(m.counts or x.dtype)).cos().to(x.dtype)

    torch.manual_seed(seed)
    model = Around(Apply(routed, gate=nn.Linear(8, 16), table=nn.Embedding(16, 8)))
    model.body[1].counts, x = None, torch.randn(400, 8)
    found = result(model, x, on="bf16", no_grad=True)
    assert (found.status, found.culprit.module) == ("fail", "body.1")
    model.body[1].counts = torch.float32
    passes(model, x, on="bf16", no_grad=True)


@pytest.mark.parametrize("on", ["fp16", "bf16"])
def test_a_float_that_was_an_alias_and_is_now_a_copy(on):
    def doubled(m, x):
        x.float().mul_(2)
        return x

    found = result(Around(Apply(doubled)), torch.randn(4, 8), on=on, no_grad=True)
    assert (found.status, *blamed(found)) == ("fail", "body.1", "mul_", "forward")


def test_ids_in_a_float_argument_are_no_pass():
    model = Apply(lambda m, x: m.table(x.long()), table=nn.Embedding(2000, 8))
    found = result(model, torch.tensor([1001.0, 3, 1203, 8, 12, 1301, 20]), on="bf16")
    assert found.status == "skip"
    assert "input.0 holds whole numbers that bfloat16 changes: 1001 becomes 1000" in found.notes


def test_an_average_that_stops_moving_is_not_checked():
    def average(m, x):
        m.mean.lerp_(x.detach().mean(0), m.rate)
        return x

    model, x = Apply(average, mean=torch.full((8,), 0.75)), torch.randn(64, 8)
    model.rate = 0.001
    assert "loses every update" in passes(model, x, on="bf16").unchecked["buffer.mean"]
    model.rate = 0.1
    assert not passes(model, x, on="bf16").unchecked


def test_ties_that_underflow_makes_are_free():
    model = Apply(lambda m, x: m.fc(x).softmax(-1).topk(5), fc=nn.Linear(16, 100))
    assert "large" in passes(model, torch.randn(8, 16), on="fp16", stress=True).probes


def test_a_probe_may_not_overflow_a_running_variance():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8))
    passes(model, torch.randint(256, (4, 3, 12, 12)).float(), on="fp16", stress=True)


def test_frequencies_in_a_frozen_parameter():
    rates = nn.Parameter(0.6 ** torch.arange(8.0), requires_grad=False)
    model = Around(Apply(lambda m, x: x * (positions(x) * m.rates).cos(), rates=rates))
    found = result(model, torch.randn(600, 8), on="bf16")
    assert (found.status, found.culprit.module) == ("fail", "body.1")


@pytest.mark.parametrize("counts", [None, torch.long])
def test_a_mask_from_positions_that_a_sharp_softmax_hides(counts):
    def causal(_, x):
        places = torch.arange(len(x), dtype=counts or x.dtype)
        return (x @ x.T).masked_fill(places[:, None] < places, -torch.inf).softmax(-1) @ x

    model = nn.Sequential(nn.Linear(8, 8), Apply(causal))
    found = result(model, 2 * torch.randn(600, 8), on="bf16", no_grad=True)
    assert found.status == "pass" if counts else blamed(found) == ("1", "arange", "forward")


@pytest.mark.parametrize("offset", [2, 100])
def test_a_table_that_is_no_position_is_rounded_like_any_value(offset):
    lookup = Apply(lambda m, ids: m.rows[ids], rows=(torch.randn(50, 32) / 10 + 1) * offset)
    passes(nn.Sequential(lookup, nn.LayerNorm(32)), torch.randint(50, (2, 40)), on="fp16,bf16")


@pytest.mark.parametrize("seed", range(4))
def test_a_relu_may_flip_where_no_argument_has_a_gradient(seed):
    torch.manual_seed(seed)
    scale = Apply(lambda m, pixels: pixels.to(m.mean.dtype) / m.mean - 1, mean=torch.tensor(123.7))
    model = nn.Sequential(scale, nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 4, 3))
    passes(model, torch.randint(256, (2, 3, 16, 16), dtype=torch.uint8), on="fp16,bf16")
