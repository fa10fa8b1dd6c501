"""A suite: the cases to check. Imports no torch until the cases are listed."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cache, partial
from typing import Any

from torchparity.core.case import Case
from torchparity.core.errors import UsageError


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

    def everything(self) -> list[Case]:
        """Before `only`. The cases of a named source are rebuilt by name in each worker."""
        if isinstance(self.source, Suite):
            return self.source.everything()
        if self.source is None or isinstance(self.source, str):
            listed = _named(self.source)
            return [
                Case(case.id, partial(_build, self.source, i, case.id))
                for i, case in enumerate(listed)
            ]
        return _cases(self.source)

    def cases(self) -> list[Case]:
        cases = self.source.cases() if isinstance(self.source, Suite) else self.everything()
        if not cases:
            raise UsageError("the suite has no cases")
        for glob in self.only:
            if not any(matches(case, [glob]) for case in cases):
                raise UsageError(f"no case or group matches {glob!r}; the first is {cases[0].id}")
        return [case for case in cases if not self.only or matches(case, self.only)]


def matches(case: Case, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs for name in (case.id, case.group))


def duplicates(cases: list[Case]) -> list[str]:
    return [name for name, count in Counter(case.id for case in cases).items() if count > 1]


@cache
def _named(source: str | None) -> list[Case]:
    from torchparity.load import objects

    if source is None:
        from torchparity import catalog

        return catalog.cases()
    value = objects.named(source)
    with objects.users_code(f"listing {source}"):
        return _cases(value() if callable(value) else value)


def _build(source: str | None, position: int, name: str) -> Any:
    listed = _named(source)
    if position < len(listed) and listed[position].id == name:
        return listed[position].build()
    for case in listed:
        if case.id == name:
            return case.build()
    raise UsageError(f"the worker's copy of the suite has no case {name}")


def _cases(value: Any) -> list[Case]:
    if isinstance(value, Suite):
        return value.cases()
    if not isinstance(value, Iterable):
        raise UsageError(f"a suite is a dict or a list of cases, not {type(value).__name__}")
    return [_case(item) for item in (value.items() if isinstance(value, Mapping) else value)]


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
