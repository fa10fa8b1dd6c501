"""Models that are too large to copy, or to check at all."""

import gc

import pytest
import torch
from kit import Apply, blamed, on_its_own, passes, result
from torch import nn

from torchparity import UsageError, check
from torchparity.core import copying, world
from torchparity.core.reference import Reference
from torchparity.verdict import memory, plan


@pytest.fixture(autouse=True)
def all_are_large(monkeypatch):
    monkeypatch.setattr(plan, "LARGE", 0)
    monkeypatch.setattr(memory, "LARGE", 0)


def language_model():
    layers = nn.Embedding(50, 32), nn.LayerNorm(32), nn.Linear(32, 600), nn.GELU()
    return nn.Sequential(*layers, nn.Linear(600, 50)), torch.randint(50, (2, 9))


def test_no_float32_copy_of_the_weights_is_made(monkeypatch):
    model, ids = language_model()
    copied, convert = [], copying.Copier._converted
    monkeypatch.setattr(
        copying.Copier, "_converted", lambda self, t: copied.append(t.numel()) or convert(self, t)
    )
    passes(model, ids, on="bf16", no_grad=True)
    assert copied and max(copied) <= ids.numel()


@pytest.mark.parametrize("no_grad", [False, True])
@pytest.mark.parametrize("on", ["bf16", "fp16", "jit", "eager"])
def test_lent_weights_are_left_as_found(on, no_grad):
    model, ids = language_model()
    before = copying.clone(model.state_dict())
    passes(model, ids, on=on, no_grad=no_grad, stress=True)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(p.grad is None for p in model.parameters())


def test_a_fault_is_still_found():
    model = nn.Sequential(nn.Linear(8, 8), Apply(lambda _, x: (x * 900).square().mean(-1).sqrt()))
    found = result(model, torch.randn(4, 8), on="fp16", no_grad=True)
    assert blamed(found) == ("1", "square", "forward")


def swallowing(self, x):
    try:
        self.scale.data[1:].mul_(2)
    except RuntimeError:
        return x
    return x * self.scale


@pytest.mark.parametrize(
    ("make", "x"),
    [
        (lambda: nn.Embedding(5, 4, max_norm=0.1), torch.tensor([1, 2])),
        (lambda: Apply(swallowing, scale=nn.Parameter(torch.ones(4))), torch.ones(4)),
    ],
)
def test_a_model_that_writes_its_weights_gets_a_copy(make, x):
    model = make()
    before = copying.clone(model.state_dict())
    assert plan.plan(model, [plan.Example("given", (x,))], None, False, 0).reference.written
    passes(model, x, on="bf16", no_grad=True)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_what_cannot_fit_is_refused_before_it_runs():
    def attend(x):
        assert type(x) is not torch.Tensor, "it was run with data"
        return (x @ x.T).softmax(-1) @ x

    with pytest.raises(UsageError, match=r"at least [\d,.]+ GB .* give a smaller example"):
        check(attend, torch.zeros(2_000_000, 2), on="bf16")


def test_the_refusal_says_what_would_fit(monkeypatch):
    model, ids = language_model()
    monkeypatch.setattr(memory, "_available", lambda: sum(p.nbytes for p in model.parameters()) * 2)
    with pytest.raises(UsageError, match="add --no-grad"):
        check(model, ids, on="bf16")
    passes(model, ids, on="bf16", no_grad=True)


@on_its_own
def test_the_reference_on_a_device():
    def where(self, x):
        seen.add(x.device.type)
        return self.inner(x)

    seen = set()
    healthy = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.ReLU(), nn.Linear(8, 2))
    model, x = Apply(where, inner=healthy), torch.randn(4, 8)
    found = passes(model, x, on="sim+bf16", reference="sim")
    assert seen == {"sim"} and "ran on sim" in found.notes[-1]
    passes(model, x, on="export", reference="sim")
    assert (
        result(model, x, on="sim", reference="sim").reason == "the target is the reference itself"
    )
    overflow = nn.Sequential(healthy, Apply(lambda _, x: (x * 9000).square().mean(-1).sqrt()))
    assert blamed(result(overflow, x, on="fp16", reference="sim")) == ("1", "square", "forward")


def test_a_reference_that_is_not_here():
    with pytest.raises(UsageError, match="must be a device"):
        check(torch.sin, torch.ones(2), on="bf16", reference="onnx")


def test_no_run_waits_for_the_garbage_collector():
    def held():
        sized = (o for o in gc.get_objects() if type(o) is torch.Tensor and o.shape == (7, 13))
        return sum(1 for _ in sized) + sum(type(o) is Reference for o in gc.get_objects())

    model, x = Apply(lambda self, x: [self.fc(x)], fc=nn.Linear(5, 13)), torch.randn(7, 5)
    gc.collect()
    before = held()
    with world.without_collections():
        passes(model, x, on="bf16")
        assert held() == before
