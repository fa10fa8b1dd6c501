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
