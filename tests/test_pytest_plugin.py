import pytest

TESTS = """
import pytest, torch, torchparity

def test_model(parity_target):
    torchparity.assert_parity(torch.nn.Linear(2, 2), torch.ones(2), on=parity_target)

@pytest.mark.parity_on("fp16", "xpu:99")
def test_marked(parity_target):
    assert parity_target in ("fp16", "bf16", "xpu:99")
"""
SUITE = """
import torch, torchparity

def case(function):
    return lambda: (function, (torch.ones(2),))

cases = {"fine": case(torch.sin), "big": case(lambda x: x * 1e6)}
test_models = torchparity.Suite(cases, on="fp16")
"""
TABLE = """<!-- torchparity parity table, format 1 -->
| case | fp16 |
|---|---|
| fine | {} |
| big | {} |
"""


def test_tests_are_parametrised_and_an_absent_target_is_skipped_unless_asked_for(pytester):
    pytester.makepyfile(TESTS)
    pytester.makeini("[pytest]\nparity_on = bf16 amp-bf16")
    done = pytester.runpytest_subprocess("-rs")
    done.assert_outcomes(passed=3, skipped=1)
    done.stdout.fnmatch_lines(["SKIPPED*xpu:99*"])
    done = pytester.runpytest_subprocess("--parity-on", "bf16,xpu:99")
    done.assert_outcomes(passed=2, errors=2)


def test_a_suite_becomes_items_under_xdist_too(pytester):
    pytester.makepyfile(SUITE)
    done = pytester.runpytest_subprocess("-n", "2", "--parity-on", "fp16,sim")
    done.assert_outcomes(passed=3, failed=1)
    done.stdout.fnmatch_lines(["*first wrong op is mul*", "FAILED*test_models::big?fp16?*"])


@pytest.mark.parametrize(
    ("cells", "outcomes"),
    [
        (("pass", "fail: overflows"), {"passed": 1, "xfailed": 1}),
        (("fail: did once", "error: another kind"), {"failed": 2}),
    ],
)
def test_the_table_is_as_strict_as_in_a_sweep(pytester, cells, outcomes):
    pytester.makepyfile(SUITE)
    (pytester.path / "parity.md").write_text(TABLE.format(*cells))
    pytester.runpytest_subprocess("--parity-table=parity.md").assert_outcomes(**outcomes)


def test_it_imports_no_torch_when_unused(pytester):
    pytester.makepyfile(
        "import sys\n"
        "def test():\n"
        "    assert 'torchparity.pytest_plugin' in sys.modules and 'torch' not in sys.modules"
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


def test_a_target_that_was_asked_for_and_turns_out_not_to_run_fails(pytester, monkeypatch):
    monkeypatch.setenv("CXX", "false")
    pytester.makepyfile(SUITE.replace("fp16", "cpp"))
    pytester.runpytest_subprocess().assert_outcomes(skipped=2)
    pytester.runpytest_subprocess("--parity-on", "cpp").assert_outcomes(failed=2)


def test_it_leaves_the_proxies_of_other_frameworks_alone(pytester):
    pytester.makepyfile(
        "from torchparity import Suite\n"
        "class Proxy:\n"
        "    __class__ = property(lambda self: 1 / 0)\n"
        "request = Proxy()\n"
        "def test(): ...\n"
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)
