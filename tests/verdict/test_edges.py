"""Outputs, arguments and state that are easy to overlook."""

import enum
import threading
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from kit import Apply, Around, passes, result
from torch import nn

from torchparity import Runner, WayEntry, compare, register_way
from torchparity.targets import names
from torchparity.targets.eager import Eager

Mode = enum.Enum("Mode", "A B")


class Out:
    def __init__(self, y, score):
        self.y, self.score = y, score


def test_a_parameter_that_only_the_target_writes(monkeypatch):
    class Writing(Eager):
        @contextmanager
        def capture(self, module, examples):
            def call(x):
                output = module(x)
                module.unused.data.tril_()
                return output

            yield Runner(call, module)

    monkeypatch.setattr(names, "_REGISTERED", {})
    register_way("writing", WayEntry(Writing, ""))
    model = Apply(lambda _, x: x + 1, unused=nn.Parameter(torch.ones(3, 3)))
    found = result(model, torch.ones(2), on="writing")
    assert [str(d) for d in found.differences] == ["param.unused: is not changed by eager"]


def test_every_kind_of_value_in_an_output_counts():
    x = torch.ones(2)
    assert compare(1 + 1e-8, 1.0, rtol=1e-12, atol=0) and compare(1e-50, 5e-50)
    assert compare([x, Mode.A], [x, Mode.B]) and compare([x, b"a"], [x, b"b"])
    assert compare(Out(x, 1.0), Out(x, 2.0)).name == "output.score"
    assert compare(Out(Out(x, 1.0), 0), Out(Out(x, 2.0), 0)) is None  # the settings of a part


def test_a_large_output_of_another_shape():
    def model(x):
        return x.mean() if x.dtype == torch.float32 else x.float()

    assert result(model, torch.randn(512, 600), on="bf16").differences[0].kind == "shape"


@pytest.mark.parametrize(
    ("one", "other"), [(Mode.A, Mode.B), (np.int64(2), np.int64(3)), (torch.relu, torch.tanh)]
)
def test_examples_that_differ_in_a_constant_get_graphs_of_their_own(one, other):
    def model(x, how):
        return how(x) if callable(how) else x * int(getattr(how, "value", how))

    x = torch.randn(3)
    passes(model, x, one, on="jit", inputs=[(x, other)])


def test_tracing_does_not_write_parameters():
    def decay(self, x):
        with torch.no_grad():
            self.p.mul_(0.9)
        return x * self.p

    passes(Apply(decay, p=nn.Parameter(torch.ones(3))), torch.randn(3), on="jit", no_grad=True)


def test_a_buffer_that_is_filled_later_is_empty_for_each_probe():
    def centre(self, x):
        if self.mean is None:
            self.mean = x.detach().mean()
        return x - self.mean

    passes(Apply(centre, mean=None), torch.randn(3, 4), on="eager", stress=True)


def test_autocast_asked_by_keyword():
    model = Apply(lambda _, x: x * (2 if torch.is_autocast_enabled(device_type="cpu") else 3))
    passes(model, torch.randn(3), on="trace")


def test_state_beside_a_lock_is_not_shared_with_the_caller():
    model = Apply(lambda self, x: self.helper.y(x))
    model.helper = Out(nn.BatchNorm1d(4), threading.Lock())
    passes(model, torch.randn(8, 4), on="eager")
    assert model.helper.y.num_batches_tracked == 0


def test_what_a_function_closes_over_is_not_changed_by_numpy_arguments():
    total = torch.zeros(3)
    passes(lambda x: total.add_(x.detach()) * 1, np.ones(3), on="eager")
    assert not total.any()


@pytest.mark.parametrize("dtype", [torch.uint16, torch.float8_e4m3fn])
def test_arguments_with_few_kernels(dtype):
    passes(lambda x: x.float() + 1, torch.ones(3).to(dtype), on="jit", stress=True)


def test_layouts_are_not_checked_if_all_are_ignored_or_cannot_be_held():
    assert result(nn.Linear(2, 2), torch.ones(2), on="meta", ignore="*").status == "skip"
    model = Apply(lambda self, x: self.s @ x, s=torch.eye(2).to_sparse())
    assert "cannot hold" in result(model, torch.ones(2, 2), on="meta").reason


def test_a_reproduction_holds_only_the_settings_that_it_reads(tmp_path):
    class Scaled(nn.Module):
        def forward(self, x):
            return x * self.settings.y / len(x)

    inner = Scaled()
    inner.settings = Out(3, "SECRET")
    found = result(
        Around(inner), torch.randn(4, 8), on="jit", inputs=[torch.randn(5, 8)], repro=tmp_path
    )
    text = next(tmp_path.iterdir()).read_text()
    assert found.culprit.repro and "'y': 3" in text and "SECRET" not in text
