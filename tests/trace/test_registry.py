import pytest
import torch
import torch.nn.functional as F
from kit import Apply
from torch import nn
from trace_kit import assert_same_run, faithful, traced

from torchparity import UsageError, trace


class Clip(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("peak", torch.zeros(()))

    def forward(self, x):
        self.peak = x.detach().max()
        return {"y": torch.from_numpy(x.numpy().clip(max=1)), "rows": len(x)}


def helper(x):
    return torch.from_numpy(x.numpy() * 2)


@pytest.fixture(autouse=True)
def clean():
    yield
    for subject in (Clip, Apply, nn.Linear, F.gelu, F.linear, helper):
        trace.unregister(subject)


def targets(gm):
    return [node.target for node in gm.graph.nodes]


def test_a_leaf_runs_its_own_python():
    def forward(m, x):
        old, clipped = m.clip.peak, m.clip(x)
        return clipped["y"] / clipped["rows"] + m.clip.peak - old

    trace.register_leaf_module(Clip)
    model = Apply(forward, clip=Clip())
    gm = faithful(model, torch.randn(3, 4))
    assert "clip" in targets(gm)
    assert_same_run(gm, model, torch.randn(5, 4) * 9)


def test_a_leaf_that_needs_data_can_be_given_a_stand_in():
    trace.register_leaf_module_impl(Clip)(lambda module, x: {"y": x.clone(), "rows": len(x)})
    model = nn.Sequential(Clip())
    assert_same_run(traced(model, torch.empty(3, 4, device="meta")), model, torch.randn(2, 4))


def test_a_leaf_that_changes_its_argument_is_refused():
    trace.register_leaf_module(Apply)
    model = Apply(
        lambda m, x: m.add(parts := [x]) or sum(parts), add=Apply(lambda m, p: p.append(1))
    )
    with pytest.raises(trace.TraceError, match="changes a list"):
        traced(model, torch.ones(2))


def test_a_module_of_torch_can_be_opened():
    model, x = nn.Sequential(nn.Linear(2, 2)), torch.randn(2)
    assert "0" in targets(traced(model, x))
    trace.register_non_leaf_module(nn.Linear)
    assert F.linear in targets(faithful(model, x))


def test_replacements_are_traced_in_place_of_functions():
    trace.register_tracer_impl(F.gelu)(lambda x: F.gelu(x).tanh())
    trace.register_tracer_impl(helper)(lambda x: x * 2)
    x = torch.randn(3)
    gm = traced(lambda x: F.gelu(helper(x)), x)
    torch.testing.assert_close(gm(x), F.gelu(x * 2).tanh())
    assert helper.__name__ not in gm.code and type(helper) is type(targets)


def test_a_replacement_is_still_split():
    trace.register_tracer_impl(F.linear)(lambda *args: F.linear(*args).relu())
    code = traced(nn.Linear(2, 2), torch.randn(2), bias_addition_split=True).code
    assert "+" in code and "relu" in code


def test_a_rule_for_splitting_applies_only_then():
    trace.register_tracer_impl(F.gelu, name="_bias_addition_impl")(torch.relu)
    assert F.gelu in targets(traced(F.gelu, torch.ones(2)))
    assert torch.relu in targets(traced(F.gelu, torch.ones(2), bias_addition_split=True))


def test_an_instance_is_not_a_class():
    with pytest.raises(UsageError, match="subclass"):
        trace.register_leaf_module(Clip())
