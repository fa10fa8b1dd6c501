"""Each contract passes what is right, and catches and locates what was planted."""

import copy
import itertools

import numpy as np
import pytest
import torch
from torch import nn

from torchparity.contracts.audit import audit


def result(cls, contract, **options):
    (found,) = [r for r in audit(cls, **options).results if r.target == contract]
    return found


def caught(cls, contract, **options):
    found = result(cls, contract, **options)
    assert found.status == "fail"
    assert found.culprit.file == __file__ and found.culprit.source.endswith("# planted")
    return found


def names(found):
    return [difference.name for difference in found.differences]


class Good(nn.Module):
    def __init__(self, width, device=None, dtype=None):
        super().__init__()
        self.fc = nn.Linear(width, width, device=device, dtype=dtype)
        self.gain = nn.Parameter(torch.empty(width, device=device, dtype=dtype))
        self.register_buffer("steps", torch.zeros((), dtype=torch.long, device=device))
        self.register_buffer("mask", torch.ones(width, dtype=torch.bool, device=device))
        self.register_buffer("unknown", torch.full((1,), torch.nan, device=device, dtype=dtype))
        Good.reset_parameters(self)

    def reset_parameters(self):
        nn.init.normal_(self.gain)
        self.steps.zero_()
        self.mask.fill_(True)
        self.unknown.fill_(torch.nan)


def test_what_is_right_passes_and_says_what_was_tried():
    results = {r.target: r for r in audit(Good).results}
    assert {r.status for r in results.values()} == {"pass"}
    assert results["device"].checked == ["device=cpu", "device=meta"]
    assert "device=meta, dtype=float16" in results["dtype"].checked
    assert results["reset"].checked and results["lazy"].reason.startswith("exempt")


def test_a_nested_buffer_that_ignores_both():
    class Inner(nn.Module):
        def __init__(self):
            super().__init__()
            steps = torch.arange(4.0)  # planted
            self.register_buffer("table", steps.cos())

    class Outer(Good):
        def __init__(self, width, device=None, dtype=None):
            super().__init__(width, device, dtype)
            self.inner = Inner()

    for contract in ("device", "dtype", "reset"):
        found = caught(Outer, contract)
        assert names(found) == ["inner.table"]
        culprit = found.culprit
        assert (culprit.module, culprit.module_type, culprit.op) == ("inner", "Inner", "arange")


@pytest.mark.parametrize("contract", ["device", "dtype"])
def test_a_constructor_that_takes_neither(contract):
    class Bare(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(2, 2)  # planted

    class Passing(Bare):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)

    assert names(caught(Bare, contract)) == ["fc.weight", "fc.bias"]
    assert names(caught(Passing, contract)) == ["fc.weight", "fc.bias"]


def test_a_tensor_from_numpy_is_located():
    class Net(nn.Module):
        def __init__(self, device=None, dtype=None):
            super().__init__()
            self.register_buffer("table", torch.from_numpy(np.ones(3)))  # planted

    assert names(caught(Net, "device")) == ["table"]


def test_a_copy_is_traced_to_its_original():
    class Net(nn.Module):
        def __init__(self, device=None):
            super().__init__()
            norm = nn.BatchNorm1d(2, affine=False)  # planted
            self.norm = copy.deepcopy(norm)

    assert names(caught(Net, "device"))[0] == "norm.running_mean"


def test_reset_leaves_alone_what_instances_share():
    shared = nn.Linear(2, 2)
    before = shared.weight.clone()

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.shared, self.own = shared, nn.Linear(2, 2)

    assert "shared.weight" in result(Net, "reset").unchecked
    assert torch.equal(shared.weight, before)


def test_a_tensor_that_only_a_switch_creates():
    class Net(Good):
        def __init__(self, width, gated=False, device=None, dtype=None):
            super().__init__(width, device, dtype)
            if gated:
                self.gate = nn.Parameter(torch.ones(1, dtype=dtype))  # planted

    assert names(caught(Net, "device")) == ["gate"]
    assert result(Net, "dtype").status == "pass"


def test_passing_them_must_change_nothing_else():
    class Frozen(nn.Module):
        def __init__(self, device=None, dtype=None):
            super().__init__()
            weight = torch.ones(2, device=device, dtype=dtype)  # planted
            self.weight = nn.Parameter(weight, requires_grad=not device)

    class Counting(nn.Module):
        def __init__(self, device=None, dtype=None):
            super().__init__()
            self.register_buffer("n", torch.tensor(0, device=device, dtype=dtype))  # planted

    class Other(nn.Module):
        def __init__(self, device=None):
            super().__init__()
            self.w = nn.Parameter(torch.full((2,), float(not device), device=device))  # planted
            self.fast = bool(device)

    assert "requires_grad from True to False" in caught(Frozen, "device").reason
    assert "dtype from int64 to floating" in caught(Counting, "dtype").reason
    assert names(caught(Other, "device")) == ["w", "fast"]


def test_what_differs_between_any_two_builds_is_not_a_change():
    class Net(nn.Module):
        serials = itertools.count()

        def __init__(self, device=None):
            super().__init__()
            self.serial = next(self.serials)
            self.register_buffer("tag", torch.full((1,), self.serial, device=device))

    assert result(Net, "device").status == "pass"


def test_a_constructor_that_needs_values_fails_on_meta():
    class Net(nn.Module):
        def __init__(self, device=None):
            super().__init__()
            self.register_buffer("rates", torch.ones(2, device=device))
            self.first = self.rates[0].item()  # planted

    assert "raised" in caught(Net, "device").reason
    assert "raised" in caught(Net, "reset").reason


def test_factory_kwargs_will_do():
    class Net(nn.Module):
        def __init__(self, dtype=torch.quint8, factory_kwargs=None):
            super().__init__()
            self.register_buffer("scale", torch.ones(1, **(factory_kwargs or {})))

    assert result(Net, "device").status == result(Net, "dtype").status == "pass"


def test_handed_tensors_are_exempt_and_those_beside_them_are_not():
    class Holder(nn.Module):
        def __init__(self, module: nn.Module, table: torch.Tensor):
            super().__init__()
            self.module, self.table = module, nn.Parameter(table.clone() * 2)

    class Adapter(Holder):
        def __init__(self, module: nn.Module, table: torch.Tensor):
            super().__init__(module, table)
            module.extra = nn.Parameter(torch.ones(1))  # planted

    assert result(Holder, "device").reason == "exempt: it is only handed tensors"
    assert result(nn.ReLU, "dtype").reason == "exempt: it creates no tensors"
    assert names(caught(Adapter, "device")) == ["module.extra"]


class Lazy(nn.modules.lazy.LazyModuleMixin, nn.Module):
    def __init__(self, device=None, dtype=None):
        super().__init__()
        self.gain = nn.UninitializedParameter(device=device, dtype=dtype)

    def initialize_parameters(self, x):
        self.gain.materialize(x.shape[-1:])

    def forward(self, x):
        return x * self.gain


def test_lazy():
    class Forgets(Lazy):
        def __init__(self, device=None, dtype=None):
            super().__init__(device, dtype)
            self.gain = nn.UninitializedParameter(device=device)  # planted

    class Loses(Lazy):
        def initialize_parameters(self, x):
            self.gain.materialize(x.shape[-1:], dtype=torch.float32)  # planted

    class Strays(Lazy):
        def initialize_parameters(self, x):
            self.gain.materialize(x.shape[-1:], device="cpu")  # planted

    assert audit(Lazy).ok and len(result(Lazy, "lazy").checked) == 6
    assert names(caught(Forgets, "lazy")) == ["gain"]
    assert caught(Loses, "lazy").differences[0].probe.endswith("after the first call")
    assert "device=meta" in caught(Strays, "lazy").differences[0].probe


def test_lazy_does_not_pass_without_a_first_call():
    class Two(Lazy):
        def initialize_parameters(self, x, y):
            self.gain.materialize(y.shape)

        def forward(self, x, y):
            return x + y * self.gain

    assert result(Two, "lazy").status == "skip"
    assert result(Two, "lazy", shape=["3", "3"]).status == "pass"


def test_unknown_kwarg():
    class Swallows(nn.Module):
        def __init__(self, **kwargs):  # planted
            super().__init__()

    class Misnames(nn.Module):
        def __init__(self, **kwargs):
            super().__init__()
            if kwargs:
                raise ValueError("what?")  # planted

    assert "accepted" in caught(Swallows, "unknown-kwarg").reason
    assert "ValueError" in caught(Misnames, "unknown-kwarg").reason


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.uint8, torch.bool])
def test_reset_catches_a_single_value_of_any_dtype(dtype):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("table", torch.zeros(5, dtype=dtype), False)  # planted

        def reset_parameters(self):
            self.table[1:] = 0

    assert caught(Net, "reset").reason == "table: 1 of 5 values are uninitialised"


@pytest.mark.parametrize(
    "mistake",
    [
        lambda self: self.weight.data.mul_(0),
        lambda self: setattr(self, "weight", nn.Parameter(torch.empty(3))),
    ],
)
def test_reset_catches_values_that_come_from_fresh_memory(mistake):
    class Net(nn.Module):
        reset_parameters = mistake

        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.zeros(3))  # planted

    assert names(caught(Net, "reset")) == ["weight"]


def test_reset_catches_fresh_memory_that_was_normalised():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.randn(3))  # planted

        def reset_parameters(self):
            self.weight.data /= self.weight.norm()

    assert names(caught(Net, "reset")) == ["weight"]


def test_a_guess_asks_for_no_download_and_no_remote_code():
    asked = set()

    class Net(nn.Module):
        def __init__(self, pretrained=False, trust_remote_code=False, *, download: bool):
            super().__init__()
            asked.update([pretrained, trust_remote_code, download])

    assert audit(Net).ok and asked == {False}
