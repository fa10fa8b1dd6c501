"""Another input gives the right result or `Refused`."""

import math
import runpy
from math import sqrt

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from kit import Apply
from torch import nn
from trace_kit import assert_same_run, faithful, traced

from torchparity.core.errors import Refused
from torchparity.trace import TraceError, symbolic_trace

FLOWING = {
    "view": lambda x: x.view(x.size(0), -1),
    "starred": lambda x: x.reshape(*x.shape[:-1], x.shape[-1] // 2, 2),
    "joined": lambda x: x.reshape(x.shape[:1] + (-1,)),  # noqa: RUF005
    "len": lambda x: x.sum(0) / len(x),
    "factory": lambda x: torch.zeros(x.size(0), x.shape[1]) + torch.arange(x.size(dim=1)),
    "whole": lambda x: torch.ones(x.shape) + torch.ones(torch.Size([x.size(0), 1, 1])),
    "slice": lambda x: x[:, : x.shape[1] - 1, x.shape[2] // 2 :],
    "math": lambda x: x / math.sqrt(x.size(-1)) + sqrt(x.size(0)) + math.ceil(x.size(1) / 2),
    "power": lambda x: 2.0 * x.size(1) ** -0.5 * x + (-2) ** x.size(0) + np.float64(2) * len(x),
    "numel": lambda x: x / x.numel() + math.prod(x.shape) + divmod(x.size(1), 2)[1],
    "interpolate": lambda x: F.interpolate(x, size=x.shape[-1] * 2),
    "item": lambda x: x * x.max().item(),
    "returned": lambda x: (x.shape, x.shape[1:], x.size(0) + 1),
    "mask": lambda x: x[x > 0].sum() / x.nonzero().size(0),
    "int": lambda x: x[:, : int(x.size(1) * 0.7)] + int("3"),
    "float": lambda x: x * float(x.size(1)) * float(x.max()) + isinstance(1.0, int | float),
    "assertion": lambda x: torch._assert(x.dim() == 3, f"got {x.shape}, {x.size(0)}") or x,
    "isinstance": lambda x: x + isinstance(x.size(0), int) + isinstance(x.shape, torch.Size),
}
STEERING = {
    "branch": lambda x: x + 1 if x.shape[0] > 2 else x - 1,
    "shapes": lambda x: x + 1 if x.shape == (2, 3, 4) else x - 1,
    "loop": lambda x: sum(x[i] for i in range(x.shape[0])),
    "rows": lambda x: sum(row for row in x),
    "split": lambda x: x.split(2, dim=1)[-1],
    "complex": lambda x: x * complex(x.size(1)),
    "index": lambda x: x * [1, 2, 3, 4, 5, 6][x.size(0)],
    "key": lambda x: x * {2: 3.0}.get(x.size(0), 1.0),
    "text": lambda x: x * len(f"{x.size(0) * 4}"),
    "largest": lambda x: x * max(x.size(0), x.size(1)),
    "numpy": lambda x: x * np.sqrt(x.size(1)) * np.prod(x.shape),
    "size numel": lambda x: x * x.shape.numel(),
    "squeezed": lambda x: x * x.squeeze().dim(),
    "value": lambda x: x * 2 if x.sum() > 0 else x,
    "item": lambda x: x * 2 if x.max().item() > 1.5 else x,
    "tolist": lambda x: x * sum(x[:, 0, 0].tolist()),
    "unseen": lambda x: x.expand(torch.broadcast_shapes(x.shape, (1, 1, 1, 1))),
    "legacy": lambda x: torch.Tensor(x.size(0), 2).fill_(1) + x.sum(),
}


@pytest.mark.parametrize("name", FLOWING)
def test_sizes_that_flow_into_ops_stay_symbolic(name):
    gm = faithful(FLOWING[name], torch.randn(2, 3, 4))
    assert_same_run(gm, FLOWING[name], torch.randn(5, 7, 6))


@pytest.mark.parametrize("name", STEERING)
def test_sizes_and_values_that_steer_python_are_guarded(name):
    gm = faithful(STEERING[name], torch.randn(2, 3, 4))

    @settings(max_examples=20)
    @given(st.tuples(*[st.integers(1, 5)] * 3), st.integers(0, 9))
    def right_or_refused(shape, seed):
        x = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
        try:
            actual = gm(x)
        except Refused as error:
            assert ".py:" in str(error)
        else:
            torch.testing.assert_close(actual, STEERING[name](x))

    right_or_refused()


def test_int_is_guarded_in_a_file_that_uses_the_name_as_a_value(tmp_path):
    source = "def model(x):\n    return x * int(x.size(0) / 2) * (type(1) is int)\n"
    (tmp_path / "model.py").write_text(source)
    gm = faithful(runpy.run_path(str(tmp_path / "model.py"))["model"], torch.randn(4))
    with pytest.raises(Refused):
        gm(torch.randn(6))


def test_a_guard_admits_all_that_take_the_same_branch():
    gm = traced(STEERING["branch"], torch.randn(4, 3))
    assert_same_run(gm, STEERING["branch"], torch.randn(9, 1))
    with pytest.raises(Refused, match="needs 2 > 2"):
        gm(torch.randn(2, 3))


def test_a_branch_on_computed_values_follows_the_example():
    model = Apply(lambda m, x: m.fc(x) * 2 if m.fc(x).abs().max() > 10 else x, fc=nn.Linear(4, 4))
    gm = faithful(model, torch.randn(3, 4) * 100)
    with pytest.raises(Refused):
        gm(torch.zeros(3, 4))
    with pytest.raises(TraceError, match=r"(?s)test_guards\.py.*real tensors"):
        traced(model, torch.empty(3, 4, device="meta"))


def test_the_rank_is_guarded_only_where_it_is_used():
    assert traced(lambda x: x * x.size(-1), torch.ones(2, 3))(torch.ones(4)).sum() == 16
    with pytest.raises(Refused, match="ndim"):
        traced(lambda x: x * x.shape[-1], torch.ones(2, 3))(torch.ones(2, 3, 4))


def test_a_dtype_that_is_passed_on_follows_the_input():
    def model(x):
        return x + torch.ones(3, dtype=x.dtype, device=x.device) + (x > 0).to(x.dtype)

    gm = faithful(model, torch.randn(3))
    assert_same_run(gm, model, torch.randn(3).double())
    assert gm(torch.empty(3, device="meta")).is_meta


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x * 2 if x.dtype is torch.float32 else x,
        lambda x: x + torch.finfo(x.dtype).eps,
        lambda x: x * 2 if x.element_size() == 4 else x,
    ],
)
def test_a_dtype_that_python_looks_at_is_guarded(model):
    with pytest.raises(Refused):
        faithful(model, torch.randn(3))(torch.randn(3).double())


def test_the_training_flag_switches():
    def forward(m, x):
        return x + m.drop(x) + F.dropout(x, 0.4, m.training) + F.dropout(x, training=m.training)

    for start in (True, False):
        model = nn.Sequential(Apply(forward, drop=nn.Dropout())).train(start)
        gm = faithful(model, torch.randn(50))
        assert_same_run(gm.train(not start), model.train(not start), torch.randn(50))


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: x * 2 if m.training else x,
        lambda m, x: x * 2 if m.training is True else x,
        lambda m, x: (lambda y, on: F.dropout(y * 2 if on else y, 0.1, on))(x, m.training),
    ],
)
def test_a_branch_on_the_training_flag_is_guarded(forward):
    gm = faithful(Apply(forward), torch.randn(5))
    with pytest.raises(Refused, match="now in eval mode"):
        gm.eval()(torch.randn(5))


def test_a_branch_on_grad_mode_is_guarded():
    gm = faithful(lambda x: x * 2 if torch.is_grad_enabled() else x, torch.randn(3))
    with torch.no_grad(), pytest.raises(Refused, match="is_grad_enabled"):
        gm(torch.randn(3))


def test_none_for_a_traced_argument_is_refused():
    gm = faithful(lambda x, y: x if y is None else x * 2, torch.ones(2), torch.ones(2))
    with pytest.raises(Refused, match="now None"):
        gm(torch.ones(2), None)


def test_nested_inputs():
    def model(batch, scale):
        return sum(batch["parts"]) * scale if batch["mode"] == "sum" else batch["parts"][0]

    parts = [torch.randn(2), torch.randn(2)]
    gm = symbolic_trace(model, meta_args={"batch": {"parts": parts, "mode": "sum"}, "scale": 2.0})
    assert_same_run(gm, model, {"parts": parts[::-1], "mode": "sum"}, 3.0)
    for batch in ({"parts": parts * 2, "mode": "sum"}, {"parts": parts, "mode": "first"}):
        with pytest.raises(Refused):
            gm(batch, 2.0)


def test_one_example_for_two_inputs_does_not_merge_them():
    x = torch.ones(3)
    assert traced(lambda a, b: a - b, x, x)(x * 3, x).tolist() == [2, 2, 2]


def test_a_refusal_inside_a_region_leaves_it():
    def model(x):
        with torch.no_grad():
            return x + 1 if x.size(0) == 2 else x

    with pytest.raises(Refused):
        traced(model, torch.ones(2))(torch.ones(3))
    assert torch.is_grad_enabled()
