"""Caches that lie outside the model."""

import pytest
import torch
from kit import passes, result
from torch import nn

from torchparity import check

EYES = {}
EYE = None


def eye(x):
    return torch.eye(4, dtype=x.dtype, device=x.device)


def from_dictionary(x):
    return x @ EYES.setdefault(x.shape[-1], (eye(x), "its name"))[0]


def from_global(x):
    global EYE
    if EYE is None:
        EYE = eye(x)
    return x @ EYE


class ThroughFunctions(nn.Linear):
    @torch.enable_grad()
    def forward(self, x):
        return from_global(from_dictionary(super().forward(x)))


class OnItsClass(nn.Linear):
    def forward(self, x):
        if not hasattr(OnItsClass, "eye"):
            OnItsClass.eye = eye(x)
        return super().forward(x) @ self.eye


@pytest.mark.parametrize(
    "model", [from_dictionary, from_global, ThroughFunctions(4, 4), OnItsClass(4, 4)]
)
def test_each_precision_fills_a_cache_of_its_own(model):
    report = check(model, (torch.randn(3, 4) * 10,), on="fp16,bf16,export")
    assert "error" not in [found.status for found in report.results], str(report)
    assert report.results[0].status == "pass"
    assert not EYES and EYE is None and not hasattr(OnItsClass, "eye")


def test_what_was_cached_before_the_check_stays_and_counts(monkeypatch):
    monkeypatch.setitem(EYES, 4, before := (torch.eye(4),))
    found = result(ThroughFunctions(4, 4), torch.randn(3, 4), on="bf16")
    assert EYES[4] is before
    assert (found.status, found.culprit.op) == ("error", "matmul")


def test_a_cache_lasts_from_call_to_call():
    def remembering(x):
        return x - EYES.setdefault("first", x.detach().flip(0))

    passes(remembering, torch.randn(3, 4), on="fp16")
