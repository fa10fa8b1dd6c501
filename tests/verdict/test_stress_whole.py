"""Probes on the targets that cannot run a slice of the model, and probes that never end."""

import subprocess
import sys
import time

import pytest
import torch
import torch.nn.functional as F
from kit import Apply, blamed, passes, result
from torch import nn

from torchparity.core.errors import OutOfTime

pytestmark = pytest.mark.filterwarnings("ignore")


class Scores(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.act = nn.Linear(8, 8), nn.Softplus()

    def forward(self, x):
        return self.act(self.fc(x)).softmax(-1)


class NaiveSoftplus(nn.Module):
    def forward(self, x):
        return x.exp().log1p()


class WrongLayer(Scores):
    def __init__(self):
        super().__init__()
        self.act = NaiveSoftplus()


class WrongCode(Scores):
    def forward(self, x):
        powers = self.act(self.fc(x)).exp()
        return powers / powers.sum(-1, keepdim=True)


class Rewritten(Scores):
    def forward(self, x):
        return self.act((self.fc.weight @ x.T).T + self.fc.bias).log_softmax(-1).exp()


def twin(name):
    return f"module={__file__}:{name}"


@pytest.mark.parametrize(
    ("name", "module", "op"), [("WrongLayer", "act", "softplus"), ("WrongCode", "", "softmax")]
)
def test_a_twin_that_overflows_on_large_values_fails(name, module, op):
    model, x = Scores().eval(), torch.randn(5, 8)
    passes(model, x, on=twin(name), eval=True)
    found = result(model, x, on=twin(name), stress=True, eval=True)
    assert (found.status, blamed(found)) == ("fail", (module, op, "forward"))
    assert "large" in found.culprit.probe


def test_a_healthy_rewrite_passes():
    found = passes(Scores(), torch.randn(5, 8), on=twin("Rewritten"), stress=True, eval=True)
    assert "large" in found.probes


def step(sigmoid):
    return nn.Sequential(sigmoid, Apply(lambda _, x: (x > 0) + 0 * x))


def step_by_tanh():
    return step(Apply(lambda _, x: (x / 2).tanh() / 2 + 0.5))


def test_what_a_twin_makes_of_a_harmless_underflow_is_not_blamed():
    on = twin("step_by_tanh")
    found = passes(step(nn.Sigmoid()), torch.randn(5, 8), on=on, stress=True, no_grad=True)
    assert "end to end" in found.unchecked["probe large"]


def test_a_saved_file_that_overflows_on_large_values_fails(tmp_path):
    model = nn.Sequential(nn.Linear(8, 8), Apply(lambda _, x: F.logsigmoid(x))).eval()
    x, path = torch.rand(3, 8), tmp_path / "gate.onnx"
    torch.onnx.export(model, (x,), path, dynamo=False)
    passes(model, x, on=f"onnx={path}")
    found = result(model, x, on=f"onnx={path}", stress=True)
    assert (found.status, blamed(found)) == ("fail", ("1", "log_sigmoid", "forward"))


def time_runs_out():
    raise OutOfTime


def stuck(wrong_on, hang=time_runs_out):
    def forward(_, x):
        half = x.dtype == torch.float16
        if half and x.isnan().any():
            hang()
        return x.sin() + (half and wrong_on(x))

    return Apply(forward)


@pytest.mark.parametrize(
    ("wrong_on", "probe"), [(lambda x: True, "given"), (lambda x: len(x) == 1, "batch of 1")]
)
def test_a_probe_that_hangs_keeps_an_earlier_failure(wrong_on, probe):
    found = result(stuck(wrong_on), torch.randn(3, 4), on="fp16", stress=True, timeout=60)
    assert (found.status, found.differences[0].probe) == ("fail", probe)
    assert found.unchecked["probe NaN"] == "time ran out"
    assert "NaN" not in found.probes
    assert found.culprit


def test_the_real_clock_keeps_a_failure_too():
    model = stuck(lambda x: True, lambda: time.sleep(60))
    found = result(model, torch.randn(3, 4), on="fp16", stress=True, timeout=8)
    assert (found.status, found.differences[0].probe) == ("fail", "given")


def test_a_probe_that_hangs_is_otherwise_an_error():
    found = result(stuck(lambda x: False), torch.randn(3, 4), on="fp16", stress=True, timeout=60)
    assert (found.status, found.reason) == ("error", "timed out after 60 s")


def test_a_probe_that_crashes_keeps_an_earlier_failure(tmp_path):
    (tmp_path / "net.py").write_text(
        "import os, torch\n"
        "class Net(torch.nn.Module):\n"
        "    def forward(self, x):\n"
        "        half = x.dtype == torch.float16\n"
        "        if half and x.isnan().any():\n"
        "            os.abort()\n"
        "        return x.sin() + half\n"
    )
    words = "check", "net.py:Net", "--shape", "3x4", "--on", "fp16", "--stress"
    done = subprocess.run(
        [sys.executable, "-m", "torchparity", *words], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "FAIL" in done.stdout
    assert "while running (NaN)" in done.stdout


class KeepsItsChild(Scores):
    def forward(self, x):
        return self.fc(x).exp().log1p().softmax(-1)


def test_a_twin_that_no_longer_calls_a_child_is_blamed_itself():
    found = result(Scores(), torch.randn(5, 8), on=twin("KeepsItsChild"), stress=True, eval=True)
    assert (found.status, blamed(found)) == ("fail", ("", "softplus", "forward"))
    assert "its act is right" in found.culprit.detail


class Masked(nn.Module):
    def forward(self, x, mask):
        return x.masked_fill(mask == 0, -torch.inf).softmax(-1)


class Unmasked(nn.Module):
    def forward(self, x, mask):
        return x.softmax(-1)


def test_a_mask_that_masks_nothing_gets_padding():
    example = torch.randn(3, 6), torch.ones(3, 6, dtype=torch.long)
    found = result(Masked(), *example, on=twin("Unmasked"), stress=True, eval=True)
    assert (found.status, found.culprit.probe) == ("fail", "padding")
