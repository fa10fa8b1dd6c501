"""Layouts against the real CPU, for arbitrary sizes and arrangements, with gradients."""

from functools import partial

import layouts
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from torchparity.core import world
from torchparity.meta import MetaTensor, answers, memo

SIZES = st.sampled_from([1, 1, 2, 3, 4, 5, 8, 9])
FEW = st.integers(1, 3)


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    monkeypatch.setattr(answers, "SMALL", 0)
    memo.forget()
    yield
    memo.forget()


@st.composite
def tensors(draw, shape, dtype=torch.float32, gaps=True):
    """In any order of dimensions, and perhaps sliced or expanded."""
    last = [0, *range(2, len(shape)), 1] if len(shape) > 1 else list(range(len(shape)))
    order = draw(st.just(sorted(last)) | st.just(last) | st.permutations(last))
    steps = [draw(st.sampled_from([1, 1, 1, 1, 1, 1, 2, 0])) if gaps else 1 for _ in shape]
    whole = torch.rand([max(shape[dim] * steps[dim], 1) for dim in order]).to(dtype)
    whole = whole.permute([order.index(dim) for dim in range(len(shape))])
    x = whole[tuple(slice(None, None, step or 1) for step in steps)].expand(shape)
    return x.detach().requires_grad_(dtype.is_floating_point)


def shapes(least, most):
    return st.lists(SIZES, min_size=least, max_size=most)


def outcome(model, args, upstream):
    try:
        y = model(*args)
    except (RuntimeError, ValueError, IndexError) as error:
        return type(error), str(error)
    y = y[0] if isinstance(y, tuple) else y
    leaves = [*args, *(model.parameters() if isinstance(model, nn.Module) else ())]
    leaves = [leaf for leaf in leaves if leaf.requires_grad]
    grads = torch.autograd.grad(y, leaves, upstream(y)) if y.requires_grad else ()
    return [(t.shape, t.dtype, t.stride()) for t in (y, *grads)]


def same(data, model, *args):
    upstream = data.draw(
        st.sampled_from([torch.ones_like, lambda y: y.new_ones(()).expand(y.shape)])
    )
    expected = outcome(model, args, upstream)
    described = model, [(tuple(x.shape), x.stride(), x.dtype) for x in args]
    assert outcome(model, [*map(MetaTensor, args)], upstream) == expected, described


@given(st.data(), shapes(0, 5))
@pytest.mark.parametrize(
    "function",
    [F.gelu, F.silu, F.logsigmoid, F.hardswish, F.glu, F.dropout, torch.clone, torch.sum],
)
def test_one_operand(function, data, shape):
    same(data, function, data.draw(tensors(shape)))


@given(st.data(), shapes(1, 4), st.sampled_from([torch.float32, torch.bfloat16, torch.int64]))
@pytest.mark.parametrize("function", [torch.add, torch.div, torch.pow, torch.copysign, torch.lt])
def test_broadcasting_and_promotion(function, data, shape, dtype):
    other = [data.draw(st.sampled_from([size, size, size, 1, 2])) for size in shape]
    other = other[data.draw(st.integers(0, len(shape))) :]
    same(data, function, data.draw(tensors(shape)), data.draw(tensors(other, dtype)))


@given(st.data(), shapes(1, 4))
@pytest.mark.parametrize(
    "function", [torch.log_softmax, torch.mean, torch.max, torch.cumsum, torch.prod, torch.sort]
)
def test_along_a_dimension(function, data, shape):
    dim = data.draw(st.integers(0, len(shape) - 1))
    same(data, partial(function, dim=dim), data.draw(tensors(shape)))


@given(st.data(), shapes(2, 5), st.booleans())
@pytest.mark.parametrize("kind", ["batch", "instance", "group", "layer", "rms"])
def test_norms(kind, data, shape, training):
    axes = max(len(shape) - 2, 1)
    # Its gradient is a sum, which torch makes in place for real tensors only. See docs/profile.md.
    assume(kind != "rms" or min(shape) > 1)
    make = {
        "batch": lambda: getattr(nn, f"BatchNorm{axes}d")(shape[1]),
        "instance": lambda: getattr(nn, f"InstanceNorm{axes}d")(shape[1], affine=True),
        "group": lambda: nn.GroupNorm(data.draw(st.sampled_from([1, shape[1]])), shape[1]),
        "layer": lambda: nn.LayerNorm(shape[-axes:]),
        "rms": lambda: nn.RMSNorm(shape[-1]),
    }
    same(data, make[kind]().train(training), data.draw(tensors(shape)))


@given(st.data(), FEW, FEW, st.sampled_from([torch.float32, torch.float64, torch.bfloat16]))
@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose"])
def test_convolutions(kind, axes, data, groups, width, dtype):
    shape = [data.draw(st.sampled_from([1, 2, 16])), groups * width, *data.draw(shapes(axes, axes))]
    kernel, stride, padding, dilation = data.draw(st.tuples(FEW, FEW, FEW, st.integers(1, 2)))
    layer = getattr(nn, f"{kind}{axes}d")(
        shape[1],
        groups * data.draw(FEW),
        kernel,
        stride,
        min(padding - 1, kernel // 2),
        dilation=dilation,
        groups=groups,
    ).to(dtype)
    layer.weight = nn.Parameter(data.draw(tensors(layer.weight.shape, dtype, gaps=False)))
    same(data, layer, data.draw(tensors(shape, dtype)))


@given(st.data(), shapes(1, 2), FEW, FEW, st.booleans())
@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize(
    "kind",
    ["MaxPool", "AvgPool", "AdaptiveAvgPool", "AdaptiveMaxPool", "ReflectionPad", "Upsample"],
)
def test_windows(kind, axes, data, outer, kernel, stride, ceil):
    shape = [*outer, *data.draw(shapes(axes, axes))]
    if kind == "Upsample":
        assume(len(outer) == 2)
        smooth = ["linear", "bilinear", "trilinear"][axes - 1]
        layer = nn.Upsample(scale_factor=kernel, mode=smooth if ceil else "nearest")
    elif kind in ("MaxPool", "AvgPool"):
        layer = getattr(nn, f"{kind}{axes}d")(kernel, stride, kernel // 2, ceil_mode=ceil)
    else:
        layer = getattr(nn, f"{kind}{axes}d")(kernel)
    same(data, layer, data.draw(tensors(shape)))


@given(st.data(), shapes(1, 4), SIZES, st.booleans())
def test_linear(data, shape, width, bias):
    same(data, nn.Linear(shape[-1], width, bias), data.draw(tensors(shape)))


@given(st.data(), shapes(4, 4), SIZES, st.booleans())
def test_attention(data, shape, keys, causal):
    other = [*shape[:2], keys, shape[3]]
    operands = [data.draw(tensors(sizes)) for sizes in (shape, other, other)]
    same(data, partial(F.scaled_dot_product_attention, is_causal=causal), *operands)


@given(st.data(), shapes(1, 5))
def test_cat(data, shape):
    dim = data.draw(st.integers(0, len(shape) - 1))
    same(data, lambda *x: torch.cat(x, dim), data.draw(tensors(shape)), data.draw(tensors(shape)))


def test_a_sample_of_the_catalogue():
    cases = list(
        layouts.catalogue_cases(lambda name: name.endswith("/default") and "." not in name)
    )
    with world.silenced():
        found = list(layouts.compare(cases, {"ours": layouts.on_ours}))
    assert len(found) > 250
    assert not [row for row in found if row[2] == "wrong"]
    # Its check that variances are positive reads data.
    assert {row[0].partition("/")[0] for row in found if row[2] == "refused"} == {"GaussianNLLLoss"}
