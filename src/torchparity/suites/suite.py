"""A suite: the cases to check. Imports no torch until the cases are listed."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache, partial
from itertools import chain
from typing import Any

from torchparity.core.case import Case
from torchparity.core.errors import UsageError
from torchparity.core.limits import SWEEP_TIMEOUT
from torchparity.core.result import Problem
from torchparity.verdict.request import Request


class Suite:
    """Cases for `sweep`, and for pytest when a test module holds it in a `test_` variable.

    `cases` is a dict from ids to functions that return `(model, args)`; a list of such functions,
    of `(id, function)` pairs or of `Case`; `"file.py:name"` for one of those; or `None` for the
    torch.nn catalogue. `on` and `table` are for pytest. Other keywords go to `check`.

    >>> [case.id for case in Suite({"a/1": list, "a/2": list, "b": list}, only="a").cases()]
    ['a/1', 'a/2']
    """

    def __init__(
        self,
        cases: Any = None,
        *,
        only: str | Iterable[str] = (),
        on: str | Iterable[str] | None = None,
        table: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        self.source, self.on, self.table, self.options = cases, on, table, options
        self.only = [only] if isinstance(only, str) else list(only)

    def listing(self) -> "Listing":
        whole = (
            _by_name(self.source) if isinstance(self.source, str | None) else _listing(self.source)
        )
        if not whole.cases:
            raise UsageError("the suite has no cases")
        for glob in self.only:
            if not any(_matches(case, [glob]) for case in whole.cases):
                first = whole.cases[0].id
                raise UsageError(f"no case or group matches {glob!r}; the first is {first}")
        cases = [case for case in whole.cases if not self.only or _matches(case, self.only)]
        return replace(whole, cases=cases, options=whole.options | self.options)

    def cases(self) -> list[Case]:
        return self.listing().cases


@dataclass(frozen=True)
class Listing:
    """What a suite holds at one moment, with what the suites inside it add."""

    cases: list[Case]
    sizes: Counter[str]
    """The number of cases in each group, before any `only`."""
    options: dict[str, Any]

    @property
    def duplicates(self) -> list[Problem]:
        counts = Counter(case.id for case in self.cases)
        return [
            Problem(name, "", "is the id of several cases") for name in counts if counts[name] > 1
        ]

    @property
    def whole_groups(self) -> set[str]:
        chosen = Counter(case.group for case in self.cases)
        return {group for group in chosen if chosen[group] == self.sizes[group]}

    def request(self, **options: Any) -> Request:
        """For any of the cases. These options outrank the suite's own."""
        return Request(None, **{"timeout": SWEEP_TIMEOUT, **self.options, **options})


def _matches(case: Case, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs for name in (case.id, case.group))


def _named(source: str | None) -> Listing:
    from torchparity.load import objects

    if source is None:
        from torchparity import catalog

        return _listing(catalog.cases())
    value = objects.named(source)
    with objects.users_code(f"listing {source}"):
        return _listing(value() if callable(value) else value)


def _by_name(source: str | None) -> Listing:
    """With cases that each worker builds from its own copy of the source."""
    listing = _named(source)
    cases = [Case(c.id, partial(_build, source, i, c.id)) for i, c in enumerate(listing.cases)]
    return replace(listing, cases=cases)


_in_worker = cache(_named)
"""A worker serves one sweep. The caller may edit the file and sweep again, so it keeps nothing."""


def _build(source: str | None, position: int, name: str) -> Any:
    listed = _in_worker(source).cases
    for case in chain(listed[position : position + 1], listed):
        if case.id == name:
            return case.build()
    raise UsageError(f"the worker's copy of the suite has no case {name}")


def _listing(value: Any) -> Listing:
    if isinstance(value, Suite):
        return value.listing()
    if not isinstance(value, Iterable):
        raise UsageError(f"a suite is a dict or a list of cases, not {type(value).__name__}")
    cases = [_case(item) for item in (value.items() if isinstance(value, Mapping) else value)]
    return Listing(cases, Counter(case.group for case in cases), {})


def _case(item: Any) -> Case:
    if isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str):
        name, value = item
        built = isinstance(value, tuple)  # `(model, args)` itself, in place of a function for it
        item = Case(name, partial(tuple, value) if built else value)
    elif callable(item) and hasattr(item, "__name__"):
        item = Case(item.__name__, item)
    if not isinstance(item, Case) or not callable(item.build):
        raise UsageError(f"a case is an id and a function that returns (model, args), not {item!r}")
    if not item.id or item.id != item.id.strip() or not item.id.isprintable():
        raise UsageError(f"{item.id!r} cannot be a case id: use one line, without outer spaces")
    return item
