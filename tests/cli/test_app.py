import json
import os
import signal
import subprocess
import sys
import time

import pytest

MODEL = """
import ctypes, os, pathlib, signal, time, torch

class Net(torch.nn.Module):
    def __init__(self, in_half="overflow"):
        super().__init__()
        self.fc, self.in_half = torch.nn.Linear(4, 4), in_half

    def forward(self, x):
        os.write(2, b"chatter from C")
        if x.dtype == torch.float16 and self.in_half == "crash":
            ctypes.string_at(0)
        if x.dtype == torch.float16 and self.in_half == "hang":
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
            pathlib.Path("pid").write_text(str(os.getpid()))
            time.sleep(600)
        return (self.fc(x) * 1e6) / 1e6  # [bold]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "net.py").write_text(MODEL)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def command(*words):
    return [sys.executable, "-m", "torchparity", *words]


def run(*words):
    return subprocess.run(command(*words), capture_output=True, text=True, timeout=200)


def check(*words):
    done = run("check", "net.py:Net", "--shape", "3x4", "--json", "report.json", *words)
    with open("report.json") as file:
        return done, json.load(file)


def test_a_failure_in_the_terminal_and_in_json(folder):
    done, report = check("--on", "bf16,fp16,xpu:99")
    assert (done.returncode, done.stderr) == (1, "")
    assert "net.py:17   return (self.fc(x) * 1e6) / 1e6  # [bold]" in done.stdout
    assert report["schema"] == 1
    assert [r["status"] for r in report["results"]] == ["pass", "fail", "skip"]
    failed = report["results"][1]
    assert (failed["subject"], failed["target"]) == ("net.py:Net", "fp16")
    assert failed["differences"][0].items() >= {"name": "output", "probe": "given"}.items()
    place = {
        "module": "",
        "op": "mul",
        "phase": "forward",
        "file": str(folder / "net.py"),
        "line": 17,
    }
    assert failed["culprit"].items() >= place.items()


def test_exit_codes_for_a_pass_and_for_a_target_that_cannot_run():
    done, _ = check("--on", "bf16", "--verbose")
    assert done.returncode == 0 and "chatter from C" in done.stderr
    assert check("--on", "bf16", "--on", "xpu:99")[0].returncode == 2


@pytest.mark.parametrize(("fault", "reason"), [("crash", "SIGSEGV"), ("hang", "timed out")])
def test_a_crash_or_hang_costs_one_target(fault, reason):
    done, report = check("--on", "fp16,bf16", "--init", f'["{fault}"]', "--timeout", "3")
    assert done.returncode == 1
    assert [r["status"] for r in report["results"]] == ["error", "pass"]
    assert reason in report["results"][0]["reason"]


@pytest.mark.parametrize(
    ("kernel", "fault", "phase"),
    [("tanh_backward", "ctypes.string_at(0)", "backward"), ("tanh", "time.sleep(600)", "forward")],
)
def test_a_backend_that_dies_gives_the_op_that_it_was_running(folder, kernel, fault, phase):
    (folder / "dying.py").write_text(
        "import ctypes, time, torch\n"
        "from torchparity.sim.device import KERNELS\n"
        f"KERNELS['{kernel}'] = lambda *args: {fault}\n"
        "class Squash(torch.nn.Module):\n"
        "    def forward(self, x): return x.sin().tanh().cos()\n"
        "model = torch.nn.Sequential(torch.nn.Linear(4, 4), Squash())\n"
    )
    words = "--on", "sim", "--shape", "4", "--timeout", "3", "--json", "report.json"
    assert run("check", "dying.py:model", *words).returncode == 1
    (found,) = json.loads((folder / "report.json").read_text())["results"]
    place = {"module": "1", "op": "tanh", "kernel": kernel, "phase": phase, "line": 5}
    assert found["status"] == "error" and found["culprit"].items() >= place.items()


def test_a_compiler_that_crashes_gives_the_op(folder):
    (folder / "fragile.py").write_text(
        "import ctypes, torch\n"
        "@torch._dynamo.register_backend\n"
        "def fragile(graph, inputs):\n"
        "    return ctypes.string_at(0) if 'tanh' in graph.code else graph\n"
        "def model(x): return x.sin().tanh().cos()\n"
    )
    run("check", "fragile.py:model", "--on", "compile=fragile", "--shape", "4", "--json", "r.json")
    (found,) = json.loads((folder / "r.json").read_text())["results"]
    assert "SIGSEGV" in found["reason"]
    assert (found["culprit"]["op"], found["culprit"]["line"]) == ("tanh", 5)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_stopping_leaves_no_worker(folder, stop):
    words = "check", "net.py:Net", "--shape", "3x4", "--on", "fp16", "--init", '["hang"]'
    with subprocess.Popen(command(*words), stderr=subprocess.DEVNULL) as process:
        while not ((folder / "pid").exists() and (pid := (folder / "pid").read_text())):
            assert process.poll() is None
            time.sleep(0.1)
        process.send_signal(stop)
    for _ in range(100):
        state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True).stdout
        if state.strip()[:1] in (b"", b"Z"):
            return
        time.sleep(0.1)
    os.kill(int(pid), signal.SIGKILL)
    pytest.fail("the worker outlived the command")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.py:Net", "--on", "bf16"], "there is no file absent.py"),
        (["net.py:Net", "--on", "exprot"], "did you mean 'export'"),
        (["net.py:Net", "--on", "bf16", "--shape", "3x5"], "does not run in eager"),
        (["net.py:Net", "--on", "bf16", "--init", "{a: 1}"], "--init must be JSON"),
        (["net.py:Net", "--on", "bf16", "--json", "absent/r.json"], "there is no folder absent"),
    ],
)
def test_bad_input_is_a_short_message_and_exit_2(words, message):
    done = run("check", *words)
    assert done.returncode == 2 and message in done.stderr and len(done.stderr.splitlines()) <= 2


def test_targets_lists_what_runs_here():
    rows = {
        line.split()[0]: line.split() for line in run("targets").stdout.splitlines() if line.strip()
    }
    assert rows["onnx[=FILE]"][2] == rows["bf16"][2] == "yes" and "cuda" in rows


def test_the_command_line_imports_no_torch():
    script = (
        "import sys, torchparity.cli.app, torchparity.verdict.supervise;"
        "import torchparity.report.terminal;"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
