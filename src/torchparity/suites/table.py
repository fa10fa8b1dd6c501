"""The parity table: what each case is expected to do on each target."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from torchparity.core.errors import UsageError
from torchparity.core.result import Problem, Result
from torchparity.suites.markdown import Document, Row, escape, unescape
from torchparity.targets.words import canonical

_CELL = re.compile(r"[*`]*(pass|fail|error|skip)[*`]*\s*(?:\(([^)]*)\))?\s*(?::\s*(.*))?", re.I)


@dataclass(frozen=True)
class Expectation:
    status: str
    kind: str = ""
    """How it fails. If a person leaves it out, any way of that status agrees."""
    reason: str = field(default="", compare=False)

    @staticmethod
    def of(result: Result) -> "Expectation":
        if result.status == "pass":
            return Expectation("pass")
        kind, reason = "", result.reason
        if result.status == "error":
            kind = re.sub(r"^raised( in the backward pass)? ", "", reason)
            kind = re.split(r"[: ]", kind.replace("timed out", "timeout"))[0]
        elif result.differences:
            first = result.differences[0]
            kind = f"{first.name.partition('.')[0]} {first.kind}"
        if result.culprit and result.culprit.op:
            reason = f"{result.culprit.op}, {result.culprit.phase}: {reason}"
        return Expectation(result.status, kind, reason[:160])

    def covers(self, other: "Expectation") -> bool:
        return self.status == other.status and self.kind in ("", other.kind)

    def __str__(self) -> str:
        return f"{self.status} ({self.kind})" if self.kind else self.status

    def cell(self) -> str:
        return f"{self}: {escape(self.reason)}" if self.reason else str(self)


class Table:
    """A case's own cell counts, or where that is blank or absent, its group's."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self._rows = {row.name: row for row in reversed(document.rows)}

    def repeated_rows(self) -> list[Problem]:
        repeats = (row for row in self.document.rows if self._rows[row.name] is not row)
        return [Problem(row.name, "", f"has a second row, on line {row.line}") for row in repeats]

    def expected(self, case: str, target: str) -> Expectation | None:
        return self._cell(case, target) or self._cell(case.partition("/")[0], target)

    def disagreement(self, result: Result) -> str | None:
        expected, actual = self.expected(result.subject, result.target), Expectation.of(result)
        if expected is None:
            has_row = {result.subject, result.subject.partition("/")[0]} & self._rows.keys()
            absent = "entry for this target" if has_row else "row"
            return f"has no {absent} in the table; it gives {actual}"
        if expected.covers(actual):
            unexplained = expected.status in ("fail", "error") and not expected.reason
            return f"is listed as {expected} without a reason" if unexplained else None
        if actual.status == "pass":
            return f"passes unexpectedly; the table has {expected}"
        news = "is a new failure" if expected.status == "pass" else f"has changed from {expected}"
        return f"{news}: {actual}: {actual.reason}"

    def update(self, results: list[Result], whole_groups: Collection[str]) -> None:
        """Change only the cells that disagree. `whole_groups` are those of which every case ran."""
        groups: dict[tuple[str, str], list[Result]] = {}
        for result in results:
            groups.setdefault((result.subject.partition("/")[0], result.target), []).append(result)
        for (group, target), members in groups.items():
            before = {r.subject: self.expected(r.subject, target) for r in members}
            actual = {r.subject: Expectation.of(r) for r in members}
            # What still holds keeps the words that people gave it.
            wanted = {
                case: old if (old := before[case]) and old.covers(new) and old.reason else new
                for case, new in actual.items()
            }
            shared, first = self._cell(group, target), next(iter(wanted.values()))
            if group in wanted:
                self._set(group, target, wanted[group])
            elif not shared or (group in whole_groups and shared not in wanted.values()):
                uniform = group in whole_groups and set(wanted.values()) == {first}
                self._set(group, target, first if uniform else Expectation("pass"))
            for case in wanted.keys() - {group}:
                own, inherited = self._cell(case, target), wanted[case] == self._cell(group, target)
                keeps_words = own == wanted[case] and own and own.reason
                self._set(case, target, None if inherited and not keeps_words else wanted[case])
        self._tidy([result.subject for result in results])

    def _column(self, target: str) -> int | None:
        names = [canonical(unescape(cell.strip("*`"))) for cell in self.document.header]
        return names.index(canonical(target), 1) if canonical(target) in names[1:] else None

    def _cell(self, name: str, target: str) -> Expectation | None:
        row = self._rows.get(name)
        if row is None or (column := self._column(target)) is None or not row.cells[column]:
            return None
        if not (match := _CELL.fullmatch(row.cells[column])):
            raise UsageError(
                f"line {row.line} of the table has {row.cells[column]!r} for {target}; "
                "write pass, or fail, error or skip with a colon and the reason"
            )
        return Expectation(match[1].lower(), (match[2] or "").strip(), unescape(match[3] or ""))

    def validate(self, targets: list[str]) -> None:
        """Refuse a cell that cannot be read now, not after the sweep."""
        for name in self._rows:
            for target in targets:
                self._cell(name, target)

    def _set(self, name: str, target: str, expectation: Expectation | None) -> None:
        current = self._cell(name, target)
        if current == expectation and (not expectation or current.reason == expectation.reason):  # type: ignore[union-attr]
            return
        document = self.document
        if (column := self._column(target)) is None:
            column = len(document.header) - (document.header[-1].lower() == "notes")
            document.header.insert(column, escape(target))
            for row in document.rows:
                row.cells.insert(column, "")
        if name not in self._rows:
            self._rows[name] = Row([escape(name)] + [""] * (len(document.header) - 1))
            document.rows.append(self._rows[name])
        self._rows[name].cells[column] = expectation.cell() if expectation else ""

    def _tidy(self, cases: list[str]) -> None:
        """Drop the rows that say nothing any more, and put new ones after their group's."""
        order = {case: place for place, case in enumerate(cases)}
        rows = [row for row in self.document.rows if any(row.cells[1:]) or row.name not in order]
        last: dict[str, int] = {}
        for place, row in enumerate(rows):
            if row.line or row.name.partition("/")[0] not in last:
                last[row.name.partition("/")[0]] = place

        def position(item: tuple[int, Row]) -> tuple[int, int]:
            place, row = item
            new = last[row.name.partition("/")[0]], order.get(row.name, -1)
            return (place, -1) if row.line else new

        self.document.rows = [row for _, row in sorted(enumerate(rows), key=position)]
