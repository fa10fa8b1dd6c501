"""The pytest plug-in. Every pytest run loads it, so it imports little until a test uses it."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from typing import Any, NoReturn

import pytest

_DEFAULT_TARGETS = "export"
_POOL = pytest.StashKey[Any]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("torchparity")
    group.addoption(
        "--parity-on",
        action="append",
        metavar="TARGETS",
        help="the targets of parity tests, such as export,cuda; one that cannot run here fails",
    )
    group.addoption("--parity-table", metavar="FILE", help="the parity table of suites")
    parser.addini("parity_on", "the default targets; one that cannot run here is skipped")
    parser.addini("parity_table", "the default parity table, relative to the root folder")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "parity_on(*targets): the default targets of this test")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "parity_target" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("parity_on")
        targets = _targets(metafunc.config, marker.args if marker else None)
        metafunc.parametrize("parity_target", targets, indirect=True)


@pytest.fixture
def parity_target(request: pytest.FixtureRequest) -> str:
    """The name of each target in turn, for `assert_parity(..., on=parity_target)`."""
    _require(request.config, request.param)
    return str(request.param)


def pytest_pycollect_makeitem(collector: pytest.Module, name: str, obj: object) -> Any:
    suites = sys.modules.get("torchparity.suites.suite")  # no test holds one unless it is loaded
    if suites and collector.funcnamefilter(name) and isinstance(obj, suites.Suite):
        return SuiteCollector.from_parent(collector, name=name, suite=obj)
    return None


class SuiteCollector(pytest.Collector):
    def __init__(self, *, suite: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.suite = suite

    def collect(self) -> Iterator["CaseItem"]:
        from torchparity.core.errors import UsageError

        try:
            listing, targets = self.suite.listing(), _targets(self.config, self.suite.on)
            self.request = listing.request()
            problems = list(map(str, listing.duplicates))
            if self.table:
                self.table.validate(targets)
                problems += map(str, self.table.repeated_rows())
        except UsageError as error:
            problems = [str(error)]
        if problems:
            raise self.CollectError("\n".join(problems))
        for case in listing.cases:
            for target in targets:
                name = f"{case.id}[{target}]"
                yield CaseItem.from_parent(self, name=name, case=case, target=target)

    @cached_property
    def table(self) -> Any:
        from torchparity.suites import markdown
        from torchparity.suites.table import Table

        config = self.config
        for folder, name in (
            (config.invocation_params.dir, config.getoption("parity_table")),
            (self.path.parent, self.suite.table),
            (config.rootpath, config.getini("parity_table")),
        ):
            if name:
                return Table(markdown.read(folder / name))
        return None


class CaseItem(pytest.Item):
    parent: SuiteCollector

    def __init__(self, *, case: Any, target: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.case, self.target = case, target

    def runtest(self) -> None:
        from torchparity.suites.pool import ABSENT, Job
        from torchparity.verdict.supervise import BROKEN

        _require(self.config, self.target)
        (result,) = _pool(self.config).run(Job.of(self.case, [self.target], self.parent.request))
        if result.reason.startswith(ABSENT):
            _do_without(self.config, self.target, result.reason.removeprefix(ABSENT))
        story, table = "\n".join(result.explanation()), self.parent.table
        if table and (disagreement := table.disagreement(result)):
            pytest.fail(f"{self.case.id} {disagreement}\n{story}", pytrace=False)
        if result.status == "skip" and (table or not result.reason.startswith(BROKEN)):
            pytest.skip(result.reason)
        if result.status != "pass" and table:
            pytest.xfail(table.expected(self.case.id, self.target).reason)
        if result.status != "pass":
            pytest.fail(story, pytrace=False)

    def reportinfo(self) -> tuple[Any, int, str]:
        return self.path, 0, self.name


def _targets(config: pytest.Config, own: Any) -> list[str]:
    from torchparity.targets.words import split

    default = own or config.getini("parity_on") or _DEFAULT_TARGETS
    return split(config.getoption("parity_on") or default)


def _require(config: pytest.Config, target: str) -> None:
    from torchparity.core.errors import UsageError
    from torchparity.targets import names

    try:
        lack = names.lack(target)
    except UsageError as error:
        pytest.fail(str(error), pytrace=False)
    if lack:
        _do_without(config, target, lack)


def _do_without(config: pytest.Config, target: str, lack: str) -> NoReturn:
    if config.getoption("parity_on"):
        pytest.fail(f"{target} was asked for, but {lack}", pytrace=False)
    pytest.skip(f"{target} {lack}")


def _pool(config: pytest.Config) -> Any:
    """One warm worker for each pytest process."""
    from torchparity.suites.pool import Pool

    if _POOL not in config.stash:
        stack = ExitStack()
        config.stash[_POOL] = stack.enter_context(Pool(1))
        config.add_cleanup(stack.close)
    return config.stash[_POOL]
