"""A port is built once, and its constructor's argument chooses the fault."""

import argparse
import os
import runpy
from pathlib import Path

import pytest
import torch

from torchparity import check
from torchparity.core.errors import UsageError
from torchparity.cpp import toolchain

PORTS = Path(__file__).parent / "ports"
EXAMPLE = Path(__file__).parents[2] / "examples/port"
MIXER = f"{PORTS / 'idioms.py'}:Mixer"
PLANTS = {
    "struct BlockImpl": "std::string fault;\nstruct BlockImpl",
    "int64_t classes = 10) {": 'int64_t classes = 10, std::string plant = "") {fault = plant;',
    ".eps(1e-5)": '.eps(fault == "eps" ? 1e-4 : 1e-5)',
    "torch::relu(bn1(conv1(x)))": (
        'fault == "activation" && shortcut ? bn1(conv1(x)).tanh() : bn1(conv1(x)).relu()'
    ),
    'register_module("conv2"': 'if (fault != "register" || stride == 1) register_module("conv2"',
    "proj(mixed)": (
        '(fault == "transposed" ? mixed.matmul(proj->weight) + proj->bias : proj(mixed))'
    ),
    "nn::Linear(2 * width, classes)": (
        'fault == "shape" ? nn::Linear(classes, 2 * width) : nn::Linear(2 * width, classes)'
    ),
}


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    source = (EXAMPLE / "net.cpp").read_text()
    for old, new in PLANTS.items():
        assert source.count(old) == 1
        source = source.replace(old, new)
    file = tmp_path_factory.mktemp("port") / "it's#$HOME.cpp"
    file.write_text(source)

    def run(fault, on="", **options):
        model, on = f"{EXAMPLE / 'model.py'}:build", f"cpp={file}:Net{on}"
        return check(model, on=on, cpp_args={"plant": fault}, **options).results[0]

    return run


def test_the_example_passes(resnet):
    result = resnet("", strict_init=True)
    assert result.status == "pass", result
    assert {"constructor", "init", "outputs", "gradients", "state"} <= set(result.checked)


@pytest.mark.parametrize(
    ("fault", "module", "op", "words"),
    [
        ("eps", "attention.norm", "layer_norm", "it is 0.0001 in C++, and not 1e-05"),
        ("activation", "blocks.1", "relu", "BlockImpl"),
        ("register", "blocks.1.conv2", None, "never passes its member conv2 to register_module"),
        ("transposed", "attention.proj", "linear", "AttentionImpl"),
        ("shape", "head", None, "[16, 10] in C++, and not [10, 16]: transposed?"),
    ],
)
def test_a_fault_in_the_example_is_placed(resnet, fault, module, op, words):
    result = resnet(fault)
    assert (result.status, result.culprit.module, result.culprit.op) == ("fail", module, op)
    assert words in result.culprit.detail


@pytest.mark.parametrize("precision", ["bf16", "amp-bf16"])
def test_a_port_runs_in_a_lower_precision(resnet, precision):
    assert resnet("", f"+{precision}", eval=True).status == "pass"
    assert resnet("transposed", f"+{precision}", eval=True).status == "fail"


def mixer(fault="", kwargs=None, weights=None, model=MIXER, **options):
    options = {"init": {"width": 4}} | options if model is MIXER else options
    return check(
        model,
        (torch.randn(2, 3, 4),),
        kwargs,
        on=f"cpp={PORTS / 'idioms.cpp'}:Mixer",
        cpp_args={"fault": fault, "weights": weights},
        cpp_sources=[str(PORTS / "helpers.cpp")],
        cpp_includes=[str(PORTS / "include")],
        **options,
    ).results[0]


@pytest.mark.parametrize(
    "kwargs",
    [
        {},
        {"padding": torch.tensor([[False, False, True], [False, False, False]])},
        {"shift": 2},
        {"extras": [torch.randn(4), torch.randn(3, 1)]},
    ],
    ids=lambda kwargs: next(iter(kwargs), "plain"),
)
def test_a_port_in_a_namespace_with_options_and_its_own_main_passes(kwargs):
    result = mixer(kwargs=kwargs, strict_init=True)
    assert result.status == "pass", result


@pytest.mark.parametrize(
    ("fault", "module", "phase", "name"),
    [
        ("detach", "gate", "backward", "grad.gate.weight"),
        ("momentum", "tracker", "forward", "buffer.tracker.mean"),
        ("activation", "", "forward", "output.out"),
        ("ramp", "", "forward", "output.out"),
    ],
)
def test_faults_are_placed_past_a_layer_that_the_port_calls_otherwise(fault, module, phase, name):
    result = mixer(fault)
    found = result.culprit.module, result.culprit.phase, result.differences[0].name
    assert found == (module, phase, name)


def test_the_other_mode_is_checked_too():
    assert mixer("unregistered", train=True).status == "pass"
    result = mixer("unregistered")
    assert (result.status, result.culprit.module) == ("fail", "")
    assert any("dropout is not registered" in note for note in result.notes)


@pytest.mark.parametrize(
    ("fault", "name"), [("init", "init.gate.weight"), ("attribute", "option.gain")]
)
def test_construction_is_a_note_unless_it_is_strict(fault, name):
    lenient, strict = mixer(fault), mixer(fault, strict_init=True)
    assert lenient.status == "pass" and any(name in note for note in lenient.notes)
    assert (strict.status, [d.name for d in strict.differences]) == ("fail", [name])


def test_a_wrong_name_comes_with_the_rename_that_mends_it():
    assert "--rename layers=stack" in mixer("name").reason
    assert mixer("name", rename={"layers": "stack"}).status == "pass"


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("throw", "the gate is shut"),
        ("segfault", "crashed with SIGSEGV"),
        ("undefined", "ElsewhereImpl::ElsewhereImpl() is not defined"),
    ],
)
def test_trouble_in_cpp_is_an_error_with_a_place(fault, words):
    result = mixer(fault)
    assert (result.status, result.culprit.module) == ("error", "gate")
    assert words in result.reason


def test_a_hang_is_an_error_and_leaves_no_process():
    assert mixer().status == "pass"
    result = mixer("hang", timeout=3)
    assert result.status == "error" and "timed out" in result.reason
    children = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    commands = [Path(f"/proc/{child}/cmdline").read_text() for child in children]
    assert not any("runner" in command for command in commands)


def test_an_unchanged_port_compiles_nothing(monkeypatch):
    assert mixer().status == "pass"
    monkeypatch.delattr(toolchain, "run")
    assert mixer("init").status == "pass"


def test_the_header_loads_what_torch_save_wrote(tmp_path):
    """The constructor loads the file, so under --strict-init its state must be the model's."""
    model = runpy.run_path(PORTS / "idioms.py")["Mixer"](4)
    model.width = 4
    with torch.no_grad():
        model.gate.weight.data = torch.randn(9, 4)[2:6].t()
    file, state = str(tmp_path / "net.pt"), model.state_dict()

    def loaded(saved, fault=""):
        torch.save(saved, file)
        return mixer(fault, weights=file, model=model, strict_init=True)

    assert "ramp is not in the state dict" in loaded(state).reason
    assert loaded(state, "lenient").status == "pass"
    state["ramp"] = model.ramp.double()
    checkpoint = {"epoch": 2**40, "rates": [0.1], "args": argparse.Namespace(lr=1), "model": state}
    assert loaded(checkpoint).status == "pass"
    assert "gate.weight is [4, 4] here and [2] there" in (
        loaded(state | {"gate.weight": torch.ones(2)}, "lenient").reason
    )


def test_a_compile_error_is_one_line_and_an_edited_header_is_noticed(tmp_path):
    (tmp_path / "net.cpp").write_text(
        '#include <torch/torch.h>\n#include "scale.h"\n'
        "struct Net : torch::nn::Module {\n"
        '  Net(int in, int out) : fc(register_module("fc", torch::nn::Linear(in, out))) {}\n'
        "  std::vector<at::Tensor> forward(at::Tensor& x) { return {fc(x), x.mul_(S)}; }\n"
        "  torch::nn::Linear fc;\n};\n"
    )

    class Net(torch.nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            self.fc = torch.nn.Linear(inputs, outputs)

        def forward(self, x):
            return self.fc(x), x.mul_(2)

    def run(header):
        (tmp_path / "scale.h").write_text(header)
        options = {
            "init": {"inputs": 3, "outputs": 2},
            "no_grad": True,
            "cpp_flags": ["-DTWO=2", "-std=c++17"],
        }
        return check(Net, (torch.randn(3),), on=f"cpp={tmp_path}/net.cpp:Net", **options).results[0]

    assert run("#define S TWO").status == "pass"
    broken = run("#define S 2\nauto wrong = std::make_shared<at::Tensor>(1, 2, 3);")
    assert broken.status == "error" and "scale.h:2: no matching function" in broken.reason
    assert (Path(broken.culprit.file).name, broken.culprit.line) == ("scale.h", 2)


@pytest.mark.parametrize(
    ("on", "options", "words"),
    [
        ("net.cpp", {}, "write cpp=net.cpp:Net"),
        ("net.cpp:Net()", {}, "does not name a class"),
        ("nothing.cpp:Net", {}, "there is no file"),
        ("net.cpp:Nett", {}, "did you mean 'Net'"),
        ("net.cpp:Net", {"cpp_args": {"depth": 3}}, r"takes \(width, classes\)"),
        ("net.cpp:Net", {"cpp_includes": ["nowhere"]}, "there is no folder"),
    ],
)
def test_a_wrong_call_is_refused(on, options, words):
    with pytest.raises(UsageError, match=words):
        check(f"{EXAMPLE / 'model.py'}:build", on=f"cpp={EXAMPLE}/{on}", **options)
