"""The four promises, on generated models."""

import random
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from kit import Apply, passes, result
from torch import nn

from torchparity import check

WIDTH = 8


def counting(m, x):
    m.calls += 1
    return x + m.calls / 8


SMOOTH = {
    "linear": lambda: nn.Linear(WIDTH, WIDTH),
    "norm": lambda: nn.LayerNorm(WIDTH),
    "batch norm": lambda: nn.BatchNorm1d(WIDTH),
    "gelu": nn.GELU,
    "residual": lambda: Apply(lambda m, x: x + m.fc(x).tanh(), fc=nn.Linear(WIDTH, WIDTH)),
    "attention": lambda: Apply(lambda m, x: x + (x @ x.T / WIDTH).softmax(-1) @ x),
    "counter": lambda: Apply(counting, calls=torch.zeros(())),
}
LAYERS = SMOOTH | {"relu": nn.ReLU, "dropout": lambda: nn.Dropout(0.2)}


@dataclass(frozen=True)
class Design:
    layers: list[str]
    seed: int
    batch: int
    training: bool

    def build(self, extra=None, place=0):
        """The model and its argument. `extra` becomes the child called `extra`."""
        torch.manual_seed(self.seed)
        children = [(str(n), LAYERS[name]()) for n, name in enumerate(["linear", *self.layers])]
        if extra:
            children.insert(1 + place % len(children), ("extra", extra))
        model = nn.Sequential()
        for name, child in children:
            model.add_module(name, child)
        return model.train(self.training), torch.randn(self.batch, WIDTH)


def designs(layers=LAYERS):
    names = st.lists(st.sampled_from(sorted(layers)), max_size=4)
    return st.builds(Design, names, st.integers(0, 2**31), st.integers(4, 9), st.booleans())


places = st.integers(0, 4)
few = settings(max_examples=20)
FAULTS = {
    "order": lambda x: x.roll(1, -1),
    "row": lambda x: torch.cat([x[:-1], x[:1]]),
    "NaN": lambda x: x.index_fill(0, torch.tensor([0]), torch.nan),
    "gradient": lambda x: x.detach() + (x - x.detach()) * 2,
}


@few
@given(designs(SMOOTH), places, st.sampled_from(sorted(FAULTS)), st.sampled_from(["jit", "bf16"]))
def test_no_false_pass(design, place, fault, on):
    def planted(_, x):
        there = torch.jit.is_tracing() or x.dtype == torch.bfloat16
        return FAULTS[fault](x) if there else x.clone()

    found = result(*design.build(Apply(planted), place), on=on)
    assert found.status == "fail" and found.culprit.module == "extra", found.explanation()


@few
@given(designs(), st.sampled_from(["bf16", "jit"]), st.booleans())
def test_a_pass_accounts_for_every_facet_and_nan_is_not_checked(design, on, no_grad):
    found = passes(*design.build(), on=on, no_grad=no_grad)
    assert {*found.checked, *found.unchecked} >= {"outputs", "gradients", "state"}
    assert ("gradients" in found.checked) != no_grad
    void = Apply(lambda _, x: x * torch.nan)
    assert result(*design.build(void, len(design.layers)), on=on).status == "skip"


@settings(max_examples=4)
@given(designs())
def test_a_target_that_ran_as_plain_eager_is_not_checked(design):
    model, x = design.build()
    disabled = torch.compiler.disable(lambda x: model(x))
    assert result(disabled, x, on="compile=eager").status == "skip"


@few
@given(designs(), places, st.sampled_from([1e-12, 1.0, 1e12]))
def test_no_tolerance_to_tune(design, place, scale):
    """At any scale, another order of summing passes, and one part in a thousand does not."""

    def product(error):
        def forward(m, x):
            if torch.jit.is_tracing():
                return x.flip(1) @ m.weight.flip(0) * error
            return x @ m.weight

        torch.manual_seed(design.seed)
        return Apply(forward, weight=torch.randn(WIDTH, WIDTH) / 3)

    def scaled(extra, at):
        model, x = design.build(extra, at)
        return model.append(Apply(lambda _, x: x * scale)), x

    passes(*scaled(product(1), place), on="jit")
    assert result(*scaled(product(1.001), len(design.layers)), on="jit").status == "fail"


@few
@given(designs(SMOOTH), places)
def test_the_verdict_comes_from_the_untouched_model(design, place):
    def shy(m, x):
        """Wrong only within the whole model, with no hook or mode looking on."""
        watched = (
            m._forward_hooks or m._forward_pre_hooks or torch.overrides.has_torch_function([x])
        )
        return x.roll(1, -1) if x.dtype == torch.bfloat16 and not watched else x.clone()

    found = result(*design.build(Apply(shy), place), on="bf16")
    assert found.status == "fail" and (found.culprit or found.notes)


def world_of(model, x):
    tensors = [x, *model.parameters(), *model.buffers()]
    return (
        [(id(t), t.tolist(), t.dtype, t.requires_grad, t._version) for t in tensors],
        [None if t.grad is None else t.grad.tolist() for t in tensors],
        [(m.training, dict(m._forward_hooks), sorted(vars(m))) for m in model.modules()],
        (torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()),
        (torch.is_grad_enabled(), torch.get_default_dtype(), torch.is_autocast_enabled("cpu")),
        (torch.get_num_threads(), torch.is_anomaly_enabled(), torch.backends.cudnn.benchmark),
    )


def meddling(_, x):
    torch.backends.cudnn.benchmark = True
    torch.set_num_threads(2)
    random.seed(np.random.randint(9))
    return x.clone()


EXTRAS = {
    "healthy": lambda _, x: x.clone(),
    "wrong": lambda _, x: x * (2 if x.dtype == torch.bfloat16 else 1),
    "raises": lambda _, x: x @ torch.eye(WIDTH),
    "meddles": meddling,
}


@few
@given(
    designs(),
    st.sampled_from(sorted(EXTRAS)),
    st.sampled_from(["bf16", "amp-bf16", "jit,fake", "export"]),
    st.fixed_dictionaries({"stress": st.booleans(), "train": st.sampled_from([None, True])}),
    st.booleans(),
)
def test_the_world_is_left_as_found(design, extra, on, options, grad_mode):
    model, x = design.build(Apply(EXTRAS[extra]))
    model.register_forward_pre_hook(lambda _, args: (args[0].mul_(2),))
    model[0].register_forward_hook(lambda _, args, output: output + 1)
    model[0].weight.grad = torch.ones(WIDTH, WIDTH)
    with torch.set_grad_enabled(grad_mode):
        before = world_of(model, x)
        check(model, (x,), on=on, **options)
        assert world_of(model, x) == before


IMPORTING = """
import sys, torch

def seen():
    owners = torch, torch.Tensor, torch.nn.Module, torch.nn.functional, torch.autograd
    held = {(o.__name__, k): id(v) for o in owners for k, v in vars(o).items() if callable(v)}
    return held, torch._C._get_privateuse1_backend_name(), torch.get_rng_state().tolist()

held, *rest = seen()
from torchparity import *
now, *same = seen()
assert same == rest and held.items() <= now.items(), held.items() - now.items()
"""


def test_importing_registers_and_patches_nothing():
    done = subprocess.run([sys.executable, "-c", IMPORTING], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
