"""Ill-behaved models, interruptions and broken disks, through the command line."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from torchparity import Result, UsageError, sweep
from torchparity.core import files
from torchparity.suites import markdown
from torchparity.suites.journal import journal

MODELS = """
import os, pathlib, signal, sys, threading, time, torch

def wait():
    pathlib.Path("waiting").touch()
    time.sleep(120)

class Rude(torch.nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.lock = threading.Lock()

    def forward(self, x):
        print("chatter")
        os.write(1, b"chatter")
        if x.dtype == torch.float16:
            sys.exit(0)
        return super().forward(x.mul_(2)).to_sparse(), x[:0], x.sum()

def leaves(x):
    os._exit(0)

def slow_eager(x):
    wait()

def slow_case():
    return slow_eager, (torch.ones(2),)

suite = {"quick": lambda: (torch.sin, (torch.ones(2),)), "slow": slow_case}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (folder := tmp_path / "mes modèles").mkdir()
    (folder / "réseau.py").write_text(MODELS)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    return folder


def start(*words, **options):
    command = [sys.executable, "-m", "torchparity", *words]
    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen(command, text=True, start_new_session=True, **pipes, **options)


def run(*words, **options):
    with start(*words, **options) as process:
        out, err = process.communicate(timeout=200)
    return process.returncode, out, err


def written():
    return sorted(set(os.listdir()) - {"réseau.py", "waiting"})


def test_a_rude_model_and_a_full_disk_cost_neither_the_verdict_nor_the_other_report():
    words = "--shape", "3 X 4", "--on", "FP16; BF16", "--stress"
    reports = "--junit", "/dev/full", "--json", "/dev/full", "--html", "résultat final.html"
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    code, out, err = run("check", "réseau.py:Rude", *words, *reports, env=environment)
    assert code == 1 and "SystemExit" in out and "chatter" not in out + err
    assert out.split("BF16")[1].split()[0] == "pass"
    assert err == "torchparity: cannot write /dev/full: No space left on device\n" * 2
    assert written() == ["résultat final.html"]


def test_a_model_that_ends_the_process_in_eager_is_no_pass():
    code, _, err = run("check", "réseau.py:leaves", "--shape", "2", "--on", "bf16")
    assert code == 2 and "exit code 0 while running eager" in err


def test_two_reports_in_one_file_are_refused():
    code, _, err = run("check", "réseau.py:Rude", "--on", "bf16", "--json", "r", "--html", "./r")
    assert code == 2 and "its own file" in err and not written()


CHECK = "check", "réseau.py:slow_eager", "--shape", "2", "--on", "bf16"
SWEEP = "sweep", "réseau.py:suite", "--on", "bf16", "--workers", "1", "--table", "t.md", "--update"


@pytest.mark.parametrize(
    ("words", "stage", "stop"),
    [
        (CHECK, "starting", signal.SIGINT),
        (CHECK, "running", signal.SIGTERM),
        (SWEEP, "running", signal.SIGINT),
    ],
)
def test_an_interruption_leaves_no_process_and_no_half_written_file(words, stage, stop):
    Path("r.json").write_text("as it was")
    with start(*words, "--json", "r.json") as process:
        command = psutil.Process(process.pid)
        while not (command.children() if stage == "starting" else os.path.exists("waiting")):
            assert process.poll() is None
            time.sleep(0.02)
        family = command.children(recursive=True)
        os.killpg(process.pid, stop)  # as a terminal does
        _, err = process.communicate(timeout=30)
    assert process.returncode == 130 and "Traceback" not in err
    _, alive = psutil.wait_procs(family, timeout=0.1)
    assert [p.cmdline() for p in alive if p.status() != psutil.STATUS_ZOMBIE] == []
    assert written() == ["r.json"] and Path("r.json").read_text() == "as it was"


def test_two_sweeps_at_once_both_reach_the_table():
    words = "sweep", "réseau.py:suite", "--only", "quick", "--table", "t.md", "--update"
    both = [start(*words, "--json", "r.json", "--on", on) for on in ("bf16", "fp16")]
    for process in both:
        _, err = process.communicate(timeout=200)
        assert process.returncode == 0, err
    table = markdown.read(Path("t.md"))
    assert {"bf16", "fp16"} < set(table.header) and table.rows[0].cells.count("pass") == 2
    assert json.loads(Path("r.json").read_text())["results"][0]["status"] == "pass"
    assert written() == ["r.json", "t.md"]


def test_caches_that_cannot_be_written_do_not_stop_a_sweep(monkeypatch, folder):
    for cache in ("XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR"):
        monkeypatch.setenv(cache, str(folder / "réseau.py"))
    report = sweep("réseau.py:suite", on="export", only="quick", table="t.md", update=True)
    assert [found.status for found in report.results] == ["pass"] and written() == ["t.md"]
    assert os.environ["TORCHINDUCTOR_CACHE_DIR"] == str(folder / "réseau.py")


@contextmanager
def full_disk():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_keeps_the_old_file_and_leaves_no_new_one():
    Path("old").write_text("as it was")
    with full_disk():
        with pytest.raises(UsageError, match="cannot write old"):
            files.write(Path("old"), "x" * 100)
        with pytest.raises(OSError, match="too large"):
            files.create(Path("new"), b"x" * 100)
    assert written() == ["old"] and Path("old").read_text() == "as it was"


def test_a_journal_survives_a_full_disk_and_a_second_run():
    first, second = (Result(name, "bf16", "pass", "") for name in "ab")
    with pytest.raises(KeyboardInterrupt), journal("same", fresh=False) as kept:
        with full_disk():
            kept.add(first)
        kept.add(second)
        with journal("same", fresh=True) as rival:
            rival.add(first)
        raise KeyboardInterrupt
    with journal("same", fresh=False) as kept:
        assert kept.finished == [second]
