import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from kit import Apply, Around, Through, backend, result
from torch import nn

from torchparity import UsageError
from torchparity.locate.repro import literals

WITHOUT_US = "import runpy, sys; sys.modules['torchparity'] = None; runpy.run_path(sys.argv[1])"
NOTE = 'a "name"\n# with \\ in it'


def fails_alone(found):
    """The script's text, once it has failed where torchparity cannot be imported."""
    assert found.culprit.repro, found.notes
    command = [sys.executable, "-c", WITHOUT_US, found.culprit.repro]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "torchparity" not in done.stderr.splitlines()[-1]
    text = Path(found.culprit.repro).read_text()
    assert len(text.splitlines()) <= 40
    return text, done.stderr


def count(x, unit):
    return len(x) * len(unit)


class Centre(nn.Module):
    def __init__(self):
        super().__init__()
        self.unit = NOTE

    def forward(self, x: torch.Tensor, *, by: float) -> torch.Tensor:
        return x * by / count(x, self.unit)


class Window(nn.Module):
    def __init__(self):
        super().__init__()
        self.window = torch.hann_window(8)

    def forward(self, x):
        return x * self.window


def test_one_op_on_the_smallest_input(tmp_path):
    model = Around(Apply(lambda _, x: F.avg_pool2d(x, 3, divisor_override=2).repeat(1, 1, 1, 4)))
    text, error = fails_alone(result(model, torch.randn(4, 5, 9, 8), on="onnx", repro=tmp_path))
    assert "avg_pool2d(a0, 3, divisor_override=2)" in text and "/ 1 (100.0%)" in error


def test_a_gradient_through_a_custom_function(tmp_path):
    model = Around(Apply(lambda _, x: Through.apply(x * 4)))
    text, _ = fails_alone(result(model, torch.randn(4, 8), on="export", repro=tmp_path))
    assert "class Through(torch.autograd.Function)" in text and "autograd.grad" in text


def test_a_fault_in_python_copies_the_source_and_text_stays_text(tmp_path):
    model = Around(Apply(lambda self, x: self.inner(x, by=3.0), inner=Centre()))
    found = result(model, torch.randn(4, 8), on="jit", stress=True, repro=tmp_path)
    text, error = fails_alone(found)
    assert "def count(" in text and repr(NOTE) in text and "not close" in error


def test_a_tensor_left_on_the_cpu_shows_on_meta(tmp_path):
    text, error = fails_alone(result(Around(Window()), torch.randn(4, 8), on="sim", repro=tmp_path))
    assert ".to('meta')" in text and "device" in error.splitlines()[-1]


def test_nothing_is_overwritten(tmp_path):
    mine = tmp_path / "repro_fp16_mul.py"
    mine.write_text("mine")
    x = torch.full((2, 300), 300.0).t()
    paths = [
        result(lambda x: (x * x).mean(), x, on="fp16", repro=tmp_path).culprit.repro for _ in "12"
    ]
    assert mine.read_text() == "mine" and paths == [str(tmp_path / "repro_fp16_mul_2.py")] * 2
    with pytest.raises(UsageError, match="is not a folder"):
        result(torch.sin, x, on="fp16", repro=mine / "below")


def test_a_script_that_does_not_fail_is_not_reported(tmp_path):
    def cosine(node):
        if node.target is torch.sin:
            node.target = torch.cos

    on = backend(cosine)
    found = result(lambda x: torch.sin(x), torch.randn(3), on=on, repro=tmp_path / "a")
    assert "def cosine" in fails_alone(found)[0]

    def only_here(node):
        if node.target is torch.sin and "pytest" in sys.modules:
            node.target = torch.cos

    found = result(torch.sin, torch.randn(3), on=backend(only_here), repro=tmp_path / "b")
    assert found.culprit.repro is None and not (tmp_path / "b").exists()
    assert "it ends with no error" in found.notes[-1]


@st.composite
def tensors(draw):
    shape = draw(st.lists(st.integers(1, 4), max_size=3))
    dtype = draw(st.sampled_from([torch.float32, torch.float64, torch.bfloat16, torch.int8]))
    x = (torch.randn([2 * size for size in shape]) * 50).to(dtype)
    if x.is_floating_point() and draw(st.booleans()):
        x.view(-1)[0] = draw(st.sampled_from([torch.nan, torch.inf, -torch.inf]))
    x = x[tuple(slice(None, None, draw(st.integers(1, 2))) for _ in shape)]
    x = x.permute(draw(st.permutations(range(len(shape)))))
    return x.expand(3, *x.shape) if draw(st.booleans()) else x


@given(tensors())
def test_a_literal_gives_back_the_values_and_the_strides(x):
    again = eval(literals.expression(x, []))
    torch.testing.assert_close(again, x, rtol=0, atol=0, equal_nan=True)
    assert all(a == b for a, b, n in zip(again.stride(), x.stride(), x.shape, strict=True) if n > 1)


@given(tensors().filter(lambda x: x.dim() and min(x.shape) > 2))
def test_a_part_keeps_the_order_of_the_strides(x):
    part = literals.packed(x[1:], x)
    torch.testing.assert_close(part, x[1:], rtol=0, atol=0, equal_nan=True)
    assert torch.tensor(part.stride()).argsort().equal(torch.tensor(x.stride()).argsort())
    assert part.is_contiguous() == x.is_contiguous()
