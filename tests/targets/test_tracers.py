"""fx, jit, script and aoti."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from kit import Apply, Around, blamed, passes, result
from torch import nn


class ShiftHalf(nn.Module):
    def forward(self, x):
        y = x * 2
        first = y[..., :4]
        first += 1
        return y


class Rescale(nn.Module):
    def forward(self, x):
        with torch.no_grad():
            scale = x.abs().mean(-1, keepdim=True) + 0.1
        return x / scale


class Accumulate(nn.Module):
    def forward(self, x):
        total = torch.zeros(8)
        total.add_(x.detach().mean(0))
        return x + total


class Lowered(nn.Module):
    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            y = x @ x.new_ones(8, 8).tril()
        return y.float()


class Noisy(nn.Module):
    def forward(self, x):
        return x + torch.randn(8)


class Centre(nn.Module):
    def forward(self, x):
        return x - x.sum(0) / len(x)


class Guard(nn.Module):
    def forward(self, x):
        if x.abs().max() > 0.99:
            return x / 2
        return x


class Tries(nn.Module):
    def forward(self, x):
        try:
            return x.exp()
        except RuntimeError:
            return x


@pytest.mark.parametrize("on", ["fx", "jit", "script", "fx+bf16", "jit+amp-bf16", "fx+amp-bf16"])
def test_healthy_with_state_and_draws(on):
    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 2))
    assert passes(model, torch.randn(16, 8), on=on).checked == ["outputs", "gradients", "state"]


@pytest.mark.parametrize("on", ["fx", "jit"])
def test_keywords_flags_and_nested_outputs(on):
    def function(x, *, by, twice=False):
        return {"y": [x * by * (2 if twice else 1)]}

    passes(function, torch.randn(3), kwargs={"by": torch.randn(3), "twice": True}, on=on)


@pytest.mark.parametrize("inner", [ShiftHalf, Rescale, Accumulate, Lowered, Noisy])
def test_what_fx_gets_silently_wrong_is_placed_and_our_tracer_gets_it_right(inner):
    found = result(Around(inner()), torch.randn(5, 8), on="fx")
    assert (found.status, found.culprit.module) == ("fail", "body.1")
    assert found.culprit.file == __file__
    passes(Around(inner()), torch.randn(5, 8), on="trace")


def test_a_write_through_a_view_is_blamed_on_the_write():
    assert result(Around(ShiftHalf()), torch.randn(5, 8), on="fx").culprit.source == "first += 1"


def test_fx_cannot_branch_on_values():
    found = result(Around(Guard()), torch.randn(5, 8), on="fx")
    assert (found.status, found.culprit.module) == ("error", "body.1")
    assert found.culprit.source.startswith("if x.abs()")


def test_the_error_that_was_raised_is_located_and_not_a_later_one():
    def first(self, x):
        (*_,) = x.shape
        return self.later(x)

    found = result(Around(Apply(first, later=Guard())), torch.randn(5, 8), on="fx")
    assert (found.culprit.module, found.culprit.source) == ("body.1", "(*_,) = x.shape")


@pytest.mark.parametrize(
    ("inner", "other", "op"),
    [(Centre, torch.randn(7, 8), "div"), (Guard, torch.full((5, 8), 90.0), "bool")],
)
def test_jit_bakes_in_what_script_keeps(inner, other, op):
    model, x = Around(inner()), torch.randn(5, 8) / 10
    found = result(model, x, on="jit", inputs=[other])
    assert (found.status, *blamed(found)) == ("fail", "body.1", op, "forward")
    passes(model, x, on="script", inputs=[other])


def test_tracing_does_not_count_as_a_call():
    def counting(self, x):
        self.calls.add_(1)
        return x * self.calls

    passes(Apply(counting, calls=torch.zeros(())), torch.randn(3), on="jit")


def test_script_names_the_line_that_it_cannot_compile():
    found = result(Around(Tries()), torch.randn(5, 8), on="script")
    assert (found.status, found.culprit.module, found.culprit.source) == ("error", "body.1", "try:")


class CallsNumpy(nn.Module):
    def forward(self, x):
        return x * np.sqrt(2.0)


def test_script_fails_the_same_way_each_time():
    model, x = Around(CallsNumpy()), torch.randn(5, 8)
    first, second = (result(model, x, on="script") for _ in range(2))
    assert first.reason == second.reason and "numpy" in first.reason
    assert first.culprit.module == "body.1"


def test_script_takes_a_function_but_no_lambda():
    def swish(x):
        return x * F.sigmoid(x)

    passes(swish, torch.randn(3), on="script")
    assert "written with def" in result(lambda x: x + 1, torch.randn(3), on="script").reason


def test_aoti_runs_a_real_package_on_marked_sizes():
    model = nn.Sequential(nn.Linear(8, 4), nn.GELU())
    found = passes(model, torch.randn(5, 8), on="aoti", dynamic="0")
    assert found.checked == ["outputs"] and {"gradients", "state"} <= found.unchecked.keys()
    assert "larger batch" in found.probes


@pytest.mark.parametrize(
    ("function", "value", "op"),
    [
        (lambda x, step: x * torch.arange(6.0)[int(step)], 5, "int"),
        (lambda x, time: x * (1 - time.item()) ** 0.5, 0.5, "item"),
        (lambda x, reset: x * 0 if reset else x, False, "bool"),
    ],
)
def test_a_scalar_argument_that_jit_bakes_in(function, value, op):
    found = result(function, torch.randn(3, 4), torch.tensor(value), on="jit")
    assert (found.status, found.culprit.op, found.culprit.probe) == ("fail", op, "other scalars")


@pytest.mark.parametrize("on", ["jit", "export", "trace"])
def test_a_scalar_argument_that_stays_one(on):
    found = passes(lambda x, step: x * step, torch.randn(3, 4), torch.tensor(5), on=on)
    assert found.probes == ["other scalars"] and not found.notes


def test_jit_says_where_it_kept_a_branch_that_no_example_left():
    (note,) = passes(Around(Guard()), torch.randn(5, 8) / 10, on="jit").notes
    assert "keeps the example's value or branch" in note and __file__ in note


def test_an_error_inside_a_trace_gives_its_cause():
    rows = torch.randn(5, 8), torch.randn(6, 8)
    found = result(lambda x: x.view(len(x), 8), rows[0], on="jit", inputs=[rows[1]])
    assert "shape '[5, 8]' is invalid" in found.reason


def test_a_mask_of_one_place_is_no_scalar():
    mask = torch.ones(1, 1, dtype=torch.bool)
    assert not passes(lambda x, mask: x * mask, torch.randn(1, 4), mask, on="jit").probes
