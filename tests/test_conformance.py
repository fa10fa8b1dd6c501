from contextlib import contextmanager

import pytest
import torch

from torchparity import Runner, UsageError, Way, WayEntry, assert_conforms, register_way
from torchparity.targets import names
from torchparity.targets.export import Export


@pytest.mark.parametrize("target", ["eager", "export", "jit", "script", "trace", "compile=eager"])
def test_our_own_ways_conform(target):
    assert_conforms(target)


class QuietlyEager(Way):
    @contextmanager
    def capture(self, module, examples):
        yield Runner(module, module)


class Detached(Way):
    op_by_op = True

    @contextmanager
    def capture(self, module, examples):
        yield Runner(torch.no_grad()(module), module)


class Careless(Export):
    def capture(self, module, examples):
        torch.set_default_dtype(torch.float64)
        return super().capture(module, examples[:1])


@pytest.mark.parametrize(
    ("way", "complaint"),
    [
        (QuietlyEager, "ran `forward` as plain eager"),
        (Detached, "A healthy model passes"),
        (Careless, "(?s)changed the default dtype.*runs every example"),
    ],
)
def test_a_broken_way_is_told_which_rule(way, complaint, monkeypatch):
    monkeypatch.setattr(names, "_REGISTERED", {})
    register_way("theirs", WayEntry(way, ""))
    with pytest.raises(AssertionError, match=complaint):
        assert_conforms("theirs")


@pytest.mark.parametrize("name", ["export", "cuda", "fp16", "Two words"])
def test_a_word_cannot_be_taken_over(name):
    with pytest.raises(UsageError, match="cannot name a way"):
        register_way(name, WayEntry(QuietlyEager, ""))
