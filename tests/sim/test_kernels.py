"""The kernels are functions of CPU tensors, so they are compared with torch's own right here."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torchparity import compare
from torchparity.sim import convolution, matmul

aten = torch.ops.aten


@st.composite
def convolutions(draw):
    rank, groups, transposed = draw(st.integers(1, 3)), draw(st.integers(1, 2)), draw(st.booleans())

    def sizes(low, high):
        return [draw(st.integers(low, high)) for _ in range(rank)]

    stride = sizes(1, 3)
    extra = [draw(st.integers(0, step - 1)) * transposed for step in stride]
    x = torch.randn(2, 2 * groups, *sizes(5, 7), dtype=torch.float64)
    channels = (2 * groups, 3) if transposed else (3 * groups, 2)
    weight = torch.randn(*channels, *sizes(1, 3), dtype=torch.float64)
    bias = torch.randn(3 * groups, dtype=torch.float64)
    return x, weight, bias, (stride, sizes(0, 2), sizes(1, 2), transposed, extra, groups)


@given(convolutions())
def test_convolutions_and_their_gradients(case):
    x, weight, bias, options = case
    expected = aten.convolution(x, weight, bias, *options)
    torch.testing.assert_close(convolution.convolution(x, weight, bias, *options), expected)
    backward = torch.randn_like(expected), x, weight, bias.shape, *options, [True] * 3
    torch.testing.assert_close(
        convolution.convolution_backward(*backward), aten.convolution_backward(*backward)
    )


SHAPES = {
    "mm": [(3, 300), (300, 2)],
    "bmm": [(2, 3, 300), (2, 300, 4)],
    "mv": [(3, 300), (300,)],
    "dot": [(300,), (300,)],
    "addmm": [(2,), (3, 300), (300, 2)],
    "addmv": [(3,), (3, 300), (300,)],
    "baddbmm": [(3, 1), (2, 3, 300), (2, 300, 4)],
    "addbmm": [(3, 4), (2, 3, 300), (2, 300, 4)],
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", SHAPES)
def test_products_are_rounded_once(name, dtype):
    args = [torch.randint(1, 9, shape).to(dtype) for shape in SHAPES[name]]
    options = {"alpha": 0.5, "beta": 3} if "add" in name else {}
    exact = getattr(torch, name)(*(arg.double() for arg in args), **options)
    assert matmul.KERNELS[name](*args, **options).equal(exact.to(dtype))


def test_products_sum_in_their_own_order_and_check_their_arguments():
    a, b = torch.randn(8, 1000), torch.randn(1000, 8)
    ours = matmul.KERNELS["mm"](a, b)
    assert not ours.equal(a @ b) and compare(ours, a @ b, exact=a.double() @ b.double()) is None
    assert matmul.KERNELS["addmm"](torch.tensor(torch.nan), a, b, beta=0).equal(ours)
    for wrong in (b.half(), b[1:]):
        with pytest.raises(RuntimeError):
            matmul.KERNELS["mm"](a, wrong)
