"""Odd tensors and ill-behaved models, through the API. Each has a clear outcome."""

import logging
import signal
import sys
import threading
import time
import warnings

import pytest
import torch
from kit import Apply, on_its_own, result
from torch import nn
from torch.nn.utils import parametrizations, prune

from torchparity import UsageError, check, compare
from torchparity.core import limits, nest, world
from torchparity.core.observe import on_cpu


def linear(function=lambda m, x: m.fc(x), **held):
    return Apply(function, fc=nn.Linear(4, 4), **held)


def holding(**attributes):
    model = linear()
    vars(model).update(attributes)
    return model


def hooked():
    model = linear()
    model.fc.register_forward_pre_hook(lambda _, args: (args[0] + 1,))
    model.fc.register_forward_hook(lambda _, args, output: output * 2)
    return model


def backward_hooked():
    model = linear()
    model.fc.register_full_backward_hook(lambda _, inputs, outputs: (inputs[0] * 2,))
    model.fc.weight.register_hook(lambda gradient: gradient * 3)
    return model


class Uncopyable(nn.Linear):
    def __deepcopy__(self, memo):
        raise TypeError("no copies")

    def __reduce_ex__(self, protocol):
        raise TypeError("no pickles")


def quantised(x):
    return torch.quantize_per_tensor(x, 0.1, 0, torch.qint8)


def nested(layout):
    return torch.nested.nested_tensor([torch.randn(2, 4), torch.randn(3, 4)], layout=layout)


def rows():
    return torch.randn(3, 4)


ODD = {
    "empty batch": lambda: (linear(), torch.randn(0, 4)),
    "empty argument": lambda: (linear(lambda m, x, y: m.fc(torch.cat([x, y]))), rows(), rows()[:0]),
    "0-dim": lambda: (linear(lambda m, x: (m.fc.weight * x).square().sum()), torch.tensor(0.7)),
    "sparse argument": lambda: (linear(lambda m, x: x @ m.fc.weight), rows().relu().to_sparse()),
    "csr argument": lambda: (linear(lambda m, x: x @ m.fc.weight), rows().relu().to_sparse_csr()),
    "sparse output": lambda: (linear(lambda m, x: m.fc(x).to_sparse()), rows()),
    "sparse buffer": lambda: (
        linear(lambda m, x: m.edges @ m.fc(x), edges=torch.eye(3).to_sparse()),
        rows(),
    ),
    "sparse gradient": lambda: (nn.Embedding(9, 4, sparse=True), torch.tensor([1, 2, 5])),
    "nested argument": lambda: (linear(), nested(torch.strided)),
    "jagged argument": lambda: (linear(), nested(torch.jagged)),
    "quantised argument": lambda: (linear(lambda m, x: m.fc(x.dequantize())), quantised(rows())),
    "quantised output": lambda: (lambda x: quantised(x.float()), rows()),
    "quantised weights": lambda: (
        nn.Sequential(torch.ao.nn.quantized.dynamic.Linear(4, 4)),
        rows(),
    ),
    "no parameters": lambda: (nn.Tanh(), rows()),
    "no arguments": lambda: (linear(lambda m: m.fc.weight * 2),),
    "returns None": lambda: (linear(lambda m, x: None), rows()),
    "returns a string": lambda: (lambda x: "text", rows()),
    "returns a number": lambda: (linear(lambda m, x: m.fc(x).square().sum().item()), rows()),
    "returns nothing but NaN": lambda: (lambda x: x * torch.nan, rows()),
    "unused parameters": lambda: (linear(spare=nn.Linear(2, 2)), rows()),
    "frozen": lambda: (linear().requires_grad_(False), rows()),
    "hooks": lambda: (hooked(), rows()),
    "backward hooks": lambda: (backward_hooked(), rows()),
    "weight norm": lambda: (parametrizations.weight_norm(nn.Linear(4, 4)), rows()),
    "spectral norm": lambda: (parametrizations.spectral_norm(nn.Linear(4, 4)), rows()),
    "old weight norm": lambda: (nn.utils.weight_norm(nn.Linear(4, 4)), rows()),
    "pruned": lambda: (prune.l1_unstructured(nn.Linear(4, 4), "weight", 0.5), rows()),
    "holds a lock": lambda: (holding(lock=threading.Lock(), stream=(n for n in "ab")), rows()),
    "refuses copies": lambda: (Uncopyable(4, 4), rows()),
    "writes its argument": lambda: (linear(lambda m, x: m.fc(x.mul_(2))), rows()),
    "reshapes its argument": lambda: (linear(lambda m, x: m.fc(x.unsqueeze_(0))), rows()),
    "empties its argument": lambda: (linear(lambda m, xs: m.fc(xs.pop())), [rows()]),
    "prints": lambda: (linear(lambda m, x: print("chatter") or m.fc(x)), rows()),
}
WAYS = "bf16,export,jit,fake"
# The rest pass. Each of these is torch's own limit, or leaves nothing to compare.
OTHERWISE = {
    "empty batch": {"bf16": "skip", "export": "skip", "jit": "skip", "sim": "skip"},
    "sparse argument": {"fake": "skip", "sim": "error"},
    "csr argument": {"bf16": "error", "fake": "skip", "sim": "error"},
    "sparse output": {"sim": "error"},
    "sparse buffer": {"sim": "error"},
    "sparse gradient": {"sim": "error"},
    "nested argument": dict.fromkeys(["export", "fake", "sim"], "error"),
    "jagged argument": dict.fromkeys(["export", "jit", "fake"], "error"),
    "quantised argument": dict.fromkeys(["bf16", "export", "fake", "sim"], "error"),
    "quantised output": {"fake": "fail", "sim": "error"},
    "quantised weights": dict.fromkeys(["bf16", "export", "fake"], "error"),
    "returns None": dict.fromkeys(["bf16", "export", "jit", "fake", "sim"], "skip"),
    "returns a string": {"fake": "skip"},
    "returns a number": {"jit": "fail", "fake": "skip"},
    "returns nothing but NaN": dict.fromkeys(["bf16", "export", "jit", "sim"], "skip"),
    "backward hooks": {"export": "fail", "jit": "error"},
    "spectral norm": {"jit": "error"},
    "reshapes its argument": {"export": "error"},
}


def held(model, args):
    """Every tensor that the caller has, as plain numbers."""
    state = model.state_dict() if isinstance(model, nn.Module) else {}
    found = nest.tensors((state, args))
    return {name: on_cpu(tensor).tolist() for name, tensor in found.items()}


def assert_outcome(name, on, **options):
    with warnings.catch_warnings(action="ignore"):
        model, *args = ODD[name]()
        before = held(model, args)
        for found in check(model, args, on=on, **options).results:
            expected = OTHERWISE.get(name, {}).get(found.target, "pass")
            assert found.status == expected, (name, found.target, found.explanation())
            assert found.checked if expected == "pass" else found.reason
        assert held(model, args) == before


@pytest.mark.parametrize("name", ODD)
def test_an_odd_model_has_a_clear_outcome_and_is_left_as_found(name, capfd):
    assert_outcome(name, WAYS)
    assert_outcome(name, "bf16", stress=True)
    assert capfd.readouterr().out == ""


@on_its_own
def test_odd_models_on_a_device():
    for name in ODD:
        assert_outcome(name, "sim", stress=True)


@pytest.mark.parametrize(
    "name",
    [
        "empty argument",
        "0-dim",
        "sparse argument",
        "nested argument",
        "unused parameters",
        "hooks",
        "weight norm",
        "holds a lock",
        "writes its argument",
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_a_fault_in_an_odd_model_is_still_caught(name):
    def spoilt(_, args, output):
        return output * 1.5 if output.dtype == torch.bfloat16 else output

    model, *args = ODD[name]()
    model.register_forward_hook(spoilt)
    assert result(model, *args, on="bf16").status == "fail"


def test_a_model_that_cannot_be_pickled_skips_only_what_needs_another_process():
    report = check(Uncopyable(4, 4), (rows(),), on="sim,bf16")
    assert [found.status for found in report.results] == ["skip", "pass"]
    assert "sim.install()" in report.results[0].reason


def in_half(action):
    return linear(lambda m, x: (x.dtype == torch.bfloat16 and action()) or m.fc(x))


def test_a_model_that_exits():
    found = result(in_half(lambda: sys.exit(0)), rows(), on="bf16")
    assert found.status == "error" and "SystemExit" in found.reason and found.culprit
    with pytest.raises(UsageError, match=r"does not run in eager.*SystemExit"):
        check(lambda x: sys.exit(0), (rows(),), on="bf16")


def test_a_model_that_hangs(monkeypatch, tmp_path):
    found = result(in_half(lambda: time.sleep(20)), rows(), on="bf16", timeout=1)
    assert found.status == "error" and "timed out" in found.reason
    monkeypatch.setattr(world, "WARM_UP", 0)
    with pytest.raises(UsageError, match=r"(?s)timed out while running eager.*test_abuse.py"):
        check(lambda x: time.sleep(20), (rows(),), on="bf16", timeout=1)
    (tmp_path / "sleeper.py").write_text("import time\ntime.sleep(20)")
    with pytest.raises(UsageError, match=r"(?s)timed out while loading.*sleeper.py:2"):
        check(f"{tmp_path}/sleeper.py:model", on="bf16", timeout=1)


def test_ctrl_c_in_any_call_of_the_model_gets_through_and_restores_the_world():
    calls = []

    def forward(m, x):
        calls.append(x)
        if len(calls) == interrupted:
            raise KeyboardInterrupt
        return m.fc(x) * (2 if x.dtype == torch.bfloat16 else 1)

    def surroundings():
        streams, state = (sys.stdout, sys.stderr), torch.get_rng_state().tolist()
        return streams, state, signal.getsignal(signal.SIGALRM), logging.root.manager.disable

    model, x, interrupted = linear(forward), rows(), 0
    before = surroundings()
    assert result(model, x, on="bf16").status == "fail"
    for interrupted in range(1, len(calls) + 1):  # noqa: B007
        calls.clear()
        with pytest.raises(KeyboardInterrupt):
            check(model, (x,), on="bf16", timeout=60)
        assert surroundings() == before


def wrapped(value, levels, wrap):
    for _ in range(levels):
        value = wrap(value)
    return value


def innermost(value):
    while isinstance(value, list):
        value = value[0]
    return value * 2


@pytest.mark.parametrize(
    ("levels", "copies", "message"), [(5000, 1, "levels deep"), (60, 2, "1,000,000 parts")]
)
def test_too_deep_or_too_wide_is_refused(levels, copies, message):
    deep = wrapped(rows(), levels, lambda inner: [inner] * copies)
    tower = wrapped(nn.Tanh(), levels, lambda inner: nn.Sequential(*[inner] * copies))
    for call in (
        lambda: check(innermost, (deep,), on="bf16"),
        lambda: check(innermost, (rows(),), inputs=[{"value": deep}], on="bf16"),
        lambda: check(lambda x: wrapped(x, levels, lambda y: [y] * copies), rows(), on="bf16"),
        lambda: check(tower, (rows(),), on="bf16"),
        lambda: check(lambda x: tower(x), (rows(),), on="bf16"),
        lambda: compare(deep, deep),
    ):
        with pytest.raises(UsageError, match=message):
            call()


def test_the_deepest_nesting_that_is_allowed_works():
    deep = wrapped(rows(), limits.DEEPEST - 1, lambda inner: [inner])
    assert check(innermost, (deep,), on="bf16,export").ok
    fault = linear(lambda m, x: m.fc(x) * 1e6)
    tower = wrapped(fault, limits.DEEPEST - 1, nn.Sequential)
    assert result(tower, rows(), on="fp16").culprit.module == "0." * (limits.DEEPEST - 2) + "0"


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ("100000x100000", "limit of 4,294,967,296 elements"),
        ("0x999999999999x999999999999", "elements"),
        ("x".join("1" * 200), "limit of 25 dimensions"),
        ([f"x{n}=65536x65536:complex128" for n in range(100)], "give a smaller --shape"),
        ("4:qint8", "cannot generate"),
    ],
)
def test_a_shape_that_cannot_be_had_is_refused(shape, message):
    with pytest.raises(UsageError, match=message):
        check(torch.sin, shape=shape, on="bf16")
