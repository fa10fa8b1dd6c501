"""Subjects, arguments, waivers, devices and the command."""

import json
import random
import subprocess
import sys
from dataclasses import dataclass

import pytest
import torch
from torch import nn

from torchparity import UsageError, sim
from torchparity.contracts.audit import audit

LAYERS = """
import torch
from torch import nn
from torch.nn import Linear

class Scale(nn.Module):
    def __init__(self, width, device=None, dtype=None):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width, device=device))  # [bold]

    def reset_parameters(self):
        nn.init.ones_(self.gain)

class Fussy(nn.Module):
    def __init__(self, mode):
        super().__init__()
        self.act = {"relu": nn.ReLU}[mode]()

class _Private(nn.Module): ...

ENTRIES = {"Fussy": {"mode": "relu"}}
"""


@pytest.fixture
def package(tmp_path, monkeypatch):
    name = tmp_path.name
    (tmp_path / name).mkdir()
    (tmp_path / name / "__init__.py").write_text("from .layers import Scale")
    (tmp_path / name / "layers.py").write_text(LAYERS)
    (tmp_path / name / "broken.py").write_text("raise ImportError('needs a GPU')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return name


def having(status, report):
    return {(r.subject, r.target) for r in report.results if r.status == status}


def test_a_package_gives_its_own_public_classes_and_lists_what_it_cannot_build(package):
    report = audit(package)
    assert having("fail", report) == {(f"{package}.Scale", "dtype")}
    skipped = {r.subject: r.reason for r in report.results if r.status == "skip"}
    assert "needs a GPU" in skipped.pop(f"{package}.broken")
    assert "Fussy(mode=8) raised KeyError" in skipped.pop(f"{package}.layers.Fussy")
    assert not skipped and len(report.results) == 15


def test_a_class_from_a_private_file_is_public_where_it_is_exported(package, tmp_path):
    (tmp_path / package / "_inner.py").write_text(LAYERS.replace("Scale", "Shift"))
    (tmp_path / package / "api.py").write_text("from ._inner import Shift")
    assert (f"{package}._inner.Shift", "dtype") in having("fail", audit(package))


@pytest.mark.parametrize("spelling", ["{}.Scale", "{}.layers:Scale", "{}/layers.py:Scale"])
def test_ways_to_name_a_class(package, spelling):
    (subject,) = {r.subject for r in audit([spelling.format(package)]).results}
    assert subject.endswith(".Scale")


@pytest.mark.parametrize(
    "options",
    [
        {"init": {"mode": "relu"}},
        {"init": ["relu"]},
        {"entries": {"Fussy": ("relu",)}},
        {"entries": {"Fussy": [{"mode": "relu"}, (("relu",), {})]}, "init": ["wrong"]},
    ],
)
def test_given_arguments(package, options):
    assert audit(f"{package}.layers:Fussy").exit_code == 2
    assert audit(f"{package}.layers:Fussy", **options).ok


def test_inferred_arguments():
    @dataclass
    class Config:
        width: int
        num_heads: int

    class Block(nn.Module):
        def __init__(self, config: Config, kernel_size, dropout: float, sizes: list[int]):
            super().__init__()
            self.attention = nn.MultiheadAttention(config.width, config.num_heads, dropout)
            self.conv = nn.Conv1d(*sizes, kernel_size)

    class Passing(Block):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)

    assert not having("skip", audit(Block, Passing))


def test_waivers_cover_only_what_they_name():
    def reset(cls, key):
        return audit(cls, waivers={key: "loaded from a checkpoint"}).results[-1]

    waived = reset(nn.TransformerEncoderLayer, "MultiheadAttention:reset")
    assert waived.status == "pass"
    assert waived.unchecked["self_attn.in_proj_weight"] == "loaded from a checkpoint"
    partly = reset(nn.TransformerEncoderLayer, "torch.nn.Transformer*:reset:*bias")
    assert [d.name for d in partly.differences] == ["self_attn.in_proj_weight"]
    assert reset(nn.MultiheadAttention, "MultiheadAttention:dtype").status == "fail"
    assert reset(nn.MultiheadAttention, "Attention").status == "fail"


@pytest.mark.parametrize(
    ("subjects", "options", "message"),
    [
        ([], {}, "name a class"),
        ([nn.ReLU()], {}, "not a subclass"),
        (["json"], {}, "no public subclass"),
        (["torch.nn.Linaer"], {}, "did you mean 'Linear'"),
        ([nn.ReLU], {"devices": ["gpu"]}, "unknown device"),
        ([nn.ReLU], {"devices": ["cuda:99"]}, "cannot audit on cuda:99"),
        ([nn.ReLU], {"waivers": {"ReLU": " "}}, "needs a reason"),
        ([nn.ReLU], {"waivers": {"ReLU:dtpe": "why"}}, "names no contract"),
        ([nn.ReLU], {"entries": {"ReLU": 3}}, "the entry for torch.nn.ReLU"),
        ([nn.ReLU], {"init": 3}, "init must be"),
    ],
)
def test_wrong_calls(subjects, options, message):
    with pytest.raises(UsageError, match=message):
        audit(*subjects, **options)


def test_the_callers_world_is_left_as_found():
    handed = nn.Linear(2, 2)
    before = torch.get_rng_state(), random.getstate(), set(vars(handed)), handed.weight.clone()
    with torch.no_grad():
        assert audit(nn.Sequential, nn.LazyLinear, entries={nn.Sequential: (handed,)}).ok
        assert not torch.is_grad_enabled()
    assert torch.equal(torch.get_rng_state(), before[0]) and random.getstate() == before[1]
    assert set(vars(handed)) == before[2] and torch.equal(handed.weight, before[3])


def test_a_named_device_is_tried_and_sim_is_not_installed_here():
    class Net(nn.Module):
        def __init__(self, device=None):
            super().__init__()
            self.register_buffer(
                "x", torch.ones(1, device=None if str(device) == "sim" else device)
            )

    installed = sim.is_installed()
    report = audit(
        nn.LazyLinear, Net, devices=["sim"], waivers={"Net:dtype": "-", "Net:reset": "-"}
    )
    assert "device=sim, dtype=float16" in report.results[2].checked
    assert [r.reason for r in report.results if r.status == "fail"] == ["x: is on cpu, not sim"]
    assert sim.is_installed() == installed


def test_torch_nn_has_the_known_findings_and_needs_no_dynamo():
    code = """import json, sys
from torchparity.contracts.audit import audit
bad = [(r.subject, r.target, r.reason) for r in audit("torch.nn").results if r.status != "pass"]
print(json.dumps([bad, "torch._dynamo" in sys.modules]))"""
    bad, dynamo = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    expected = {("torch.nn.Identity", "unknown-kwarg")}
    if not hasattr(nn.MultiheadAttention, "reset_parameters"):
        kinds = ["", "Encoder", "Decoder", "EncoderLayer", "DecoderLayer"]
        attention = ["MultiheadAttention", *(f"Transformer{kind}" for kind in kinds)]
        expected |= {(f"torch.nn.{name}", "reset") for name in attention}
    assert {(subject, contract) for subject, contract, _ in bad} == expected
    assert all("in_proj_weight" in reason for _, contract, reason in bad if contract == "reset")
    assert not dynamo


def test_the_reference_embedding_freezes_its_weight():
    from torch.ao.nn.quantized.reference import Embedding

    if Embedding(4, 4, device="cpu").weight.requires_grad:
        pytest.skip("fixed in this torch")
    assert "requires_grad from True to False" in audit(Embedding).results[0].reason


def test_the_command(package, tmp_path):
    words = (
        f"audit {package} --entries {package}.layers:ENTRIES --json r.json --junit r.xml".split()
    )
    command = [sys.executable, "-m", "torchparity", *words, "--waive", "Scale:reset=a=b"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    assert "gain: is float32, not float64" in done.stdout
    assert f"    {package}/layers.py:9   self.gain = " in done.stdout and "[bold]" in done.stdout
    assert "needs a GPU" in done.stdout and "Fussy" not in done.stdout
    results = json.loads((tmp_path / "r.json").read_text())["results"]
    assert [r["culprit"]["line"] for r in results if r["status"] == "fail"] == [9]
    assert "Scale" in (tmp_path / "r.xml").read_text()
