"""The parity table as a file: one Markdown table, with the text around it kept as it is."""

import codecs
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from torchparity.core import files
from torchparity.core.errors import UsageError

FORMAT = 1
_MARKER = re.compile(r"<!--\s*torchparity\s+parity\s+table,\s+format\s+(\d+)\s*-->")
_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_LE: "utf-16", codecs.BOM_BE: "utf-16"}
_BREAK = re.compile(r"\r\n|\r|\n")
_RULE = re.compile(r":?-+:?")


@dataclass
class Row:
    cells: list[str]
    """As written, escapes included. The first is the case or group."""
    line: int = 0

    @property
    def name(self) -> str:
        return unescape(self.cells[0].strip("`"))


@dataclass
class Document:
    before: list[str] = field(
        default_factory=lambda: [f"<!-- torchparity parity table, format {FORMAT} -->", ""]
    )
    header: list[str] = field(default_factory=lambda: ["case", "notes"])
    rows: list[Row] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    newline: str = "\n"
    encoding: str = "utf-8"
    rule: list[str] = field(default_factory=list)
    written: dict[tuple[str, ...], str] = field(default_factory=dict)
    """Each line of the table as it was read, by its cells."""

    def text(self) -> str:
        """A row that has not changed keeps its padding, so that a changed row changes one line."""
        rule = self.rule if len(self.rule) == len(self.header) else ["---"] * len(self.header)
        rows = [self.header, rule, *(row.cells for row in self.rows)]
        table = (self.written.get(tuple(cells)) or f"| {' | '.join(cells)} |" for cells in rows)
        return self.newline.join([*self.before, *table, *self.after]) + self.newline

    def write(self, path: Path) -> None:
        files.write(path, self.text(), self.encoding)


def read(path: Path) -> Document:
    try:
        data = path.read_bytes()
        encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8")
        return replace(parse(data.decode(encoding), str(path)), encoding=encoding)
    except (OSError, UnicodeDecodeError) as error:
        hint = "; --update creates it" if isinstance(error, FileNotFoundError) else ""
        raise UsageError(f"cannot read the table {path}: {error}{hint}") from error


def parse(text: str, name: str = "the table") -> Document:
    lines = _BREAK.split(text.rstrip("\r\n"))
    marker = _MARKER.search(text)
    if not marker:
        raise UsageError(f"{name} is not a parity table: it needs the line {Document().before[0]}")
    if int(marker[1]) > FORMAT:
        raise UsageError(f"{name} has format {marker[1]}, which needs a newer torchparity")
    starts = [i for i in range(len(lines) - 1) if _is_header(*lines[i : i + 2])]
    if not starts:
        raise UsageError(f"{name} has no table whose first column is headed `case`")
    above = len(_BREAK.findall(text, 0, marker.start()))
    start = next((i for i in starts if i >= above), starts[0])  # the text may have such a table too

    header, rows, end = _cells(lines[start]), [], start + 2
    for number, line in enumerate(lines[end:], end + 1):
        if not line.strip():
            continue
        # After a blank line, only a row that heads no other table continues this one.
        detached = number - 1 > end
        if "|" not in line or (
            detached and (not line.lstrip().startswith("|") or _heads(lines[number:]))
        ):
            break
        cells = _cells(line)
        if any(cells[len(header) :]):
            raise UsageError(f"{name}:{number} has more cells than the header; write | as \\|")
        if any(cells):
            rows.append(Row((cells + [""] * len(header))[: len(header)], number))
        end = number
    # Without its first bar, a row could be taken for text once its neighbours have changed.
    barred = (line for line in lines[start:end] if line.lstrip().startswith("|"))
    return Document(
        lines[:start],
        header,
        rows,
        lines[end:],
        "\r\n" if "\r\n" in text else "\n",
        rule=_cells(lines[start + 1]),
        written={tuple(_cells(line)): line for line in barred},
    )


def escape(text: str) -> str:
    """One line of plain text, in which nothing is markup or ends the cell."""
    return re.sub(r"([\\|<\[*`&])", r"\\\1", " ".join(text.splitlines()))


def unescape(cell: str) -> str:
    return re.sub(r"\\([!-/:-@\[-`{-~])", r"\1", cell)


def _heads(following: list[str]) -> bool:
    return bool(following) and all(map(_RULE.fullmatch, _cells(following[0])))


def _is_header(line: str, following: str) -> bool:
    return "|" in line and _cells(line)[0].strip("*_`").lower() == "case" and _heads([following])


def _cells(line: str) -> list[str]:
    line = line.strip().removeprefix("|")
    cells = re.findall(r"((?:\\.|[^|\\]|\\$)*)(?:\||$)", line)
    # The last match is the empty one at the end of the line.
    return [cell.strip() for cell in cells[:-1] or cells]
