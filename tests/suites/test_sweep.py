import json
import signal
import subprocess
import sys
import time
from xml.etree import ElementTree

import pytest
import torch

from torchparity import Result, Suite, UsageError, sweep
from torchparity.load import objects
from torchparity.suites.journal import journal

SUITE = """
import ctypes, os, pathlib, signal, time, torch

def case(function):
    return lambda: (function, (torch.rand(4) + 1,))

def crash(x):
    return ctypes.string_at(0) if x.dtype == torch.float16 else x * 2

def hang(x):
    if x.dtype == torch.float16:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
        time.sleep(600)
    return x * 2

def counted(name):
    def build():
        with open("built", "a") as log:
            print(name, os.getpid(), file=log)
        while name == "last" and not pathlib.Path("go").exists():
            time.sleep(0.1)
        return torch.sin, (torch.rand(4),)
    return build

plain = {
    "Good/sin": case(torch.sin),
    "Big/times": case(lambda x: x * 1e6),
    "Big/twice": case(lambda x: x * 1e3 * 1e3),
    "Big/power": case(lambda x: (x + 300).pow(2)),
}
deadly = {name: case(f) for name, f in dict(a=torch.sin, crash=crash, hang=hang, z=abs).items()}
slow = {name: counted(name) for name in ("first", "second", "last")}
twins = [("same", case(torch.sin)), ("same", case(torch.cos))]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "models.py").write_text(SUITE)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def command(*words):
    return [sys.executable, "-m", "torchparity", "sweep", *words]


def run(*words):
    return subprocess.run(command(*words), capture_output=True, text=True, timeout=300)


def has_ended(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True).stdout
    return state.strip()[:1] in (b"", b"Z")


def statuses(report):
    return {(result.subject, result.target): result.status for result in report.results}


def test_failures_are_grouped_by_op_and_a_table_makes_them_known(folder):
    words = "models.py:plain", "--on", "bf16,fp16", "--workers", "1"
    done = run(*words, "--junit", "junit.xml")
    assert done.returncode == 1 and done.stderr == ""
    assert done.stdout.index("fail in mul, forward: 2 cases") < done.stdout.index("fail in pow")
    assert ElementTree.parse("junit.xml").getroot()[0].get("failures") == "3"

    assert run(*words, "--table", "parity.md", "--update").returncode == 0
    assert run(*words, "--table", "parity.md").returncode == 0
    (folder / "models.py").write_text(SUITE.replace("+ 300", "+ 3"))
    done = run(*words, "--table", "parity.md", "--only", "Big", "--json", "report.json")
    assert done.returncode == 1 and "Big/power on fp16 passes unexpectedly" in done.stdout
    report = json.loads((folder / "report.json").read_text())
    assert (len(report["results"]), len(report["problems"])) == (6, 1)


def test_a_crash_or_hang_costs_one_case_on_one_target():
    report = sweep("models.py:deadly", on="fp16,bf16", timeout=1, workers=2)
    errors = {r.subject: r.reason for r in report.results if r.status != "pass"}
    assert errors == {"crash": "crashed with SIGSEGV", "hang": "timed out"}
    assert {statuses(report)[name, "bf16"] for name in errors} == {"pass"}


def test_what_a_case_started_ends_with_its_worker(folder):
    def starts_and_crashes(x):
        if x.dtype == torch.float16:
            with open("started", "a") as log:
                print(subprocess.Popen(["sleep", "60"]).pid, file=log, flush=True)
            signal.raise_signal(signal.SIGKILL)
        return x

    assert sweep({"case": (starts_and_crashes, torch.ones(2))}, on="fp16").exit_code == 1
    assert has_ended((folder / "started").read_text().split()[0])


def test_cases_in_memory_a_broken_one_and_an_absent_target():
    cases = {"fine": (torch.nn.Linear(2, 2), (torch.ones(2),)), "broken": lambda: 1 / 0}
    report = sweep(cases, on="sim", workers=1)
    assert statuses(report) == {("fine", "sim"): "pass", ("broken", "sim"): "skip"}
    assert report.exit_code == 2 and "ZeroDivisionError" in report.results[1].reason
    assert sweep(cases, on="xpu:99", only="fine").exit_code == 2


def test_a_case_that_was_added_to_the_file_is_swept(folder):
    assert sweep("models.py:plain", on="fp16", only="Good", workers=1).ok
    (folder / "models.py").write_text(SUITE + "plain['Good/new'] = plain['Big/times']")
    assert sweep("models.py:plain", on="fp16", only="Good", workers=1).exit_code == 1


def test_a_named_suite_brings_its_options_and_its_groups(folder):
    strict = "import torchparity\nstrict = torchparity.Suite(plain, only='*/times', rtol=0, atol=0)"
    (folder / "models.py").write_text(SUITE + strict)
    words = "models.py:strict", "--on", "bf16"
    assert run(*words, "--table", "parity.md", "--update").returncode == 0
    assert "| Big/times | fail" in (folder / "parity.md").read_text()  # and not all of `Big`
    assert run(*words, "--rtol", "0.1").returncode == 0


def test_a_keyword_outranks_the_suites_own():
    suite = Suite({"slow": (lambda x: time.sleep(0.1) or x, torch.ones(2))}, timeout=0.01)
    assert sweep(suite, on="bf16", timeout=60).ok


KNOWN = "<!-- torchparity parity table, format 1 -->\n| case | {} |\n|-|-|\n| Good | fail: why |\n"


def test_a_target_that_turns_out_not_to_run_changes_no_cell(folder, monkeypatch):
    monkeypatch.setenv("CXX", "false")
    (table := folder / "parity.md").write_text(KNOWN.format("cpp"))
    report = sweep({"Good": (torch.nn.Tanh(), torch.ones(2))}, on="cpp", table=table, update=True)
    assert table.read_text() == KNOWN.format("cpp")
    assert report.exit_code == 2 and "cannot build C++20" in str(report)


def test_a_duplicate_id_exits_1():
    done = run("models.py:twins", "--on", "bf16")
    assert done.returncode == 1 and "same is the id of several cases" in done.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"only": "Nothing*"}, "no case or group matches"),
        ({"on": "exprot"}, "did you mean"),
        ({"table": "absent.md"}, "--update creates it"),
        ({"update": True}, "needs a table"),
    ],
)
def test_wrong_calls(options, message):
    with pytest.raises(UsageError, match=message):
        sweep({"case": list}, **{"on": "bf16", **options})


@pytest.mark.parametrize(
    ("stop", "edited"), [(signal.SIGINT, False), (signal.SIGKILL, False), (signal.SIGKILL, True)]
)
def test_an_interrupted_run_resumes_unless_the_code_changed(folder, stop, edited):
    words, log = ("models.py:slow", "--on", "bf16", "--workers", "1"), folder / "built"
    with subprocess.Popen(command(*words), stderr=subprocess.DEVNULL) as process:
        while not (log.exists() and "last" in log.read_text()):
            assert process.poll() is None
            time.sleep(0.1)
        time.sleep(1)
        process.send_signal(stop)
    worker = log.read_text().split()[-1]
    log.unlink()
    (folder / "go").touch()
    if edited:
        (folder / "models.py").write_text(SUITE + "# edited\n")
    done = run(*words)
    assert done.returncode == 0 and ("Resumed: 2 results" in done.stdout) != edited
    assert log.read_text().split()[::2] == (["first", "second", "last"] if edited else ["last"])
    assert has_ended(worker)


def test_an_edit_is_noticed_in_a_project_under_pythons_prefix(folder, monkeypatch):
    """As /usr/src/app is, or a project that is its own virtual environment."""
    objects.named("models.py:plain")
    monkeypatch.setattr(sys, "prefix", str(folder))
    with pytest.raises(KeyboardInterrupt), journal("sweep", fresh=False) as kept:
        kept.add(Result("Good/sin", "bf16", "pass"))
        raise KeyboardInterrupt
    (folder / "models.py").write_text(SUITE + "# edited\n")
    with journal("sweep", fresh=False) as kept:
        assert not kept.finished


def test_on_a_cluster(folder):
    from distributed import LocalCluster

    (folder / "fleet.py").write_text(SUITE + "mixed = plain | {'crash': case(crash)}")
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        report = sweep(f"{folder}/fleet.py:mixed", on="fp16", cluster=cluster.scheduler_address)
        assert len(cluster.scheduler.workers) == 2
        (table := folder / "parity.md").write_text(KNOWN.format("xpu:99"))
        options = {"table": table, "update": True, "cluster": cluster.scheduler_address}
        absent = sweep(f"{folder}/fleet.py:mixed", on="xpu:99", only="Good", **options)
    assert absent.exit_code == 2 and table.read_text() == KNOWN.format("xpu:99")
    assert [r.status for r in report.results] == ["pass", "fail", "fail", "fail", "error"]
    assert report.results[3].culprit.op == "pow"


def test_the_catalogue_on_sim():
    report = sweep(on="sim", only=["Conv*", "LSTM", "F.*", "optim.*", "Multihead*"], workers=1)
    assert report.ok and len(report.results) > 300, str(report)


def test_a_case_that_loses_the_device_costs_no_other(folder):
    (folder / "sticky.py").write_text(
        "import torch\n"
        "from torchparity.sim.device import KERNELS\n"
        "def broken(*args):\n"
        "    KERNELS.update(neg=broken, sin=broken)\n"
        "    raise RuntimeError('device-side assert triggered')\n"
        "KERNELS['tanh'] = broken\n"
        "ops = {'a': torch.sin, 'b': torch.tanh, 'c': torch.sin}\n"
        "cases = {name: lambda op=op: (op, (torch.rand(4),)) for name, op in ops.items()}\n"
    )
    run("sticky.py:cases", "--on", "sim", "--workers", "1", "--json", "report.json")
    results = json.loads((folder / "report.json").read_text())["results"]
    assert [result["status"] for result in results] == ["pass", "error", "pass"]


def test_an_option_that_is_typed_outranks_the_suites_own(folder):
    (folder / "strict.py").write_text(
        "import torch, torchparity\n"
        "cases = {'a': lambda: (torch.sin, (torch.rand(4),))}\n"
        "suite = torchparity.Suite(cases, rtol=1e-9, search_time=1e-9)\n"
    )

    def culprit(*words):
        run("strict.py:suite", "--on", "bf16", "--json", "report.json", *words)
        (result,) = json.loads((folder / "report.json").read_text())["results"]
        assert result["status"] == "fail"
        return result["culprit"]

    assert culprit() is None
    assert culprit("--search-time", "300")["op"] == "sin"
