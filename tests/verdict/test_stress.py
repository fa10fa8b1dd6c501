from contextlib import contextmanager

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from kit import Apply, Around, backend, blamed, passes, result
from torch import nn

from torchparity import Runner, UsageError, Way, WayEntry, register_way
from torchparity.core.trial import Example
from torchparity.load.dynamic import marked
from torchparity.targets import names
from torchparity.targets.export import Export


class Swap(torch.overrides.TorchFunctionMode):
    def __init__(self, swaps):
        super().__init__()
        self.swaps = swaps

    def __torch_function__(self, func, types, args=(), kwargs=None):
        return self.swaps.get(func, func)(*args, **kwargs or {})


@pytest.fixture
def way(monkeypatch):
    monkeypatch.setattr(names, "_REGISTERED", {})

    def register(make):
        register_way("theirs", WayEntry(make, ""))
        return "theirs"

    return register


@pytest.fixture
def swapping(way):
    """A target on which some functions are others."""

    def with_swaps(swaps):
        class Swapping(Way):
            op_by_op = same_draws = switches = True

            @contextmanager
            def capture(self, module, examples):
                def call(*args, **kwargs):
                    with Swap(swaps):
                        return module(*args, **kwargs)

                yield Runner(call, module)

        return way(Swapping)

    return with_swaps


def naive_variance(x, dim):
    return ((x * x).mean(dim) - x.mean(dim) ** 2) * x.shape[dim] / (x.shape[dim] - 1)


def flat_copy(x):
    return x.as_strided(x.shape, torch.empty(x.shape).stride()).clone()


FAULTS = {
    "zeros": (torch.sign, (), lambda x: (x >= 0) * 2.0 - 1 + 0 * x),
    "zero rows": (F.normalize, (2, -1), lambda x, **_: x / x.norm(dim=-1, keepdim=True)),
    "large": (F.softplus, (), lambda x: x.exp().log1p()),
    "offset": (torch.var, (-1,), naive_variance),
    "tiny": (torch.expm1, (), lambda x: torch.where(x.abs() < 1e-4, x.exp() - 1, x.expm1())),
    "NaN": (torch.relu, (), lambda x: torch.where(x > 0, x, 0)),
    "infinity": (torch.neg, (), lambda x: -x.clamp(-3e38, 3e38)),
    "channels-last": (torch.clone, (), flat_copy),
    "batch of 1": (torch.flatten, (1,), lambda x, _: x.reshape(len(x), -1).squeeze()),
}


@pytest.mark.parametrize("probe", FAULTS)
def test_each_probe_finds_a_fault_that_ordinary_inputs_hide(probe, swapping):
    function, rest, wrong = FAULTS[probe]
    model = nn.Sequential(nn.Identity(), Apply(lambda _, x: function(x, *rest)))
    x, on = torch.randn(3, 2, 4, 8), swapping({function: wrong})
    passes(model, x, on=on)
    found = result(model, x, on=on, stress=True)
    assert (found.status, found.culprit.module, found.culprit.probe) == ("fail", "1", probe)
    assert found.differences[0].probe == probe and probe in found.reason


def test_a_fault_does_not_hide_the_next_and_repeats_count_once(swapping):
    layers = [nn.Softplus(), nn.Softsign(), nn.Linear(8, 8), nn.Softsign()]
    swaps = {F.softsign: lambda x: x / (1.01 + x.abs()), F.softplus: lambda x, *_: x.exp().log1p()}
    found = result(nn.Sequential(*layers), torch.randn(5, 8), on=swapping(swaps), stress=True)
    culprits = [(c.module, c.op, c.probe) for c in [found.culprit, *found.other_culprits]]
    assert culprits == [("1", "softsign", "given"), ("0", "softplus", "large")]


def test_what_a_model_makes_of_a_harmless_underflow_is_not_blamed(swapping):
    model = nn.Sequential(nn.Sigmoid(), Apply(lambda _, x: (x > 0) + 0 * x))
    on = swapping({torch.sigmoid: lambda x: (x / 2).tanh() / 2 + 0.5})
    found = passes(model, torch.randn(5, 8), on=on, stress=True, no_grad=True)
    assert "no further layer is wrong" in found.unchecked["probe large"]


def test_the_order_of_ties_is_open_but_a_stable_sort_is_not(swapping):
    def backwards(x, **options):
        values, indices = x.flip(-1).sort(stable=True)
        return values, x.shape[-1] - 1 - indices

    on, x = swapping({torch.sort: backwards}), torch.randn(4, 8)
    assert "ties" in passes(lambda x: tuple(torch.sort(x)), x, on=on, stress=True).probes
    stable = result(lambda x: tuple(torch.sort(x, stable=True)), x, on=on, stress=True)
    assert (stable.status, stable.culprit.op) == ("fail", "sort")


def test_only_an_avoidable_overflow_is_blamed():
    x = torch.randn(4, 8)
    steep = nn.Linear(8, 8)
    steep.weight.data *= 300
    assert "large" in passes(nn.Sequential(steep, nn.Tanh()), x, on="fp16", stress=True).probes
    passes(nn.Sequential(Apply(lambda _, x: x * x), nn.Tanh()), x, on="fp16", stress=True)
    found = result(Apply(lambda _, x: (x * x).mean(-1).sqrt()), x, on="fp16", stress=True)
    assert (found.status, found.culprit.op) == ("fail", "mul")


def test_a_refused_size_is_not_checked_and_a_wrong_one_fails():
    def fixed(_, x):
        return x.view(len(x), 2, 4).flatten(1)

    refused = passes(Around(Apply(fixed)), torch.randn(5, 8), on="jit", stress=True)
    assert "refuses" in refused.unchecked["probe larger batch"]
    wrong = result(Around(Apply(lambda _, x: x / len(x))), torch.randn(5, 8), on="jit", stress=True)
    assert (wrong.culprit.module, wrong.culprit.probe) == ("body.1", "larger batch")


@pytest.mark.parametrize(("on", "status"), [("fx", "fail"), ("jit", "fail"), ("script", "pass")])
def test_a_switch_of_mode_after_capture(on, status):
    class Drop(nn.Module):
        def forward(self, x):
            return F.dropout(x, 0.4, self.training)

    found = result(Around(Drop()), torch.randn(5, 8), on=on, stress=True)
    assert found.status == status and "switched to eval" in found.probes
    assert status == "pass" or blamed(found) == ("body.1", "dropout", "forward")


def test_arguments_that_were_one_tensor_at_capture():
    x = torch.randn(3, 4)
    found = result(lambda a, b: a - 2 * b, x, x, on="export", stress=True)
    assert (found.status, found.culprit.probe) == ("fail", "arguments apart")


def test_masks_follow_the_sizes_and_lose_whole_rows():
    class Attend(nn.Module):
        def forward(self, x, allowed):
            return F.scaled_dot_product_attention(x, x, x, attn_mask=allowed)

    arguments = torch.randn(2, 5, 8), torch.ones(5, 5, dtype=torch.bool).tril()
    found = passes(Attend(), *arguments, on="export", stress=True)
    assert {"larger batch", "longer", "shorter", "masked rows"} <= set(found.probes)


def test_probes_share_captures_and_start_from_the_first_state(way):
    captures = []

    class Counting(Export):
        def capture(self, module, examples):
            captures.append(examples)
            return super().capture(module, examples)

    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8))
    found = passes(model, torch.randn(9, 8), on=way(Counting), stress=True, no_grad=True)
    assert len(found.probes) > 12 and len(captures) == 2


def test_state_in_plain_attributes_does_not_leak_between_probes():
    class Peak(nn.Module):
        peak = 1.0

        def forward(self, x):
            self.peak = max(self.peak, x.detach().nan_to_num(0, 0, 0).abs().max().item())
            return x / self.peak

    assert "tiny" in passes(Peak(), torch.randn(4, 8), on="eager", stress=True).probes


def test_a_probe_that_compile_runs_in_eager_is_not_checked():
    def model(x):
        if not x.is_contiguous():
            return x
        return x.sin()

    found = passes(model, torch.randn(3, 4), on=backend(lambda node: None), stress=True)
    assert "plain eager" in found.unchecked["probe transposed"] and "longer" in found.probes


def test_marked_dimensions_are_probed_without_stress():
    found = passes(nn.Linear(8, 2), torch.randn(3, 5, 8), on="export", dynamic={"input": 1})
    assert found.probes == ["longer", "shorter", "length 1"]
    fixed = Around(Apply(lambda _, x: x + torch.ones(3, 8)))
    found = result(fixed, torch.randn(3, 8), on="export", dynamic="0")
    assert found.status == "error"


@given(st.lists(st.integers(-3, 2), min_size=1, max_size=3), st.sampled_from(["x:", "0=", " x : "]))
def test_marks_as_people_type_them(dimensions, name):
    example = Example("", (torch.zeros(2, 2, 2),), {"y": torch.zeros(2)})
    (found,) = marked([example], name + ", ".join(map(str, dimensions)), lambda x, y: x)
    assert found.dynamic == {"input.0": [d % 3 for d in dimensions]}


@pytest.mark.parametrize(
    ("mark", "message"),
    [("z:0", "no tensor argument 'z'"), ("x:3", "x has no dimension 3"), ("x", "cannot read")],
)
def test_a_wrong_mark(mark, message):
    with pytest.raises(UsageError, match=message):
        result(lambda x: x + 1, torch.randn(2), on="export", dynamic=mark)
