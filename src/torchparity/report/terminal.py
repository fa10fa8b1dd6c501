"""The report for a terminal. Everything is `Text`, so that no name is taken for markup."""

import os

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from torchparity.core.result import Report

_STATUS = {
    "pass": ("pass", "green"),
    "fail": ("FAIL", "bold red"),
    "error": ("ERROR", "bold red"),
    "skip": ("SKIP", "bold yellow"),
}


def show(report: Report, console: Console) -> None:
    table = Table.grid(padding=(0, 3))
    for _ in range(3):
        table.add_column(overflow="fold")
    for result in report.results:
        lines = [Text(result.coverage() or "nothing checked")]
        lines += [Text(f"not checked: {text}", "dim") for text in result.omissions()]
        table.add_row(
            Text(result.target, "bold"), Text(*_STATUS[result.status]), Text("\n").join(lines)
        )
    console.print(Padding(table, (0, 0, 0, 2), expand=False))
    for result in report.results:
        if lines_ := result.explanation():
            console.print()
            heading, *rest = (line.replace(f" {os.getcwd()}{os.sep}", " ") for line in lines_)
            console.print(Text(heading, "bold"), *map(Text, rest), sep="\n", soft_wrap=True)


def show_targets(rows: list[tuple[str, str, str, str | None]], console: Console) -> None:
    table = Table("word", "kind", "here", "", box=None)
    for role, name, summary, lack in rows:
        here = Text("no", "yellow") if lack else Text("yes", "green")
        table.add_row(Text(name, "bold"), role, here, Text(lack or summary))
    console.print(table)
    console.print("\nJoin a way, a device and a precision with +, as in compile+cuda+bf16.")
